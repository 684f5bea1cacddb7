"""The base class of callbacks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Self

from graphcell.train.hooks import (
    HOOK_NAMES,
    Hooks,
    declared,
    declared_as_alias,
    is_default,
    with_trainer_and_model,
)


def _alias(name: str) -> Any:
    return declared_as_alias(name, "run_context", f"MindSpore 2's name for `{name}`, in that one mode.")


class Callback(Hooks):
    """Override hooks in one of two styles. `Trainer` and `Model` both take either.

    Lightning's hooks get `(trainer, model, ...)`, as in `on_train_epoch_end(self, trainer, model)`.
    MindSpore's get a `RunContext`, as in `step_end(self, run_context)`.
    """

    begin = end = declared("run_context", "Around `Model.train` or `Model.eval`.")
    epoch_begin = epoch_end = declared("run_context", "Around each of their epochs.")
    step_begin = step_end = declared("run_context", "Around each of their steps.")
    on_train_begin = on_eval_begin = _alias("begin")
    on_train_epoch_begin = on_eval_epoch_begin = _alias("epoch_begin")
    on_train_step_begin = on_eval_step_begin = _alias("step_begin")
    on_train_step_end = on_eval_step_end = _alias("step_end")
    on_eval_epoch_end, on_eval_end = _alias("epoch_end"), _alias("end")

    # It acts on metrics. So it runs after the others, and also on a rank that has run out of batches.
    _monitors = False

    @property
    def state_key(self) -> str:
        """The name of its state in a checkpoint."""
        return type(self).__name__

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps of it, and what comes back from rank 0 of the Trainer's own workers."""
        return {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take up what `state_dict` gave."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        """`Model` enters its callbacks before a run, and leaves them after it."""


_SHARED_WITH_MINDSPORE = {"on_train_epoch_end": "epoch_end", "on_train_end": "end"}
for _name in HOOK_NAMES:
    setattr(Callback, _name, with_trainer_and_model(getattr(Hooks, _name), _SHARED_WITH_MINDSPORE.get(_name)))


class LambdaCallback(Callback):
    """A callback from functions: `LambdaCallback(on_train_end=lambda trainer, model: ...)`."""

    def __init__(self, **hooks: Callable[..., Any] | None) -> None:
        for name, hook in hooks.items():
            if not is_default(getattr(Callback, name, None)):
                raise TypeError(f"LambdaCallback: there is no hook {name!r}.")
            if hook is not None:
                setattr(self, name, hook)
