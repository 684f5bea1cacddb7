"""Reductions, which drop their axes, and the running sum."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.factors import Factors, by_axis, named
from graphcell.ir.primitive import Primitive, partials
from graphcell.ir.primitives.elementwise import cast, conjugate, eq, masked, ne, widen
from graphcell.ir.primitives.sources import full_like
from graphcell.ir.primitives.typing_rules import NUMERIC, ORDERED, require, require_alike, require_axes
from graphcell.ir.primitives.views import Ints, concat, reshaped, slice_axis, spread, transpose
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray, Value


def _reduced(name: str, kinds: Sequence[str], x: TensorType, axes: Ints, may_be_empty: bool) -> TensorType:
    require_alike(name, kinds, x)
    require_axes(name, axes, x)
    require(may_be_empty or all(x.shape[axis] for axis in axes), name, "of no elements has no value", x)
    return x.with_shape(dim for axis, dim in enumerate(x.shape) if axis not in axes)


def _dropping(x: TensorType, axes: Ints, **rule: Any) -> Factors:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return named([x.shape], [range(x.ndim)], [(kept, tuple(x.shape[i] for i in kept))], flops=x.size, **rule)


def _reduction(name: str, ufunc: np.ufunc, kinds: Sequence[str], rule: Callable[..., Value]) -> Primitive:
    def reference(x: NDArray, axes: Ints) -> Any:
        x = widen(x)
        # NumPy sums pairwise only along a contiguous axis, so a long float32 column needs more bits.
        wide = np.float64 if ufunc is np.add and x.dtype == np.float32 else x.dtype.type
        return ufunc.reduce(x, axes, dtype=wide)

    return Primitive(
        name,
        lambda x, axes: _reduced(name, kinds, x, axes, may_be_empty=ufunc.identity is not None),
        reference,
        partials(rule),
        factors=lambda x, axes: _dropping(x, axes, reduced=axes, combine=name.removeprefix("reduce_")),
    )


def _extreme_gradient(g: Value, out: Value, x: Value, axes: Ints) -> Value:
    """Tied elements share the gradient equally. A NaN is the extreme of its row."""
    chosen = eq(x, spread(out, axes, x.shape)) | ne(x, x)
    wide = dtypes.accumulator(x.dtype)
    share = cast(g, wide) / reduce_sum(cast(chosen, wide), axes=axes)
    return masked(chosen, spread(cast(share, x.dtype), axes, x.shape))


def _product_gradient(g: Value, out: Value, x: Value, axes: Ints) -> Value:
    """The product of all the other elements, found without dividing, so that zeros are exact."""
    kept = tuple(axis for axis in range(x.ndim) if axis not in axes)
    moved = transpose(x, perm=kept + axes)
    rows = reshaped(moved, (out.type.size, math.prod(x.shape[axis] for axis in axes)))
    others = reshaped(_products_of_others(rows), moved.shape)
    others = transpose(others, perm=tuple(map((kept + axes).index, range(x.ndim))))
    return spread(g, axes, x.shape) * conjugate(others)


def _products_of_others(rows: Value) -> Value:
    count = rows.shape[1]
    if count <= 1:
        return full_like(rows, 1)
    if count % 2:
        even = concat(rows, full_like(slice_axis(rows, 1, 0, 1), 1), axis=1)
        return slice_axis(_products_of_others(even), 1, 0, count)
    left, right = slice_axis(rows, 1, 0, count // 2), slice_axis(rows, 1, count // 2, count)
    outer = _products_of_others(left * right)
    return concat(outer * right, outer * left, axis=1)


reduce_sum = _reduction("reduce_sum", np.add, NUMERIC, lambda g, out, x, axes: spread(g, axes, x.shape))
reduce_prod = _reduction("reduce_prod", np.multiply, NUMERIC, _product_gradient)
# Both propagate NaN. On bool they are "any" and "all".
reduce_max = _reduction("reduce_max", np.maximum, ORDERED, _extreme_gradient)
reduce_min = _reduction("reduce_min", np.minimum, ORDERED, _extreme_gradient)


def _arg_reduction(name: str, function: Callable[..., Any]) -> Primitive:
    return Primitive(
        name,
        lambda x, axis: _reduced(name, ORDERED, x, (axis,), may_be_empty=False).with_dtype(dtypes.int64),
        lambda x, axis: function(widen(x), axis),
        factors=lambda x, axis: _dropping(x, (axis,), whole={axis: "the axis that it searches"}),
    )


# The first extreme wins, and NaN beats every number.
argmax = _arg_reduction("argmax", np.argmax)
argmin = _arg_reduction("argmin", np.argmin)


def _cumsum_type(x: TensorType, axis: int, reverse: bool) -> TensorType:
    require_alike("cumsum", NUMERIC, x)
    require_axes("cumsum", (axis,), x)
    return x


def _cumsum(x: NDArray, axis: int, reverse: bool) -> NDArray:
    flipped = (axis,) if reverse else ()
    x = widen(x)
    return np.flip(np.cumsum(np.flip(x, flipped), axis, dtype=x.dtype.type), flipped)


cumsum: Primitive = Primitive(
    "cumsum",
    _cumsum_type,
    _cumsum,
    partials(lambda g, out, x, axis, reverse: cumsum(g, axis=axis, reverse=not reverse)),
    factors=lambda x, axis, reverse: by_axis([x], x.shape, [axis], "its scan axis", x.size),
)
