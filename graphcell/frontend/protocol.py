"""What the layers above tell the frontend about their functions and classes."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

STAND_INS: dict[Any, str] = {}
HIGHER_ORDER: set[Any] = set()
# Compiled code may use instances of these classes and their subclasses, but not make them.
NOT_CONSTRUCTIBLE: weakref.WeakSet[type] = weakref.WeakSet()


def parsed_as(stand_in: str) -> Callable[[F], F]:
    """Where compiled code calls the decorated method, the method of this name is parsed instead."""

    def register(function: F) -> F:
        STAND_INS[function] = stand_in
        return function

    return register


def higher_order(function: F) -> F:
    """The function is called on traced tensors, like an operator, and may call its first argument back."""
    HIGHER_ORDER.add(function)
    return function


def at_compile_time(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function`. In compiled code it runs once, on static values, and its result is a constant."""
    return function(*args, **kwargs)


class Scoped:
    """Calling such an object adds a level to the Cell path of the nodes that the call makes."""

    __slots__ = ()


class _Gradients(threading.local):
    depth = 0  # how many forward passes of a gradient enclose the running code


gradients = _Gradients()


def is_taking_gradient() -> bool:
    return gradients.depth > 0
