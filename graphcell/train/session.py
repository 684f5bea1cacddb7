"""Carries out a request in this process: the hooks around the loops, in Lightning's order."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from graphcell.ir.dtypes import DType
from graphcell.nn.cell import Cell
from graphcell.train import amp, checkpoints, options
from graphcell.train.csv_logger import CSVLogger
from graphcell.train.evaluation_loop import EvaluationLoop
from graphcell.train.fit_loop import FitLoop
from graphcell.train.hooks import fitted, overridden
from graphcell.train.run import Request, Run

if TYPE_CHECKING:
    from graphcell.train.trainer import Trainer

_KINDS = {"validate": "validation", "test": "test", "predict": "predict"}
# Lightning's hooks that are never called here, each with what to do in its place.
_REFUSED = {
    **{f"on_{kind}_model_eval": f"Set modes in on_{kind}_start" for kind in _KINDS.values()},
    **{f"on_{kind}_model_train": f"Set modes in on_{kind}_end" for kind in _KINDS.values()},
    "tbptt_split_batch": "Split the batch in training_step",
}
# A hook may call `validate` during `fit`, which must then find these as they were.
_OF_A_CALL = ("_stage", "_phase", "_model", "datamodule", "ckpt_path", "_batch_counts")


def carry_out(trainer: Trainer, request: Request) -> Any:
    _refuse_unknown_hooks(request.model)
    is_nested = trainer._stage is not None
    outer = {name: getattr(trainer, name) for name in (_OF_A_CALL if is_nested else _OF_A_CALL[:2])}
    trainer._batch_counts = dict(trainer._batch_counts)
    trainer._attach(request)
    _open_logs(trainer)
    run, status = Run(trainer, request), "failed"
    trainer._stage, trainer._phase = request.stage, "train" if request.stage == "fit" else None
    try:
        result = _with_hooks(run)
        status = "success"
    finally:
        vars(trainer).update(outer)
        if not is_nested:
            run.tell_loggers("finalize", status)
    run.ranks.barrier()  # so that every rank finds the files complete
    return result


def _with_hooks(run: Run) -> Any:
    trainer, model = run.trainer, run.model
    try:
        with trainer._hardware.in_use(model, run.ranks.local_rank):
            with run.attached():
                _set_up(run)
            # Again, for the Cells that `setup` has made.
            with run.attached():
                with _in_precision(model, options.low_precision(trainer.precision)):
                    result = (_fit if run.request.stage == "fit" else _evaluate)(run)
                _call_with_stage(run, "teardown")
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            trainer.interrupted = True
            run.everyone.call("on_keyboard_interrupt")
        run.everyone.call("on_exception", error)
        raise
    return result


def _refuse_unknown_hooks(model: Cell) -> None:
    for name, advice in _REFUSED.items():
        if inspect.isroutine(getattr(model, name, None)):
            raise NotImplementedError(
                f"The Trainer would never call {type(model).__name__}.{name}. {advice}."
            )


def _open_logs(trainer: Trainer) -> None:
    """Rank 0 chooses each folder."""
    for logger in trainer.loggers:
        if isinstance(logger, CSVLogger):
            logger._writes = trainer.is_global_zero
            logger._version = trainer._ranks.broadcast(logger._take_folder() if logger._writes else None)


def _set_up(run: Run) -> None:
    model = run.model
    for owner in run.request.datamodule, model:
        if (prepare := overridden(owner, "prepare_data")) and run.ranks.local_rank == 0:
            prepare()
    run.ranks.barrier()
    _call_with_stage(run, "setup")
    model.configure_model()
    if model.hparams and model._logs_hparams:
        run.tell_loggers("log_hyperparams", dict(vars(model.hparams)))


@contextmanager
def _in_precision(model: Cell, dtype: DType | None) -> Iterator[None]:
    """Mixed precision is a matter of attributes, which are put back afterwards."""
    if dtype is None:
        yield
        return
    cells = [(vars(cell), dict(vars(cell))) for _, cell in model.cells_and_names()]
    amp.auto_mixed_precision(model, "O1", dtype)
    changed = [(now, old, name) for now, old in cells for name in now if now[name] is not old.get(name, now)]
    try:
        yield
    finally:
        for now, old, name in changed:
            del now[name]
            if name in old:
                now[name] = old[name]


def _call_with_stage(run: Run, name: str) -> None:
    stage = run.request.stage
    if hook := overridden(run.request.datamodule, name):
        hook(*fitted(hook, (), [stage]))
    run.everyone.call(name, optional=[stage])


def _fit(run: Run) -> None:
    trainer = run.trainer
    trainer._training = loop = FitLoop(run)
    trainer._is_fitting = True
    try:
        run.model.set_train()
        loop.configure()
        checkpoints.load(run, loop)
        loop.train()
    finally:
        trainer._is_fitting = False


def _evaluate(run: Run) -> Any:
    stage, name = run.request.stage, type(run.model).__name__
    loop = EvaluationLoop(run, _KINDS[stage])
    if not loop.has_step:
        raise ValueError(f"Trainer.{stage} needs {name} to define {_KINDS[stage]}_step.")
    if loop.source is None:
        raise ValueError(f"There is no data. Pass a loader to {stage}, or define {name}.{loop.loader_name}.")
    checkpoints.load(run, None)
    if run.ranks.sums_gradients:
        run.ranks.copy_first(list(run.model.get_parameters()))
    if not loop.feeds:
        return []
    return loop.predict() if stage == "predict" else loop.evaluate()
