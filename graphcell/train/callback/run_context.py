"""Drives MindSpore's callbacks from the Trainer's hooks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphcell.context import get_auto_parallel_context
from graphcell.train.hooks import HOOK_NAMES, Hooks, accepts, overridden, parameter_names

_EVENTS = ("begin", "epoch_begin", "step_begin", "step_end", "epoch_end", "end")
_ALSO_LIGHTNINGS = ("on_train_epoch_end", "on_train_end")
_HOOKS = (*_EVENTS, *(f"on_{mode}_{event}" for mode in ("train", "eval") for event in _EVENTS))


class RunArguments(dict[str, Any]):
    """A dict whose items are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The run has no {name!r}. It has {', '.join(self)}.")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


class RunContext:
    """What MindSpore's hooks are given."""

    def __init__(self, original_args: dict[str, Any]) -> None:
        self._original_args, self._stop_requested = original_args, False

    def original_args(self) -> Any:
        """`cur_epoch_num` and `cur_step_num`, both from 1, `batch_num`, `net_outputs`, `train_network`..."""
        return self._original_args

    def request_stop(self) -> None:
        """Stop training once the present step has ended."""
        self._stop_requested = True

    def get_stop_requested(self) -> bool:
        """Whether `request_stop` has been called."""
        return self._stop_requested


def takes_run_context(callback: Any) -> bool:
    if (stated := getattr(callback, "_takes_run_context", None)) is not None:
        return stated
    own = [name for name in _HOOKS if _hook(callback, name)]
    others = [name for name in HOOK_NAMES if name.startswith("on_") and name not in own]
    if own and (others := [name for name in others if overridden(callback, name)]):
        raise TypeError(
            f"{type(callback).__name__} has MindSpore's hook {own[0]!r} and Lightning's {others[0]!r}. "
            "A callback has one kind, so make two of it."
        )
    return bool(own)


def _hook(callback: Any, name: str) -> Any:
    hook = overridden(callback, name)
    if not callable(hook):
        return None
    if name in _ALSO_LIGHTNINGS:  # whose hooks take the Trainer, the model and perhaps more
        return None if accepts(hook, 2) or len(parameter_names(hook)) > 2 else hook
    return hook


def _loss_in(output: Any) -> Any:
    """With several optimizers that take turns, there is a list of outputs."""
    if isinstance(output, list):
        return list(map(_loss_in, output))
    return output.get("loss", output) if isinstance(output, dict) else output


class RunContextAdapter(Hooks):
    def __init__(self, callbacks: Sequence[Any]) -> None:
        self._callbacks = callbacks
        self._arguments = RunArguments(cur_epoch_num=0, cur_step_num=0, net_outputs=None, metrics=None)
        self._context = RunContext(self._arguments)
        self._training_values: dict[str, Any] = {}  # while a validation has its own

    def _send(self, trainer: Any, mode: str, event: str) -> None:
        """The names of MindSpore 1.7 are not told of a validation that is part of a fit."""
        is_nested = mode == "eval" and trainer._stage == "fit"
        for callback in self._callbacks:
            hook = _hook(callback, f"on_{mode}_{event}")
            if hook is None and not is_nested:
                hook = _hook(callback, event)
            if hook is not None:
                hook(self._context)
        trainer.should_stop |= self._context.get_stop_requested()

    def setup(self, trainer: Any, model: Any) -> None:
        self._arguments.update(
            network=model,
            train_network=model,
            eval_network=model,
            list_callback=list(self._callbacks),
            epoch_num=trainer.max_epochs,
            dataset_sink_mode=False,
            device_number=get_auto_parallel_context("device_num"),
            parallel_mode=get_auto_parallel_context("parallel_mode"),
            is_global_zero=trainer.is_global_zero,
        )
        self._arguments.update(getattr(model, "_run_arguments", {}))

    def on_train_start(self, trainer: Any, model: Any) -> None:
        self._arguments.setdefault("optimizer", next(iter(trainer.optimizers), None))
        self._arguments.update(mode="train", batch_num=trainer.num_training_batches)
        self._arguments.update(
            cur_epoch_num=trainer.current_epoch, cur_step_num=trainer._progress.batches_in_all
        )
        self._send(trainer, "train", "begin")

    def on_train_epoch_start(self, trainer: Any, model: Any) -> None:
        self._arguments.update(cur_epoch_num=trainer.current_epoch + 1, eval_results={})
        self._send(trainer, "train", "epoch_begin")

    def on_train_batch_start(self, trainer: Any, model: Any, batch: Any, batch_idx: int) -> None:
        self._arguments.update(
            cur_step_num=trainer._progress.batches_in_all + 1, cur_step_in_epoch=batch_idx + 1
        )
        self._arguments.train_dataset_element = batch
        self._send(trainer, "train", "step_begin")

    def on_train_batch_end(self, trainer: Any, model: Any, output: Any, batch: Any, batch_idx: int) -> None:
        self._arguments.net_outputs = _loss_in(output)
        self._send(trainer, "train", "step_end")

    def on_train_epoch_end(self, trainer: Any, model: Any) -> None:
        self._send(trainer, "train", "epoch_end")

    def on_train_end(self, trainer: Any, model: Any) -> None:
        self._send(trainer, "train", "end")

    def on_validation_start(self, trainer: Any, model: Any) -> None:
        shared = ("mode", "batch_num", "cur_step_num", "net_outputs")
        self._training_values = {name: self._arguments.get(name) for name in shared}
        self._arguments.update(mode="eval", batch_num=sum(trainer.num_val_batches), cur_step_num=0)
        self._arguments.cur_epoch_num = self._arguments.cur_epoch_num or 1
        self._send(trainer, "eval", "begin")
        self._send(trainer, "eval", "epoch_begin")

    def on_validation_batch_start(self, trainer: Any, model: Any, batch: Any, batch_idx: int) -> None:
        self._arguments.cur_step_num += 1
        self._send(trainer, "eval", "step_begin")

    def on_validation_batch_end(
        self, trainer: Any, model: Any, output: Any, batch: Any, batch_idx: int
    ) -> None:
        self._arguments.net_outputs = output
        self._send(trainer, "eval", "step_end")

    def on_validation_end(self, trainer: Any, model: Any) -> None:
        self._send(trainer, "eval", "epoch_end")
        results = dict(getattr(model, "_eval_results", trainer.callback_metrics))
        self._arguments.update(metrics=results, eval_results=results)
        self._send(trainer, "eval", "end")
        if trainer._stage == "fit":
            self._arguments.update(self._training_values)
