"""Rules for constants, and for the primitives that only move elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphcell.exchange.onnx.control import empty_stack
from graphcell.exchange.onnx.scope import Rule, Scope
from graphcell.exchange.onnx.writer import Term, working_dtype
from graphcell.ir import dtypes
from graphcell.ir.graph import Node
from graphcell.ir.primitives.views import Ints
from graphcell.ir.types import Shape, TensorType
from graphcell.ir.values import NDArray

_BEFORE_THE_FIRST = -(2**63)


def _full(scope: Scope, node: Node, value: Any, type: TensorType) -> Term:
    return (
        empty_stack(scope, node) if type.dtype.kind == "stack" else scope.writer.constant(value, type.dtype)
    )


def _iota(scope: Scope, node: Node, type: TensorType, axis: int) -> Term:
    counts = scope.writer.add("Range", [0, type.shape[axis], 1], dtypes.int64, [type.shape[axis]])
    return counts.cast(type.dtype).reshape([type.shape[axis]] + [1] * (type.ndim - axis - 1))


def _reshape(scope: Scope, node: Node, shape: Shape) -> Term:
    (x,) = node.inputs
    only_adds_leading_axes = shape == (1,) * (len(shape) - x.ndim) + x.shape
    return scope.terms[x] if only_adds_leading_axes else scope.whole(x).reshape(shape)


def _reverse(scope: Scope, node: Node, axes: Ints) -> Term:
    x, backwards = scope.whole(node.inputs[0]), [-1] * len(axes)
    return (
        x.then("Slice", x.shape, backwards, [_BEFORE_THE_FIRST] * len(axes), axes, backwards) if axes else x
    )


def _slice(scope: Scope, node: Node, starts: Ints, sizes: Ints, steps: Ints) -> Term:
    x = scope.whole(node.inputs[0])
    cuts = [
        (start, start + (size - 1) * step + 1, axis, step)
        for axis, (start, size, step) in enumerate(zip(starts, sizes, steps))
        if size != x.shape[axis]
    ]
    return x.then("Slice", sizes, *zip(*cuts)) if cuts else x


def padded(x: Term, before: Ints, shape: Shape, value: Any) -> Term:
    after = [whole - size - start for whole, size, start in zip(shape, x.shape, before)]
    fill = x.writer.constant(value, x.dtype).cast(working_dtype("Pad", x.dtype))
    return x if shape == x.shape else x.then("Pad", shape, [*before, *after], fill)


def _taken(x: Term, axis: int, positions: NDArray) -> Term:
    return x.then("Gather", x.shape[:axis] + positions.shape + x.shape[axis + 1 :], positions, axis=axis)


def _pad(scope: Scope, node: Node, starts: Ints, steps: Ints, shape: Shape, value: Any) -> Term:
    x = scope.whole(node.inputs[0])
    if 0 in x.shape:
        return scope.writer.constant(value, x.dtype)
    for axis, step in enumerate(steps):
        if step > 1:  # the gaps are read from one more element at the end
            size = x.shape[axis]
            longer = padded(x, (0,) * len(shape), (*x.shape[:axis], size + 1, *x.shape[axis + 1 :]), value)
            sources, gaps = np.divmod(np.arange((size - 1) * step + 1), step)
            x = _taken(longer, axis, np.where(gaps, size, sources))
    return padded(x, starts, shape, value)


def _concat(scope: Scope, node: Node, axis: int) -> Term:
    parts = [scope.whole(var) for var in node.inputs if var.type.size]
    return scope.writer.compute("Concat", parts, node.outputs[0].shape, axis=axis)


def _windows(scope: Scope, node: Node, window: Ints, strides: Ints) -> Term:
    x = scope.whole(node.inputs[0])
    lead, rank = len(x.shape) - len(window), node.outputs[0].ndim
    for axis, size, stride in reversed(list(zip(range(lead, len(x.shape)), window, strides))):
        x = _taken(x, axis, np.arange(0, x.shape[axis] - size + 1, stride)[:, None] + np.arange(size))
    return x.transpose([*range(lead), *range(lead, rank, 2), *range(lead + 1, rank, 2)])


RULES: dict[str, Rule] = {
    "full": _full,
    "constant": lambda scope, node, value, type: scope.writer.constant(value, type.dtype),
    "iota": _iota,
    "reshape": _reshape,
    "broadcast": lambda scope, node, shape: scope.terms[node.inputs[0]],
    "transpose": lambda scope, node, perm: scope.whole(node.inputs[0]).transpose(perm),
    "reverse": _reverse,
    "slice": _slice,
    "pad": _pad,
    "concat": _concat,
    "windows": _windows,
}
