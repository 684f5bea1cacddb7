"""MindSpore's helpers that take functions. Compiled code parses them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from graphcell.frontend.protocol import at_compile_time
from graphcell.tensor.tensor import Tensor

_TYPE_NAMES: dict[str, Any] = {
    "Tensor": Tensor,
    "Number": (int, float),
    "Bool": bool,
    "Int": int,
    "Float": float,
    "String": str,
    "Tuple": tuple,
    "List": list,
    "Dictionary": dict,
    "None": type(None),
    "Slice": slice,
    "Ellipsis": type(...),
    "Function": "callable",
    # There are no sparse tensors, so an overload for them is never chosen.
    **dict.fromkeys(("RowTensor", "SparseTensor", "COOTensor", "CSRTensor"), ()),
}


def constexpr(
    fn: Callable[..., Any] | None = None, get_instance: bool = True, name: str | None = None
) -> Any:
    """Run `fn` as plain Python at compile time, on static arguments. Its result is a constant.

    With `get_instance=False` the result is called once more, with no arguments, to get the function.
    """
    if fn is None:
        return lambda fn: constexpr(fn, get_instance, name)

    @functools.wraps(fn)
    def folded(*args: Any, **kwargs: Any) -> Any:
        return at_compile_time(fn, *args, **kwargs)

    folded.__name__ = name or folded.__name__
    return folded if get_instance else lambda: folded


class MultitypeFuncGraph:
    """A function with one overload for each combination of argument types. The first that fits is called.

    `read_value` only tunes MindSpore's speed, and has no effect.
    """

    def __init__(self, name: str, read_value: bool = False) -> None:
        self.name = name
        self._overloads: list[tuple[tuple[Any, ...], Callable[..., Any]]] = []

    def register(self, *type_names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """Decorates the overload for arguments of these types, such as "Tensor", "Number" or "Tuple"."""
        for name in type_names:
            if name not in _TYPE_NAMES:
                raise ValueError(f"There is no type {name!r}. The types are {', '.join(_TYPE_NAMES)}.")

        def add(function: Callable[..., Any]) -> Callable[..., Any]:
            self._overloads.append((tuple(_TYPE_NAMES[name] for name in type_names), function))
            return function

        return add

    def __call__(self, *args: Any) -> Any:
        for kinds, function in self._overloads:
            if len(kinds) == len(args) and all(_is_a(arg, kind) for arg, kind in zip(args, kinds)):
                return function(*args)
        raise ValueError(f"{self.name} has no overload for {[type(arg).__name__ for arg in args]}.")


def _is_a(value: Any, kind: Any) -> bool:
    return callable(value) if kind == "callable" else isinstance(value, kind)


class Map:
    """`Map()(fn, *sequences)`, or `Map(fn)(*sequences)`, calls `fn` on their items in step.

    With `reverse` the calls go from the last item to the first. The results are in the items' order.
    """

    def __init__(self, ops: Callable[..., Any] | None = None, reverse: bool = False) -> None:
        self.ops, self.reverse = ops, reverse

    def __call__(self, *args: Any) -> Any:
        return self._map(*self._split(args))

    def _split(self, args: tuple[Any, ...]) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        given = args if self.ops is None else (self.ops, *args)
        if len(given) < 2 or not callable(given[0]):
            raise TypeError(f"{type(self).__name__} needs a function, and then at least one sequence.")
        return given[0], given[1:]

    def _map(self, function: Callable[..., Any], sequences: tuple[Any, ...]) -> Any:
        lengths = [len(sequence) for sequence in sequences]
        if len(set(lengths)) != 1:
            raise ValueError(f"{type(self).__name__} needs sequences of one length, got {lengths}.")
        step = -1 if self.reverse else 1
        results = [self._apply(function, items) for items in list(zip(*sequences))[::step]][::step]
        return results if isinstance(sequences[0], list) else tuple(results)

    def _apply(self, function: Callable[..., Any], items: tuple[Any, ...]) -> Any:
        return function(*items)


class HyperMap(Map):
    """A `Map` that goes on into nested tuples and lists."""

    def __call__(self, *args: Any) -> Any:
        return self._apply(*self._split(args))

    def _apply(self, function: Callable[..., Any], items: tuple[Any, ...]) -> Any:
        return self._map(function, items) if isinstance(items[0], (tuple, list)) else function(*items)
