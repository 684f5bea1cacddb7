"""The hooks that a model and its callbacks share, and how they are called."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def ignored(self: Any, *args: Any, **kwargs: Any) -> Any:
    """A hook that does nothing unless it is overridden."""


class Hooks:
    """Every hook, so that an override can call `super()`. docs/trainer.md gives their order."""

    setup = teardown = on_fit_start = on_fit_end = on_exception = on_keyboard_interrupt = ignored
    on_pretrain_routine_start = on_pretrain_routine_end = ignored
    on_sanity_check_start = on_sanity_check_end = ignored
    on_train_start = on_train_end = on_train_epoch_start = on_train_epoch_end = ignored
    on_train_batch_start = on_train_batch_end = ignored
    on_epoch_start = on_epoch_end = on_batch_start = on_batch_end = ignored
    on_before_backward = on_after_backward = on_before_optimizer_step = on_before_zero_grad = ignored
    on_validation_start = on_validation_end = on_validation_epoch_start = on_validation_epoch_end = ignored
    on_validation_batch_start = on_validation_batch_end = ignored
    on_test_start = on_test_end = on_test_epoch_start = on_test_epoch_end = ignored
    on_test_batch_start = on_test_batch_end = ignored
    on_predict_start = on_predict_end = on_predict_epoch_start = on_predict_epoch_end = ignored
    on_predict_batch_start = on_predict_batch_end = ignored
    on_save_checkpoint = on_load_checkpoint = ignored


def overridden(owner: Any, name: str) -> Any:
    """The hook as the instance has it now, or None if it does nothing."""
    hook = getattr(owner, name, None)
    return None if getattr(hook, "__func__", None) is ignored else hook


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


def fitted(hook: Callable[..., Any], args: Sequence[Any], optional: Sequence[Any]) -> tuple[Any, ...]:
    """`args`, and as many of `optional` as `hook` names. Lightning's signatures have changed over time."""
    return (*args, *optional[: max(0, len(parameter_names(hook)) - len(args))]) if optional else tuple(args)


class Listeners:
    """Objects whose hooks are called in turn. Each comes with the arguments that go in front."""

    def __init__(self, members: Sequence[tuple[Any, tuple[Any, ...]]]) -> None:
        self._members = members

    def call(self, name: str, *args: Any, optional: Sequence[Any] = ()) -> Any:
        """Gives what the last hook returned."""
        result = None
        for owner, first in self._members:
            if (hook := overridden(owner, name)) is not None:
                result = hook(*fitted(hook, (*first, *args), optional))
        return result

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
            for hook, first, last in found:
                result = hook(*first, *args, *last)
            return result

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
