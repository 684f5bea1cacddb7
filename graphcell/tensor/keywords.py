"""The keywords that MindSpore spells differently from one function, and one version, to the next."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_SYNONYMS = (
    ("axis", "dim", "dims"),
    ("keep_dims", "keepdims", "keepdim"),
    ("axis1", "dim1"),
    ("axis2", "dim2"),
    ("xmin", "min"),
    ("xmax", "max"),
    ("ddof", "correction", "unbiased"),
)


def with_synonyms(function: Callable[P, R]) -> Callable[P, R]:
    """Lets a function that has one spelling of such a keyword take the others."""
    code = inspect.unwrap(function).__code__
    own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    meant = {other: name for words in _SYNONYMS for name in words if name in own for other in words}
    if not meant:
        return function

    @functools.wraps(function)
    def respelling(*args: Any, **kwargs: Any) -> R:
        respelled = {meant.get(name, name): value for name, value in kwargs.items()}
        if len(respelled) < len(kwargs):
            raise TypeError(f"two of the keywords {', '.join(kwargs)} mean the same")
        return function(*args, **respelled)

    return respelling
