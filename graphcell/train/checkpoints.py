"""What a Trainer's checkpoint holds, and how a run takes it up again."""

from __future__ import annotations

import collections
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphcell.tensor.errors import warn
from graphcell.train import checkpoint_file, hyperparameters, weights
from graphcell.train.fit_loop import FitLoop
from graphcell.train.hooks import overridden
from graphcell.train.progress import Progress
from graphcell.train.run import Run
from graphcell.train.serialization import CheckpointError
from graphcell.train.serialization.formats import to_path
from graphcell.train.serialization.matching import assign

if TYPE_CHECKING:
    from graphcell.train.trainer import Trainer

_OF_TRAINING = {
    "progress", "metrics", "callbacks", "optimizer_states", "lr_schedulers", "loss_scalers", "world_size",
    "ranks",
}  # fmt: skip


def save(trainer: Trainer, path: Any, weights_only: bool, together: bool) -> None:
    """With `together`, every rank calls this. Otherwise the file lacks the other ranks' own state."""
    path = to_path("save_checkpoint", path, "filepath")
    model, ranks = trainer.get_model(), trainer._ranks
    checkpoint = {
        "epoch": trainer.current_epoch,
        "global_step": trainer.global_step,
        "state_dict": weights.arrays_of(model),
        **hyperparameters.to_checkpoint(model.hparams, model._hparams_name),
    }
    if not weights_only:
        training = trainer._training if model is trainer._fitted else None
        checkpoint |= training.state_dict(together) if isinstance(training, FitLoop) else training or {}
        checkpoint |= trainer_state(trainer)
        for callback in trainer.callbacks:
            if hook := overridden(callback, "on_save_checkpoint"):
                hook(trainer, model, checkpoint)
    model.on_save_checkpoint(checkpoint)
    if ranks.rank == 0:
        checkpoint_file.write(path, checkpoint)
    if together:
        ranks.barrier()


def trainer_state(trainer: Trainer) -> dict[str, Any]:
    stateful = _stateful(trainer)
    return {
        "progress": dataclasses.asdict(trainer._progress),
        "metrics": trainer._metrics.state_dict(),
        "callbacks": {key: state for key, each in stateful.items() if (state := each.state_dict())},
    }


def load_trainer_state(trainer: Trainer, state: Mapping[str, Any]) -> None:
    vars(trainer._progress).update(vars(Progress(**state["progress"])))
    trainer._metrics.load_state_dict(state["metrics"])
    for key, each in _stateful(trainer).items():
        if key in state["callbacks"]:
            each.load_state_dict(state["callbacks"][key])


def _stateful(trainer: Trainer) -> dict[str, Any]:
    """The callbacks and the data module, under keys that another process would give them too."""
    found, seen = {}, collections.Counter[str]()
    for each in *trainer.callbacks, trainer.datamodule:
        if hasattr(each, "state_dict"):
            key = getattr(each, "state_key", type(each).__name__)
            seen[key] += 1
            found[f"{key}#{seen[key]}"] = each
    return found


def load(run: Run, loop: FitLoop | None) -> None:
    """The weights of the run's checkpoint, if it has one. With `loop`, all the rest too."""
    trainer, model = run.trainer, run.model
    trainer.ckpt_path = path = run.ranks.broadcast(_located(trainer, run.request.ckpt_path, loop is not None))
    if path is None:
        return
    checkpoint = checkpoint_file.read(Path(path))
    if loop is not None and not checkpoint.keys() >= _OF_TRAINING:
        raise CheckpointError(
            f"{path} has weights but no training state, so fit cannot resume from it. "
            "To start from its weights, use graphcell.load_checkpoint(path, model)."
        )
    model.on_load_checkpoint(checkpoint)
    try:
        pairs = weights.matched(model, checkpoint["state_dict"])
        assign(pairs + (loop.optimization.matched(checkpoint) if loop is not None else []))
    except CheckpointError as error:
        raise CheckpointError(f"{path}: {error}") from None
    if loop is not None:
        loop.optimization.load_settings(checkpoint)
        load_trainer_state(trainer, checkpoint)
        for callback in trainer.callbacks:
            if hook := overridden(callback, "on_load_checkpoint"):
                hook(trainer, model, checkpoint)
        loop.resume(checkpoint)


def _located(trainer: Trainer, given: Any, resumes: bool) -> str | None:
    if given == "best":
        best = trainer.checkpoint_callback and trainer.checkpoint_callback.best_model_path
        if not best:
            raise ValueError("ckpt_path='best' needs a ModelCheckpoint that has saved a checkpoint.")
        return best
    if given != "last":
        return None if given is None else os.path.abspath(to_path("Trainer", given, "ckpt_path"))
    files = [path for callback in trainer.checkpoint_callbacks for path in callback._resumable(trainer)]
    for path in sorted(files, key=lambda path: path.stat().st_mtime_ns, reverse=True):
        if not resumes or not checkpoint_file.has_weights_only(path):
            return str(path)
    if not resumes:
        raise FileNotFoundError("ckpt_path='last' finds no checkpoint.")
    warn("ckpt_path='last' finds no checkpoint, so training starts afresh.")
    return None
