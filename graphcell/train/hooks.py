"""The hooks that a model and its callbacks share, and how they are called."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

END_EPOCH = -1  # what `on_train_batch_start` returns for that
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def declared(parameters: str, doc: str) -> Any:
    """A method that does nothing. It takes any arguments, since overrides pass theirs to `super()`."""

    def default(self: Any, *args: Any, **kwargs: Any) -> Any:
        return None

    return _described(default, parameters, doc)


def declared_for_batches(parameters: str, doc: str) -> Any:
    """A method that gives the batch back."""

    def default(self: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
        return batch

    return _described(default, parameters, doc)


def declared_as_alias(name: str, parameters: str, doc: str) -> Any:
    """A hook of MindSpore 2. Given just a RunContext, by `super()`, it calls the older hook `name`."""

    def default(self: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, name)(*args) if len(args) == 1 else None

    return _described(default, parameters, doc)


def with_trainer_and_model(method: Any, alias_of: str | None) -> Any:
    """A model's hook as a callback has it."""
    described = " ".join(["trainer model", *_names(method)[1:]]), method.__doc__
    return declared(*described) if alias_of is None else declared_as_alias(alias_of, *described)


def _described(method: Any, parameters: str, doc: str) -> Any:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    names = ["self", *parameters.split()]
    method.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    method.__doc__ = doc
    return method


_DEFAULT_CODES = frozenset(
    method.__code__
    for method in (declared("", ""), declared_for_batches("", ""), declared_as_alias("", "", ""))
)


class Hooks:
    """The hooks that a model and a callback both have. docs/trainer.md gives their order."""

    setup = declared("stage", 'As a call begins. `stage` is "fit", "validate", "test" or "predict".')
    teardown = declared("stage", "As a call ends, unless it fails.")
    on_fit_start = declared("", "Once the optimizers are made and the checkpoint is loaded.")
    on_fit_end = declared("", "After `on_train_end`.")
    on_exception = declared("error", "When a call fails or is interrupted. The error is then raised.")
    on_keyboard_interrupt = declared("", "On Ctrl-C, before `on_exception`.")
    on_pretrain_routine_start = on_pretrain_routine_end = declared("", "After `on_fit_start`.")
    on_sanity_check_start = on_sanity_check_end = declared("", "Around the `num_sanity_val_steps` batches.")
    on_train_start = on_train_end = declared("", "Around all the epochs.")
    on_train_epoch_start = on_train_epoch_end = declared("", "Around an epoch and its validation.")
    on_epoch_start = on_epoch_end = declared("", "Around a training epoch, as in Lightning 1.0.")
    on_batch_start = on_batch_end = declared("", "Around a training step, as in Lightning 1.0.")
    on_train_batch_start = declared("batch batch_idx", "Before a training step. Returning -1 ends the epoch.")
    on_train_batch_end = declared("outputs batch batch_idx", "After a training step and its update.")
    on_before_backward = declared("loss", "Before the gradients are taken. It is compiled with the step.")
    on_after_backward = declared("", "After the gradients are taken. It is compiled with the step.")
    on_before_optimizer_step = declared("optimizer", "Before an update. It is compiled with the step.")
    on_before_zero_grad = declared("optimizer", "After an update. It is compiled with the step.")
    on_validation_start = on_test_start = on_predict_start = declared(
        "", "Before a pass, in evaluation mode."
    )
    on_validation_end = on_test_end = on_predict_end = declared("", "After a pass, with the modes put back.")
    on_validation_epoch_start = on_test_epoch_start = on_predict_epoch_start = declared(
        "", "As a pass begins."
    )
    on_validation_epoch_end = on_test_epoch_end = on_predict_epoch_end = declared("", "As a pass ends.")
    on_validation_batch_start = on_test_batch_start = on_predict_batch_start = declared(
        "batch batch_idx dataloader_idx", "Before a step. An override may leave out `dataloader_idx`."
    )
    on_validation_batch_end = on_test_batch_end = on_predict_batch_end = declared(
        "outputs batch batch_idx dataloader_idx", "After a step. An override may leave out `dataloader_idx`."
    )
    on_save_checkpoint = declared("checkpoint", "May add plain data, arrays and Tensors to the dict.")
    on_load_checkpoint = declared("checkpoint", "Gets the dict that was saved.")


HOOK_NAMES = tuple(name for name in vars(Hooks) if not name.startswith("_"))


def is_default(function: Any) -> bool:
    return getattr(function, "__code__", None) in _DEFAULT_CODES


def overridden(owner: Any, name: str) -> Any:
    """The hook as the instance has it now, or None if it does nothing."""
    found = getattr(owner, name, None)
    return None if is_default(found) else found


def parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """Those that can be given by position."""
    underlying = getattr(function, "__func__", None)
    return _names(function) if underlying is None else _names_of_method(underlying)


def _names(function: Callable[..., Any]) -> tuple[str, ...]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in
        return ()
    return tuple(parameter.name for parameter in parameters if parameter.kind in _POSITIONAL)


@functools.lru_cache(maxsize=256)
def _names_of_method(function: Callable[..., Any]) -> tuple[str, ...]:
    return _names(function)[1:]


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with that many arguments."""
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    return True


def fitted(hook: Callable[..., Any], args: Sequence[Any], optional: Sequence[Any]) -> tuple[Any, ...]:
    """`args`, and as many of `optional` as `hook` names. Lightning's signatures have changed over time."""
    return (*args, *optional[: max(0, len(parameter_names(hook)) - len(args))]) if optional else tuple(args)


class Listeners:
    """Objects whose hooks are called in turn. Each comes with the arguments that go in front."""

    def __init__(self, members: Sequence[tuple[Any, tuple[Any, ...]]]) -> None:
        self._members = members

    def call(self, name: str, *args: Any, optional: Sequence[Any] = ()) -> None:
        for owner, first in self._members:
            if (hook := overridden(owner, name)) is not None:
                hook(*fitted(hook, (*first, *args), optional))

    def caller(self, name: str, count: int, optional: Sequence[Any] = ()) -> Callable[..., Any] | None:
        """`call` for `count` arguments, with the hooks looked up only once. None if there is no hook."""
        found = [
            (hook, first, fitted(hook, [None] * (len(first) + count), optional)[len(first) + count :])
            for owner, first in self._members
            if (hook := overridden(owner, name)) is not None
        ]

        if len(found) == 1 and not found[0][2]:
            return functools.partial(found[0][0], *found[0][1])

        def call(*args: Any) -> Any:
            verdict = None
            for hook, first, last in found:
                if type(result := hook(*first, *args, *last)) is int and result == END_EPOCH:
                    verdict = result
            return verdict

        return call if found else None

    def bound(self, name: str, *args: Any, optional: Sequence[Any] = ()) -> list[Callable[..., Any]]:
        """The hooks with these arguments filled in, for compiled code to call."""
        return [
            functools.partial(hook, *fitted(hook, (*first, *args), optional))
            for owner, first in self._members
            if (hook := overridden(owner, name)) is not None
        ]

    def take_an_argument(self, name: str) -> bool:
        hooks = [(overridden(owner, name), first) for owner, first in self._members]
        return any(hook is not None and len(parameter_names(hook)) > len(first) for hook, first in hooks)
