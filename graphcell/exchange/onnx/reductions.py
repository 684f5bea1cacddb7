"""Rules for reductions, the running sum and sorting. ONNX says nothing about NaN in them, so these do."""

from __future__ import annotations

import math
from functools import partial

from graphcell.exchange.onnx.scope import Rule, Scope
from graphcell.exchange.onnx.writer import Term, working_dtype
from graphcell.ir import dtypes
from graphcell.ir.graph import Node
from graphcell.ir.primitives.views import Ints


def reduced(kind: str, x: Term, axes: Ints) -> Term:
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return x.then(kind, shape, axes, keepdims=0) if axes else x


def _accumulate(kind: str, neutral: int, scope: Scope, node: Node, axes: Ints) -> Term:
    x = scope.whole(node.inputs[0])
    if 0 in x.shape:
        return scope.writer.constant(neutral, x.dtype)
    if kind == "ReduceSum" and x.dtype.is_integer:
        return _exact_sum(x, axes)
    return reduced(kind, x.cast(dtypes.accumulator(x.dtype)), axes).cast(x.dtype)


def _exact_sum(x: Term, axes: Ints) -> Term:
    """The last of the running sums. ONNX Runtime's ReduceSum adds integers as floats."""
    for axis in reversed(axes):
        x = x.then("CumSum", x.shape, axis).then(
            "Gather", x.shape[:axis] + x.shape[axis + 1 :], -1, axis=axis
        )
    return x


def _extreme(kind: str, scope: Scope, node: Node, axes: Ints) -> Term:
    x = scope.whole(node.inputs[0])
    found = reduced(kind, x, axes)
    return reduced("ReduceMax", x.map("IsNaN"), axes).where(math.nan, found) if x.dtype.is_inexact else found


def _position(kind: str, scope: Scope, node: Node, axis: int) -> Term:
    x, shape = scope.whole(node.inputs[0]), node.outputs[0].shape
    found = x.then(kind, shape, axis=axis, keepdims=0)
    if not x.dtype.is_inexact:
        return found
    is_nan = x.map("IsNaN")
    return reduced("ReduceMax", is_nan, (axis,)).where(
        is_nan.then("ArgMax", shape, axis=axis, keepdims=0), found
    )


def _cumsum(scope: Scope, node: Node, axis: int, reverse: bool) -> Term:
    x = scope.whole(node.inputs[0])
    return x.then("CumSum", x.shape, axis, reverse=int(reverse))


def _order(keys: Term, descending: bool) -> Term:
    writer, keys = keys.writer, keys.cast(working_dtype("TopK", keys.dtype))
    order = writer.term("order", dtypes.int64, keys.shape)
    writer.emit(
        "TopK", [keys, keys.shape[-1:]], [writer.like(keys, "sorted"), order], largest=int(descending)
    )
    return order


def _argsort(scope: Scope, node: Node, descending: bool) -> Term:
    x = scope.whole(node.inputs[0])
    if not x.dtype.is_inexact:
        return _order(x, descending)
    # TopK is stable, so a second pass moves the NaNs past the numbers and changes nothing else.
    is_nan = x.map("IsNaN")
    order = _order(is_nan.where(0, x), descending)
    second = _order(is_nan.then("GatherElements", x.shape, order, axis=-1), descending)
    return order.then("GatherElements", x.shape, second, axis=-1)


RULES: dict[str, Rule] = {
    "reduce_sum": partial(_accumulate, "ReduceSum", 0),
    "reduce_prod": partial(_accumulate, "ReduceProd", 1),
    "reduce_max": partial(_extreme, "ReduceMax"),
    "reduce_min": partial(_extreme, "ReduceMin"),
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "cumsum": _cumsum,
    "argsort": _argsort,
}
