"""Methods that call a function of `graphcell.ops`. Those are built on Tensor, so they are looked up late."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

Method = Callable[..., Any]

_forwarders: list[Method] = []


@functools.cache
def function_named(name: str) -> Callable[..., Any]:
    return getattr(importlib.import_module("graphcell.tensor.functional"), name)


def documented(method: Method, name: str, doc: str) -> Method:
    method.__name__, method.__qualname__, method.__doc__ = name, f"Tensor.{name}", doc
    return method


def forwarded(names: str) -> list[Method]:
    """For each name, a method that passes its tensor and its arguments to the function of that name."""

    def forwarder(name: str) -> Method:
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            return function_named(name)(self, *args, **kwargs)

        _forwarders.append(method)
        return documented(method, name, f"`ops.{name}` of this tensor.")

    return [forwarder(name) for name in names.split()]


def forwarded_with_other(names: str) -> list[Method]:
    """`forwarded`, for operators with two inputs."""

    def forwarder(name: str) -> Method:
        def method(self: Any, other: Any) -> Any:
            return function_named(name)(self, other)

        return documented(method, name, f"`ops.{name}` of this tensor and the other.")

    return [forwarder(name) for name in names.split()]


def adopt_signatures() -> None:
    """Once the functions exist, have `inspect.signature` and `help` show their arguments for the methods."""
    for method in _forwarders:
        function = function_named(method.__name__)
        vars(method)["__wrapped__"] = getattr(function, "_apply", function)
