"""Strings made from run-time values, and `print`. Both are formatted once the native call has ended."""

from __future__ import annotations

import enum
import functools
import io
import operator
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcell.frontend import attributes, containers, control, iteration, purity, static
from graphcell.frontend.errors import Unsupported
from graphcell.frontend.numbers import require
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import (
    Host,
    HostNumber,
    Iter,
    Number,
    OneOf,
    Text,
    View,
    number_type,
    parts_of,
    with_parts,
)
from graphcell.ir.primitives.effects import log
from graphcell.ir.primitives.elementwise import abs_
from graphcell.ir.values import Array, NDArray, Value
from graphcell.tensor.box import Box

Arrays = Sequence[NDArray]
_FORMATTERS = ("__str__", "__repr__", "__format__")
_LARGEST_TRIAL = 2**20
_SMALLEST_PARCEL = 256  # bytes


@dataclass(frozen=True, eq=False)
class _Hole:
    """A part of a frozen value, which `fill` makes from some of the graph's results."""

    fill: Callable[..., Any]
    results: slice


def _freeze(trace: Trace, value: Any, needs: list[Value]) -> Any:
    """A copy of `value` as it is now, with holes for what the graph computes. Their values go in `needs`."""

    def hole(fill: Callable[..., Any], *values: Value) -> _Hole:
        needs.extend(values)
        return _Hole(fill, slice(len(needs) - len(values), len(needs)))

    def freeze(leaf: Any) -> Any:
        if isinstance(leaf, Number) or (isinstance(leaf, HostNumber) and number_type(leaf)):
            return hole(np.ndarray.item, leaf.value)
        if isinstance(leaf, Box):
            return hole(_tensor_maker(trace, leaf), leaf._value)
        if isinstance(leaf, Text):
            return hole(leaf.form, *leaf.parts)
        if isinstance(leaf, Host):
            parcel = static.fold(trace, _packed, [leaf])
            return hole(functools.partial(_unpacked, parcel.example), trace.world.feed(parcel))
        return leaf.copy() if isinstance(leaf, np.ndarray) else static.known(trace, leaf)

    return _filled(static.mapped(trace, value, freeze), None)


def _packed(value: Any) -> NDArray:
    """A string or an array that keeps changing goes through the graph as bytes, whose count rarely does."""
    data = pickle.dumps(value)
    return np.frombuffer(data.ljust(max(_SMALLEST_PARCEL, 1 << len(data).bit_length())), np.uint8).copy()


def _unpacked(example: NDArray, parcel: NDArray) -> Any:
    """A trial, and a branch that was not taken, give zeros."""
    return pickle.loads((parcel if parcel[0] else example).tobytes())


def _tensor_maker(trace: Trace, box: Box) -> Callable[[NDArray], Box]:
    cls, state = type(box), {"_stop_gradient": box._stop_gradient}
    if hasattr(cls, "name"):
        state["name"] = static.known(trace, attributes.get(trace, box, "name"))

    def make(array: NDArray) -> Box:
        tensor = cls._wrap(Array(array))
        vars(tensor).update(state)
        return tensor

    return make


def _filled(frozen: Any, arrays: Arrays | None) -> Any:
    """A copy of `frozen`, with its holes filled if there are `arrays`."""
    if isinstance(frozen, _Hole) and arrays is not None:
        return frozen.fill(*arrays[frozen.results])
    if isinstance(frozen, dict):
        return static.same_kind(frozen, dict(_filled(item, arrays) for item in frozen.items()))
    if isinstance(frozen, (list, set)):
        return type(frozen)(_filled(item, arrays) for item in frozen)
    if isinstance(frozen, (tuple, slice)):
        return with_parts(frozen, [_filled(part, arrays) for part in parts_of(frozen) or ()])
    return frozen


def _later(trace: Trace, function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, list[Value]]:
    needs: list[Value] = []
    frozen = _freeze(trace, (args, kwargs), needs)

    def compute(*arrays: NDArray) -> Any:
        args, kwargs = _filled(frozen, arrays)
        return function(*args, **kwargs)

    return compute, needs


def _require_plain(trace: Trace, value: Any) -> None:
    """Pure functions get iterators as lists, which look different. What a method reads is not guarded."""
    if isinstance(value, (Iter, View)):
        raise Unsupported("an iterator or a view of a dict is formatted")
    if isinstance(value, (type, enum.Enum, tuple)):
        if any(purity.can_parse(getattr(type(value), name)) for name in _FORMATTERS):
            raise Unsupported(f"a {type(value).__name__} is formatted by a method of its own")
    if containers.is_container(value):
        items = containers.opened(trace, value)
        for item in [*items, *items.values()] if isinstance(items, dict) else items:
            _require_plain(trace, item)


def deferred(trace: Trace, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, a pure function that gives a string."""
    if any(isinstance(arg, OneOf) for arg in args):
        return control.split_each(trace, args, lambda *args: deferred(trace, function, *args, **kwargs))
    if function is str.join:
        args = (args[0], *[iteration.to_list(trace, arg) for arg in args[1:]])
    _require_plain(trace, (args, kwargs))
    if not any(isinstance(leaf, (Box, Number, Text)) for leaf in static.leaves(trace, (args, kwargs))):
        return static.fold(trace, function, args, kwargs)
    compute, needs = _later(trace, function, args, kwargs)
    if all(value.type.size <= _LARGEST_TRIAL for value in needs):
        _try_out(compute, needs)
    return Text(compute, tuple(needs))


def _try_out(compute: Callable[..., str], needs: Sequence[Value]) -> None:
    """A bad format must stop the graph, and not raise once the call's other effects have happened."""
    fills = {value: np.nan for value in needs if value.dtype.kind == "float"}
    static.attempt(compute, *[np.zeros(value.shape, value.dtype.numpy) for value in needs])
    try:
        compute(*[np.full(value.shape, fills.get(value, 0), value.dtype.numpy) for value in needs])
    except ValueError as error:  # as from "%d"
        for value in fills:
            require(abs_(value) < np.inf, error)


def is_deferred_operation(trace: Trace, function: Any, a: Any, b: Any) -> bool:
    if function is operator.add:
        return (isinstance(a, Text) or isinstance(b, Text)) and attributes.type_of(a) is attributes.type_of(b)
    return function is operator.mod and attributes.type_of(a) is str


def print_(trace: Trace, /, *args: Any, **kwargs: Any) -> None:
    if any(isinstance(arg, OneOf) for arg in args):
        return control.split_each(trace, args, lambda *args: print_(trace, *args, **kwargs))
    if kwargs.get("file") is not None:
        raise Unsupported("`print` to a file")
    _require_plain(trace, args)
    kwargs = static.known(trace, kwargs)
    static.attempt(print, **kwargs | {"file": io.StringIO()})
    emit, needs = _later(trace, print, args, kwargs)
    log(*needs, emit=emit)
    return None
