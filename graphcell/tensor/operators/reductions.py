"""Reductions, running sums, sorting and selection of the largest."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.primitives.control import loop
from graphcell.ir.primitives.elementwise import cast, eq, ne, select, stop_gradient
from graphcell.ir.primitives.reductions import argmax, reduce_max
from graphcell.ir.primitives.sorting import argsort
from graphcell.ir.primitives.sources import filled, full_like, iota, zeros
from graphcell.ir.primitives.views import broadcast_to, pad, reshaped, slice_axis, spread
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic, reducing, shaping
from graphcell.tensor.arguments import to_axis, to_dtype, to_flag, to_int
from graphcell.tensor.operands import value_of
from graphcell.tensor.positions import along_axis, one_hot
from graphcell.tensor.primitive import Primitive

_MOST_PASSES = 16  # TopK sorts for a larger k


class _Reduce(Primitive):
    """Reduces the axes given, or all of them for ()."""

    _reduce: staticmethod[..., Value]

    def __init__(self, keep_dims: bool = False) -> None:
        self.keep_dims = to_flag(keep_dims, "keep_dims")

    def _apply(self, x: Any, axis: Any = ()) -> Value:
        return self._reduce(value_of(x), axis, self.keep_dims)


class ReduceSum(_Reduce):
    _reduce = staticmethod(reducing.total)


class ReduceMean(_Reduce):
    _reduce = staticmethod(reducing.mean)


class ReduceProd(_Reduce):
    _reduce = staticmethod(reducing.product)


class ReduceMax(_Reduce):
    _reduce = staticmethod(reducing.largest)


class ReduceMin(_Reduce):
    _reduce = staticmethod(reducing.smallest)


class ReduceAll(_Reduce):
    _reduce = staticmethod(reducing.all_)


class ReduceAny(_Reduce):
    _reduce = staticmethod(reducing.any_)


class _Position(Primitive):
    _find: staticmethod[..., Value]

    def __init__(self, axis: int = -1, output_type: Any = dtypes.int32) -> None:
        self.axis, self.output_type = to_int(axis, "axis"), to_dtype(output_type)
        if self.output_type not in (dtypes.int32, dtypes.int64):
            raise TypeError(f"output_type must be int32 or int64, not {self.output_type.name}")

    def _apply(self, x: Any) -> Value:
        return cast(self._find(value_of(x), self.axis), self.output_type)


class Argmax(_Position):
    _find = staticmethod(reducing.argmax)


class Argmin(_Position):
    _find = staticmethod(reducing.argmin)


class _PositionWithValue(Primitive):
    """Gives (int32 index, value). The gradient goes to that one element, even in a tie."""

    _find: staticmethod[..., Value]

    def __init__(self, axis: int = 0, keep_dims: bool = False) -> None:
        self.axis, self.keep_dims = to_int(axis, "axis"), to_flag(keep_dims, "keep_dims")

    def _apply(self, x: Any) -> tuple[Value, ...]:
        x = value_of(x)
        found = self._find(x, self.axis, True)
        results = cast(found, dtypes.int32), along_axis(x, found, to_axis(self.axis, x.ndim))
        return results if self.keep_dims else tuple(shaping.squeeze(kept, self.axis) for kept in results)


class ArgMaxWithValue(_PositionWithValue):
    _find = staticmethod(reducing.argmax)


class ArgMinWithValue(_PositionWithValue):
    _find = staticmethod(reducing.argmin)


class TopK(Primitive):
    """The k largest along the last axis and their int32 indices, in descending order. NaN is the largest."""

    def __init__(self, sorted: bool = True) -> None:
        self.sorted = to_flag(sorted, "sorted")  # False permits any order, this one too

    def _apply(self, x: Any, k: Any) -> tuple[Value, Value]:
        x, k = value_of(x), to_int(k, "k", minimum=0)
        last = to_axis(-1, x.ndim)
        if x.dtype.kind not in ("int", "uint", "float"):
            raise TypeError("needs real numbers")
        if k > x.shape[last]:
            raise ValueError(f"cannot take {k} of {x.shape[last]} elements")
        if k <= _MOST_PASSES:
            found = _largest_positions(stop_gradient(x), k)
        else:
            found = slice_axis(argsort(stop_gradient(x), descending=True), last, 0, k)
        return along_axis(x, found, last), cast(found, dtypes.int32)


def _largest_positions(x: Value, k: int) -> Value:
    """One pass over `x` for each position."""
    last, integer = x.ndim - 1, x.type.with_dtype(dtypes.int64)
    lowest = -math.inf if x.dtype.is_inexact else np.iinfo(x.dtype.numpy).min

    def take_largest(done: Value, free: Value, found: Value) -> list[Value]:
        best = spread(reduce_max(select(free, x, full_like(x, lowest)), axes=(last,)), (last,), x.shape)
        winner = argmax(free & (eq(x, best) | ne(x, x)), axis=last)
        is_slot = eq(iota(type=found.type, axis=last), broadcast_to(done, found.shape))
        found = select(is_slot, spread(winner, (last,), found.shape), found)
        return [done + 1, free & ~one_hot(winner, x.shape[last], last), found]

    found = zeros(integer.with_shape((*x.shape[:last], k)))
    if not found.type.size:
        return found
    start = [zeros(integer.with_shape(())), filled(x.type.with_dtype(dtypes.bool_), True), found]
    return loop(start, lambda done, *_: done < k, take_largest, trips=k)[2]


class Sort(Primitive):
    """The sorted values and their int32 indices. Equal values keep their order, and NaN is the largest."""

    def __init__(self, axis: int = -1, descending: bool = False) -> None:
        self.axis, self.descending = to_int(axis, "axis"), to_flag(descending, "descending")

    def _apply(self, x: Any) -> tuple[Value, Value]:
        x = value_of(x)
        axis = to_axis(self.axis, x.ndim)
        rows = shaping.swap_axes(stop_gradient(x), axis, -1)
        found = shaping.swap_axes(argsort(rows, descending=self.descending), axis, -1)
        return along_axis(x, found, axis), cast(found, dtypes.int32)


class CumSum(Primitive):
    def __init__(self, exclusive: bool = False, reverse: bool = False) -> None:
        self.exclusive, self.reverse = to_flag(exclusive, "exclusive"), to_flag(reverse, "reverse")

    def _apply(self, x: Any, axis: Any) -> Value:
        x = value_of(x)
        axis = to_axis(axis, x.ndim)
        sums = reducing.running_sum(x, axis, self.reverse)
        if not self.exclusive or not x.type.size:
            return sums
        # Shifted by one, because subtracting x would lose small terms and turn infinities into NaN.
        kept = slice_axis(sums, axis, int(self.reverse), x.shape[axis] - 1 + self.reverse)
        starts = tuple(int(other == axis and not self.reverse) for other in range(x.ndim))
        return pad(kept, starts=starts, steps=(1,) * x.ndim, shape=x.shape, value=0)


class EqualCount(Primitive):
    """How many elements are equal, with the shape (1,) and the inputs' dtype."""

    def _apply(self, x: Any, y: Any) -> Value:
        x, y = value_of(x), value_of(y)
        if x.shape != y.shape:
            raise ValueError("needs tensors of one shape")
        count = reshaped(reducing.total(arithmetic.equal(x, y), None), (1,))
        return count if x.dtype is dtypes.bool_ else cast(count, x.dtype)
