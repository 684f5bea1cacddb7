"""Rules for reading and writing at positions.

In the IR a position outside the tensor reads zero and writes nothing, and in ONNX it is an error. So unless
it is known to be inside, it is sent to a spare row of zeros.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphcell.exchange.onnx.scope import Rule, Scope
from graphcell.exchange.onnx.views import padded
from graphcell.exchange.onnx.writer import Term, working_dtype
from graphcell.ir import dtypes
from graphcell.ir.graph import Node
from graphcell.ir.primitives.indexing import scatter_add
from graphcell.ir.primitives.sources import iota, zeros
from graphcell.ir.primitives.views import Ints
from graphcell.ir.types import Shape
from graphcell.ir.values import Value, Var


def _is_known_within(scope: Scope, index: Var, low: int, high: int) -> bool:
    if index.fill is not None:
        known = index.fill, index.fill + 1
    elif node := scope.made_by(index, "iota"):
        known = 0, index.shape[node.params["axis"]]
    elif node := scope.made_by(index, "constant"):
        known = int(node.params["value"].min()), int(node.params["value"].max()) + 1
    elif index in scope.checked:
        known = scope.checked[index]
    else:
        return False
    return low <= known[0] and known[1] <= high


def _joined(scope: Scope, x: Term, indices: Sequence[Var], axis: int) -> tuple[Term, Term]:
    """`x` with its addressed axes joined and the spare row after them, and the positions on that axis."""
    sizes = x.shape[axis : axis + len(indices)]
    before, count, after = x.shape[:axis], math.prod(sizes), x.shape[axis + len(indices) :]
    joined, inside = scope.writer.constant(0), scope.writer.constant(True, dtypes.bool_)
    for var, size in zip(indices, sizes):
        index = scope.terms[var]
        joined, inside = joined * size + index, inside & (index >= 0) & (index < size)
    x = x.reshape((*before, count, *after))
    spared = padded(x, (0,) * len(x.shape), (*before, count + 1, *after), 0)
    return spared, inside.where(joined, count).expand(indices[0].shape)


def _gather(scope: Scope, node: Node, axis: int) -> Term:
    (table, *indices), (result,) = node.inputs, node.outputs
    x = scope.whole(table)
    if not table.type.size:
        return scope.writer.constant(0, x.dtype)
    if len(indices) == 1:
        size = x.shape[axis]
        # ONNX also counts a negative position from the end.
        wrapped = scope.match(indices[0], ("select", ("lt", "index", 0), ("add", "index", size), "index"))
        index = wrapped["index"] if wrapped else indices[0]
        if _is_known_within(scope, index, -size if wrapped else 0, size):
            at = scope.terms[index]
            at = at.reshape((1,) * (index.ndim - len(at.shape)) + at.shape)
            return x.then("Gather", x.shape[:axis] + at.shape + x.shape[axis + 1 :], at, axis=axis)
    spared, positions = _joined(scope, x, indices, axis)
    return spared.then("Gather", result.shape, positions, axis=axis)


def _scattered(x: Term, positions: Term, updates: Term, axis: int, reduction: str) -> Term:
    wide = working_dtype("ScatterElements", dtypes.accumulator(x.dtype))
    found = x.cast(wide).then(
        "ScatterElements", x.shape, positions, updates.cast(wide), axis=axis, reduction=reduction
    )
    return found.cast(x.dtype)


def _only_the_last(positions: Term, spare: int) -> Term:
    """ONNX leaves open which of two writes to one place wins. So all but the last go to the spare row."""
    writer, (count,) = positions.writer, positions.shape
    order = writer.add("Range", [0, count, 1], dtypes.int64, [count])
    last = _scattered(writer.constant(0).expand([spare + 1]), positions, order, 0, "max")
    return last.then("Gather", [count], positions).equals(order).where(positions, spare)


def _scatter(scope: Scope, node: Node, axis: int) -> Term:
    table, updates, *indices = node.inputs
    if not updates.type.size:
        return scope.terms[table]
    spared, positions = _joined(scope, scope.whole(table), indices, axis)
    before, (rows, *after), count = spared.shape[:axis], spared.shape[axis:], indices[0].type.size
    positions, shape = positions.reshape([count]), (*before, count, *after)
    is_sum = node.primitive is scatter_add
    positions = positions if is_sum else _only_the_last(positions, rows - 1)
    positions = positions.reshape([count] + [1] * len(after)).expand(shape)
    written = _scattered(
        spared, positions, scope.whole(updates).reshape(shape), axis, "add" if is_sum else "none"
    )
    return written.then("Slice", (*before, rows - 1, *after), [0], [rows - 1], [axis]).reshape(table.shape)


def _overlap_add(x: Value, shape: Shape, strides: Ints) -> Value:
    lead = len(shape) - len(strides)
    grid = x.type.with_dtype(dtypes.int64).with_shape(x.shape[lead:])
    positions = [
        iota(type=grid, axis=axis) * stride + iota(type=grid, axis=axis + len(strides))
        for axis, stride in enumerate(strides)
    ]
    return scatter_add(zeros(x.type.with_shape(shape)), x, *positions, axis=lead)


RULES: dict[str, Rule] = {
    "gather": _gather,
    "scatter": _scatter,
    "scatter_add": _scatter,
    "overlap_add": lambda scope, node, **_: scope.through(_overlap_add, node),
}
