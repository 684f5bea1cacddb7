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
from graphcell.tensor.arguments import to_axis, to_dtype, to_flag, to_float, to_int
from graphcell.tensor.operands import value_of
from graphcell.tensor.operators.elementwise import WithoutAttributes, applying
from graphcell.tensor.positions import along_axis, integers, one_hot
from graphcell.tensor.primitive import Primitive

__all__ = [
    "ArgMaxWithValue", "ArgMinWithValue", "Argmax", "Argmin", "CumProd", "CumSum", "EqualCount", "InTopK",
    "LpNorm", "ReduceAll", "ReduceAny", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum",
    "Sort", "SquareSumAll", "TopK",
]  # fmt: skip

_MOST_PASSES = 16  # TopK sorts for a larger k


class _Reduce(Primitive):
    """Reduces the axes given, or all of them for ()."""

    _reduce: staticmethod[..., Value]

    def __init__(self, keep_dims: bool = False) -> None:
        self.keep_dims = to_flag(keep_dims, "keep_dims")

    def _apply(self, x: Any, axis: Any = ()) -> Value:
        return self._reduce(value_of(x), axis, self.keep_dims)


class ReduceSum(_Reduce):
    """(x, axis): the sum over those axes, or over all for ()."""

    _reduce = staticmethod(reducing.total)


class ReduceMean(_Reduce):
    """(x, axis): the mean over those axes, or over all for ()."""

    _reduce = staticmethod(reducing.mean)


class ReduceProd(_Reduce):
    """(x, axis): the product over those axes, or over all for ()."""

    _reduce = staticmethod(reducing.product)


class ReduceMax(_Reduce):
    """(x, axis): the maximum over those axes, or over all for ()."""

    _reduce = staticmethod(reducing.largest)


class ReduceMin(_Reduce):
    """(x, axis): the minimum over those axes, or over all for ()."""

    _reduce = staticmethod(reducing.smallest)


class ReduceAll(_Reduce):
    """(x, axis): whether every element is true, over those axes or over all for ()."""

    _reduce = staticmethod(reducing.all_)


class ReduceAny(_Reduce):
    """(x, axis): whether any element is true, over those axes or over all for ()."""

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
    """The position of the first maximum along `axis`."""

    _find = staticmethod(reducing.argmax)


class Argmin(_Position):
    """The position of the first minimum along `axis`."""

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
    """(int32 position, value) of the first maximum along `axis`."""

    _find = staticmethod(reducing.argmax)


class ArgMinWithValue(_PositionWithValue):
    """(int32 position, value) of the first minimum along `axis`."""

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


class _Running(Primitive):
    def __init__(self, exclusive: bool = False, reverse: bool = False) -> None:
        self.exclusive, self.reverse = to_flag(exclusive, "exclusive"), to_flag(reverse, "reverse")

    def _delayed(self, x: Value, axis: int, steps: int, first: int) -> Value:
        """`x` moved on by `steps` in the direction of the run, with `first` coming in."""
        if not steps or not x.type.size:
            return x
        start = steps * self.reverse
        kept = slice_axis(x, axis, start, x.shape[axis] - steps + start)
        starts = tuple(steps - start if other == axis else 0 for other in range(x.ndim))
        return pad(kept, starts=starts, steps=(1,) * x.ndim, shape=x.shape, value=first)


class CumSum(_Running):
    """(x, axis): running sums. With `exclusive`, each leaves out its own element."""

    def _apply(self, x: Any, axis: Any) -> Value:
        x = value_of(x)
        axis = to_axis(axis, x.ndim)
        # Shifted, because subtracting x would lose small terms and turn infinities into NaN.
        return self._delayed(reducing.running_sum(x, axis, self.reverse), axis, int(self.exclusive), 0)


class CumProd(_Running):
    """(x, axis): running products. With `exclusive`, each leaves out its own element."""

    def _apply(self, x: Any, axis: Any) -> Value:
        x = value_of(x)
        axis = to_axis(axis, x.ndim)
        products = cast(x, dtypes.int32 if x.dtype is dtypes.bool_ else dtypes.accumulator(x.dtype))
        for doublings in range(max(x.shape[axis] - 1, 0).bit_length()):
            products = products * self._delayed(products, axis, 2**doublings, 1)
        products = self._delayed(products, axis, int(self.exclusive), 1)
        return cast(products, x.dtype) if x.dtype.is_inexact else products


class InTopK(Primitive):
    """(scores, targets): whether each row's target has one of its k highest scores. Ties count."""

    def __init__(self, k: int) -> None:
        self.k = to_int(k, "k")

    def _apply(self, scores: Any, targets: Any) -> Value:
        scores, targets = value_of(scores), integers(targets)
        if scores.ndim != 2 or targets.shape != scores.shape[:1]:
            raise ValueError("needs scores of shape (samples, classes), and a target for each sample")
        is_target = one_hot(targets, scores.shape[1], axis=1)
        own = along_axis(scores, reshaped(cast(targets, dtypes.int64), (*targets.shape, 1)), 1)
        ahead = reducing.total(arithmetic.greater(scores, own), 1)
        return (ahead < self.k) & reducing.any_(is_target & eq(scores, scores), 1)


class LpNorm(Primitive):
    """The p-norm over `axis`. Its gradient at 0 is 0."""

    def __init__(self, axis: Any, p: float = 2, keep_dims: bool = False) -> None:
        self.axis, self.p, self.keep_dims = axis, to_float(p, "p"), to_flag(keep_dims, "keep_dims")

    def _apply(self, x: Any) -> Value:
        return arithmetic.formula(self._of_sizes)(arithmetic.absolute(x))

    def _of_sizes(self, sizes: Value) -> Value:
        if math.isinf(self.p):
            return (reducing.largest if self.p > 0 else reducing.smallest)(sizes, self.axis, self.keep_dims)
        terms = arithmetic.power(sizes, self.p) if self.p else cast(sizes > 0, sizes.dtype)
        total = reducing.total(terms, self.axis, self.keep_dims)
        if self.p in (0, 1):
            return total
        if self.p == 2:
            return arithmetic.flat_root(total)
        is_nonzero = ne(total, full_like(total, 0))
        root = arithmetic.power(select(is_nonzero, total, full_like(total, 1)), 1 / self.p)
        return select(is_nonzero, root, full_like(total, 0 if self.p > 0 else math.inf))


class EqualCount(WithoutAttributes):
    """How many elements are equal, with the shape (1,) and the inputs' dtype."""

    def _apply(self, x: Any, y: Any) -> Value:
        x, y = value_of(x), value_of(y)
        if x.shape != y.shape:
            raise ValueError("needs tensors of one shape")
        count = reshaped(reducing.total(arithmetic.equal(x, y), None), (1,))
        return count if x.dtype is dtypes.bool_ else cast(count, x.dtype)


_square_sum = arithmetic.formula(lambda x: reducing.total(x * x, None))
SquareSumAll = applying("SquareSumAll", lambda x, y: (_square_sum(x), _square_sum(y)), "(x, y): (Σx², Σy²)")
