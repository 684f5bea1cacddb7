"""Operators that read or place elements at positions given by a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.primitives.elementwise import cast
from graphcell.ir.primitives.indexing import gather, scatter_add
from graphcell.ir.primitives.sources import zeros
from graphcell.ir.primitives.views import reshaped
from graphcell.ir.types import Shape
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic, indexing, reducing, shaping
from graphcell.tensor.arguments import to_axis, to_int, to_shape
from graphcell.tensor.box import Box
from graphcell.tensor.operands import common_shape, stretched, value_of
from graphcell.tensor.operators.elementwise import WithoutAttributes, applying
from graphcell.tensor.positions import along_axis, integers, one_hot, positions, require_within
from graphcell.tensor.primitive import Primitive

__all__ = [
    "EmbeddingLookup", "Gather", "GatherD", "GatherNd", "GatherV2", "MaskedSelect", "NonZero", "OneHot",
    "ScatterNd", "SparseGatherV2", "Unique", "UnsortedSegmentMax", "UnsortedSegmentMin",
    "UnsortedSegmentSum",
]  # fmt: skip


def coordinates(indices: Any, shape: Shape) -> list[Value]:
    """Checked positions on the leading axes of `shape`, from the last axis of `indices`."""
    indices = integers(indices)
    if not indices.ndim or not 1 <= indices.shape[-1] <= len(shape):
        raise ValueError(f"the last axis of the indices must hold from 1 to {len(shape)} coordinates")
    return [positions(part, shape[axis], axis) for axis, part in enumerate(shaping.unstack(indices, -1))]


def _gather(params: Any, indices: Any, axis: Any) -> Value:
    x = value_of(params)
    axis = to_axis(axis, x.ndim)
    return gather(x, positions(indices, x.shape[axis], axis), axis=axis)


def _gather_nd(x: Any, indices: Any) -> Value:
    x = value_of(x)
    return gather(x, *coordinates(indices, x.shape), axis=0)


def _gather_d(x: Any, dim: Any, index: Any) -> Value:
    x, index = value_of(x), integers(index)
    axis = to_axis(dim, x.ndim)
    too_long = [other for other, sizes in enumerate(zip(index.shape, x.shape)) if sizes[0] > sizes[1]]
    if index.ndim != x.ndim or set(too_long) - {axis}:
        raise ValueError(f"needs an index of the input's rank that is larger only on axis {axis}")
    return along_axis(x, positions(index, x.shape[axis], axis), axis)


def _embedding_lookup(params: Any, indices: Any, offset: Any) -> Value:
    rows = arithmetic.subtract(cast(integers(indices), dtypes.int64), offset)
    return gather(value_of(params), integers(rows), axis=0)


def _scatter_nd(indices: Any, updates: Any, shape: Any) -> Value:
    updates, shape = value_of(updates), to_shape(shape)
    return scatter_add(zeros(updates.type.with_shape(shape)), updates, *coordinates(indices, shape), axis=0)


def _segments(x: Any, segment_ids: Any, num_segments: Any) -> tuple[Value, Value, int]:
    x, ids, count = value_of(x), integers(segment_ids), to_int(num_segments, "num_segments", minimum=0)
    if ids.shape != x.shape[: ids.ndim]:
        raise ValueError("needs segment ids with the shape of the input's leading axes")
    require_within(ids, -(2**63), count, f"{count} segments")
    return x, ids, count


def _unsorted_segment_sum(x: Any, segment_ids: Any, num_segments: Any) -> Value:
    x, ids, count = _segments(x, segment_ids, num_segments)
    empty = zeros(x.type.with_shape((count, *x.shape[ids.ndim :])))
    return scatter_add(empty, x, cast(ids, dtypes.int64), axis=0)


def _segment_extreme(reduce: reducing.Reduction, of_nothing: str) -> Callable[..., Value]:
    def function(x: Any, segment_ids: Any, num_segments: Any) -> Value:
        x, ids, count = _segments(x, segment_ids, num_segments)
        if x.dtype.is_inexact:
            limit = x.dtype.largest if of_nothing == "max" else -x.dtype.largest
        else:
            limit = getattr(np.iinfo(x.dtype.numpy), of_nothing)
        belongs = one_hot(ids, count, axis=0)
        belongs = reshaped(belongs, belongs.shape + (1,) * (x.ndim - ids.ndim))
        empty = value_of(np.array(limit, x.dtype.numpy))
        members = arithmetic.where(belongs, x, empty)
        return reduce(members, range(1, 1 + ids.ndim)) if ids.ndim else members

    return function


def _masked_select(x: Any, mask: Any) -> Value:
    x, mask = value_of(x), value_of(mask)
    if mask.dtype is not dtypes.bool_:
        raise TypeError(f"the mask must be bool, not {mask.dtype.name}")
    shape = common_shape([x.shape, mask.shape])
    return indexing.read(stretched(x, shape), (Box._wrap(stretched(mask, shape)),))


def _non_zero(x: Any) -> Value:
    return value_of(np.argwhere(Box._wrap(value_of(x))._contents(differentiable=False)), dtypes.int64)


MaskedSelect = applying(
    "MaskedSelect", _masked_select, "(x, mask): the chosen elements, as a vector. By fallback."
)
NonZero = applying(
    "NonZero", _non_zero, "The coordinates of each element that is not 0, as rows. By fallback."
)
UnsortedSegmentMax = applying(
    "UnsortedSegmentMax",
    _segment_extreme(reducing.largest, "min"),
    "Like `UnsortedSegmentSum`. An empty segment gives the dtype's lowest value.",
)
UnsortedSegmentMin = applying(
    "UnsortedSegmentMin",
    _segment_extreme(reducing.smallest, "max"),
    "Like `UnsortedSegmentSum`. An empty segment gives the dtype's highest value.",
)
Gather = applying("Gather", _gather, "(params, indices, axis): NumPy's take.")
GatherV2 = applying("GatherV2", _gather, "The same as `Gather`.")
SparseGatherV2 = applying("SparseGatherV2", _gather, "The same as `Gather`.")
GatherNd = applying("GatherNd", _gather_nd, "(x, indices): the last axis of `indices` holds coordinates.")
GatherD = applying("GatherD", _gather_d, "(x, dim, index): NumPy's take_along_axis.")
EmbeddingLookup = applying(
    "EmbeddingLookup",
    _embedding_lookup,
    "(params, indices, offset): the rows indices − offset, or zeros for those outside.",
)
ScatterNd = applying(
    "ScatterNd", _scatter_nd, "(indices, updates, shape): zeros, plus the updates at the coordinates."
)
UnsortedSegmentSum = applying(
    "UnsortedSegmentSum",
    _unsorted_segment_sum,
    "(x, ids, num_segments): the sum of the rows with each id. Negative ids are dropped.",
)


class OneHot(Primitive):
    """(indices, depth, on_value, off_value): an index outside [0, depth) gives only `off_value`."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = to_int(axis, "axis")

    def _apply(self, indices: Any, depth: Any, on_value: Any, off_value: Any) -> Value:
        indices = integers(indices)
        is_on = one_hot(indices, to_int(depth, "depth", minimum=0), to_axis(self.axis, indices.ndim + 1))
        return arithmetic.where(is_on, on_value, off_value)


class Unique(WithoutAttributes):
    """The distinct values in the order they first appear, and each element's int32 index among them."""

    def _apply(self, x: Any) -> tuple[Value, Value]:
        x = value_of(x)
        flat = Box._wrap(reshaped(x, (x.type.size,)))
        _, first, inverse = np.unique(flat._contents(False), True, True, equal_nan=False)
        rank = np.argsort(np.argsort(first))
        values = gather(flat._value, value_of(np.sort(first), dtypes.int64), axis=0)
        return values, value_of(rank[inverse].reshape(x.shape), dtypes.int32)
