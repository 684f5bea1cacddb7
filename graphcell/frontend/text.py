"""Strings made from run-time values, and `print`. Both are formatted once the native call has ended."""

from __future__ import annotations

import copy
import io
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcell.frontend import attributes, control, iteration, static
from graphcell.frontend.errors import Unsupported
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import Host, HostNumber, Iter, Number, OneOf, Text, View, number_type
from graphcell.ir.primitives.effects import log
from graphcell.ir.values import Array, NDArray, Value
from graphcell.tensor.box import Box

Arrays = Iterator[NDArray]
_LARGEST_TRIAL = 2**20


@dataclass(frozen=True, eq=False)
class _Hole:
    """A part of a frozen value that is made from the next of the graph's results."""

    fill: Callable[[Arrays], Any]


def _freeze(trace: Trace, value: Any, needs: list[Value]) -> Any:
    """A copy of `value` as it is now, with holes for what the graph computes. Their values go in `needs`."""
    if isinstance(value, (Iter, View)):
        raise Unsupported("an iterator or a view of a dict is formatted")

    def freeze(leaf: Any) -> Any:
        if isinstance(leaf, Number) or (isinstance(leaf, HostNumber) and number_type(leaf)):
            needs.append(leaf.value)
            return _Hole(lambda arrays: next(arrays).item())
        if isinstance(leaf, Box):
            needs.append(leaf._value)
            return _tensor_hole(trace, leaf)
        if isinstance(leaf, Text):
            needs.extend(leaf.parts)
            compute, count = leaf.form, len(leaf.parts)
            return _Hole(lambda arrays: compute(*[next(arrays) for _ in range(count)]))
        return (
            copy.copy(static.known(trace, leaf))
            if isinstance(leaf, (Host, np.ndarray))
            else static.known(trace, leaf)
        )

    return _filled(static.mapped(trace, value, freeze), None)


def _tensor_hole(trace: Trace, box: Box) -> _Hole:
    cls, state = type(box), {"_stop_gradient": box._stop_gradient}
    if hasattr(cls, "name"):
        state["name"] = static.known(trace, attributes.get(trace, box, "name"))

    def fill(arrays: Arrays) -> Box:
        tensor = cls._wrap(Array(next(arrays)))
        vars(tensor).update(state)
        return tensor

    return _Hole(fill)


def _filled(frozen: Any, arrays: Arrays | None) -> Any:
    """A copy of `frozen`, with its holes filled if there are `arrays`."""
    if isinstance(frozen, _Hole) and arrays is not None:
        return frozen.fill(arrays)
    if isinstance(frozen, dict):
        return static.same_kind(
            frozen, {_filled(key, arrays): _filled(item, arrays) for key, item in frozen.items()}
        )
    if isinstance(frozen, (list, tuple)):
        items = [_filled(item, arrays) for item in frozen]
        return items if isinstance(frozen, list) else tuple.__new__(type(frozen), items)
    return frozen


def _later(trace: Trace, function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, list[Value]]:
    needs: list[Value] = []
    frozen = tuple(_freeze(trace, arg, needs) for arg in args), _freeze(trace, kwargs, needs)

    def compute(*arrays: NDArray) -> Any:
        args, kwargs = _filled(frozen, iter(arrays))
        return function(*args, **kwargs)

    return compute, needs


def _is_run_time(trace: Trace, values: Any) -> bool:
    listed = [value for value in values if not isinstance(value, (Iter, View))]
    return any(isinstance(leaf, (Box, Number, Text)) for leaf in static.leaves(trace, listed))


def deferred(trace: Trace, function: Any, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, a pure function that gives a string."""
    if any(isinstance(arg, OneOf) for arg in args):
        return control.split_each(trace, args, lambda *args: deferred(trace, function, *args, **kwargs))
    if function is str.join:
        args = (args[0], *[iteration.to_list(trace, arg) for arg in args[1:]])
    if any(isinstance(arg, (Iter, View)) for arg in args):
        raise Unsupported("an iterator or a view of a dict is formatted")
    if not _is_run_time(trace, (*args, kwargs)):
        return static.fold(trace, function, args, kwargs)
    compute, needs = _later(trace, function, args, kwargs)
    # A bad format must raise here, and not once the call's other effects have happened.
    if all(value.type.size <= _LARGEST_TRIAL for value in needs):
        static.attempt(compute, *[np.zeros(value.shape, value.dtype.numpy) for value in needs])
    return Text(compute, tuple(needs))


def is_deferred_operation(trace: Trace, function: Any, a: Any, b: Any) -> bool:
    if function is operator.add:
        return (isinstance(a, Text) or isinstance(b, Text)) and attributes.type_of(a) is attributes.type_of(b)
    return function is operator.mod and attributes.type_of(a) is str


def print_(trace: Trace, *args: Any, **kwargs: Any) -> None:
    if any(isinstance(arg, OneOf) for arg in args):
        return control.split_each(trace, args, lambda *args: print_(trace, *args, **kwargs))
    if kwargs.get("file") is not None:
        raise Unsupported("`print` to a file")
    static.attempt(print, **static.known(trace, kwargs) | {"file": io.StringIO()})
    emit, needs = _later(trace, print, args, kwargs)
    log(*needs, emit=emit)
    return None
