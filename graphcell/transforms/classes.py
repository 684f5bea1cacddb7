"""`ms_class` and `jit_class`. Compiled code can use any plain class, so these only add MindSpore's rules."""

from __future__ import annotations

from typing import Any, TypeVar

from graphcell.frontend.protocol import NOT_CONSTRUCTIBLE, Scoped

C = TypeVar("C", bound=type)


def jit_class(cls: C) -> C:
    """Mark a plain class whose attributes and methods compiled code uses."""
    if not isinstance(cls, type):
        raise TypeError(f"ms_class and jit_class decorate a class, not {cls!r}.")
    if issubclass(cls, Scoped):

        def refuse(self: Any, *args: Any, **kwargs: Any) -> None:
            raise TypeError(f"ms_class and jit_class are for plain classes, but {cls.__name__} is a Cell.")

        cls.__init__ = refuse  # type: ignore[method-assign]
    return cls


def ms_class(cls: C) -> C:
    """The same, but instances have to be made outside compiled code."""
    NOT_CONSTRUCTIBLE.add(jit_class(cls))
    return cls
