"""Adds the public operator, its operands' types and the user's line to an error, and warns at that line."""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, TypeVar

from graphcell.ir.origin import Origin, calling_line
from graphcell.ir.primitive import PRIMITIVES, state
from graphcell.tensor.box import Box

USER_ERRORS = (TypeError, ValueError, IndexError, OverflowError)
_shown: dict[Any, Any] = {}

P = ParamSpec("P")
R = TypeVar("R")


def locate(error: Exception, name: str, arguments: Iterable[Any]) -> None:
    """Rewrite the message in place. Where one operator calls another, the outer one has the last word."""
    problem = vars(error).setdefault("problem", _without_internals(str(error)))
    types = " and ".join(_tensor_types(arguments))
    error.args = (f"{name}{' of ' if types else ''}{types}: {problem}\n  {_users_line()}",)


def warn(message: str) -> None:
    """At the user's line, and by default only once for that line."""
    where = _users_line()
    warnings.warn_explicit(message, UserWarning, where.file, where.line, registry=_shown)


def _users_line() -> Origin:
    return state.origin if state.origin.file else calling_line()


def reported(name: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorates a public function, whose errors then speak of `name`."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def reporting(*args: P.args, **kwargs: P.kwargs) -> R:
            try:
                return function(*args, **kwargs)
            except USER_ERRORS as error:
                locate(error, name, (*args, *kwargs.values()))
                raise

        return reporting

    return decorate


def _without_internals(message: str) -> str:
    """Drop the names that the user never wrote: an IR primitive and its operands, or a private function."""
    message = re.sub(r"^(\S*[._<]\S*)\(\) ", "", message)
    match = re.fullmatch(r"(\w+) (.*), got \w+\[.*", message)
    return match[2] if match and match[1] in PRIMITIVES else message


def _tensor_types(arguments: Iterable[Any]) -> Iterator[str]:
    for argument in arguments:
        if isinstance(argument, Box) and hasattr(argument, "_value"):  # not while it is being constructed
            yield str(argument._value.type)
        elif isinstance(argument, tuple | list):
            yield from _tensor_types(argument)
