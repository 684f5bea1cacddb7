"""Decorators that make a function over tensors public."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from graphcell.ir.values import Value
from graphcell.tensor.box import Box
from graphcell.tensor.errors import reported
from graphcell.tensor.keywords import with_synonyms
from graphcell.tensor.precision import in_precision, precision

if TYPE_CHECKING:
    from graphcell.tensor.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")


def public(function: Callable[P, R], name: str | None = None) -> Callable[P, R]:
    """For a function over Tensors: its errors carry its name, and it takes `dim` for `axis` and the like."""
    return reported(name or _name_for_users(function))(with_synonyms(function))


def operation(function: Callable[P, Value], name: str | None = None) -> Callable[P, Tensor]:
    """`public`, for a function that returns an IR value. Its callers get a Tensor."""

    @functools.wraps(function)
    def wrapping(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        if precision.dtype is not None:
            args, kwargs = in_precision((args, kwargs), precision.dtype, parameters_only=True)
        return Box._tensor_class._wrap(function(*args, **kwargs))

    return public(wrapping, name)


def unpacked(arguments: tuple[Any, ...]) -> Any:
    """Lets a function take `(2, 3)` as `2, 3` too."""
    return arguments[0] if len(arguments) == 1 else arguments


def _name_for_users(function: Callable[..., Any]) -> str:
    """A method is defined in one of Tensor's base classes, which users never see."""
    return f"Tensor.{function.__name__}" if "." in function.__qualname__ else function.__name__
