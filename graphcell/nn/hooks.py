"""Functions that run before and after a Cell's `construct`. Compiled code parses them with it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Hook:
    """What registering a hook returns."""

    def __init__(self, cell: Hooked, function: Callable[..., Any], is_before: bool) -> None:
        if not callable(function):
            raise TypeError(f"A hook must be a function, not {type(function).__name__}.")
        self._cell, self._function, self._is_before = cell, function, is_before

    def remove(self) -> None:
        """Take the hook off its Cell."""
        self._cell._call_hooks = tuple(hook for hook in self._cell._call_hooks if hook is not self)


class Hooked:
    """A base class of `Cell`."""

    _call_hooks: tuple[Hook, ...] = ()

    def register_forward_pre_hook(self, hook_fn: Callable[..., Any]) -> Hook:
        """Call `hook_fn(cell, inputs)` before each call. What it returns, unless None, replaces the inputs.

        `inputs` are the positional arguments. The result has a method `remove()`.
        """
        self._call_hooks += (Hook(self, hook_fn, is_before=True),)
        return self._call_hooks[-1]

    def register_forward_hook(self, hook_fn: Callable[..., Any]) -> Hook:
        """Call `hook_fn(cell, inputs, output)` after each call. What it returns, unless None, is the output.

        The result has a method `remove()`.
        """
        self._call_hooks += (Hook(self, hook_fn, is_before=False),)
        return self._call_hooks[-1]

    def _hooked_inputs(self, hooks: tuple[Hook, ...], inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        for hook in hooks:
            changed = hook._function(self, inputs) if hook._is_before else None
            if changed is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        return inputs

    def _hooked_output(self, hooks: tuple[Hook, ...], inputs: tuple[Any, ...], output: Any) -> Any:
        for hook in hooks:
            changed = None if hook._is_before else hook._function(self, inputs, output)
            if changed is not None:
                output = changed
        return output
