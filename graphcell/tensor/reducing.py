"""Reductions. They take a value and the user's unchecked axes, where None and () mean all."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.primitives import reductions as ir
from graphcell.ir.primitives.elementwise import cast, conjugate
from graphcell.ir.primitives.sources import filled
from graphcell.ir.primitives.views import Ints, reshaped, spread
from graphcell.ir.values import Value
from graphcell.tensor.arguments import kind_of, to_axes, to_axis, to_flag, to_int
from graphcell.tensor.arithmetic import flat_root, formula, real

Reduction = Callable[..., Value]


def _reduction(function: Callable[..., Value]) -> Reduction:
    def reduce(x: Value, axis: Any, keep_dims: Any = False, *options: Any) -> Value:
        axes = to_axes(axis, x.ndim or 1)[: x.ndim]  # a scalar counts as having one axis
        return _restored(function(x, axes, *options), x, axes, keep_dims)

    return reduce


def _restored(result: Value, x: Value, axes: Ints, keep_dims: Any) -> Value:
    if not to_flag(keep_dims, "keep_dims"):
        return result
    return reshaped(result, [1 if axis in axes else size for axis, size in enumerate(x.shape)])


def _countable(x: Value) -> Value:
    return cast(x, dtypes.int32) if x.dtype is dtypes.bool_ else x


def _count(x: Value, axes: Ints) -> int:
    return math.prod(x.shape[axis] for axis in axes)


@formula
def _mean(x: Value, axes: Ints) -> Value:
    return ir.reduce_sum(x, axes=axes) / _count(x, axes)


@formula
def _variance(x: Value, axes: Ints, ddof: Any) -> Value:
    centred = x - spread(_mean(x, axes), axes, x.shape)
    freedom = max(_count(x, axes) - to_int(int(ddof) if kind_of(ddof) == "bool" else ddof, "ddof"), 0)
    return ir.reduce_sum(centred * conjugate(centred), axes=axes) / freedom


def _deviation(x: Value, axes: Ints, ddof: Any) -> Value:
    """The root is taken before the result is rounded: a float16 cannot hold the variance of ±300."""
    return real(formula(lambda wide: flat_root(real(_variance(wide, axes, ddof))))(x))


def _truth(reduce: Callable[..., Value], of_nothing: bool) -> Reduction:
    def function(x: Value, axes: Ints) -> Value:
        if _count(x, axes):
            return reduce(cast(x, dtypes.bool_), axes=axes)
        shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
        return filled(x.type.with_shape(shape).with_dtype(dtypes.bool_), of_nothing)

    return _reduction(function)


def _extreme(reduce: Callable[..., Value]) -> Reduction:
    def function(x: Value, axes: Ints) -> Value:
        if not _count(x, axes):
            raise ValueError("an empty axis has no largest or smallest element")
        return reduce(x, axes=axes)

    return _reduction(function)


def _position(find: Callable[..., Value]) -> Reduction:
    def function(x: Value, axis: Any, keep_dims: Any = False) -> Value:
        """An int64 position along `axis`, or in the flattened tensor if that is None."""
        axes = tuple(range(x.ndim)) if axis is None else (to_axis(axis, x.ndim),)
        if not _count(x, axes):
            raise ValueError("an empty axis has no largest or smallest element")
        found = find(reshaped(x, (x.type.size,)), axis=0) if axis is None else find(x, axis=axes[0])
        return _restored(found, x, axes, keep_dims)

    return function


total = _reduction(lambda x, axes: ir.reduce_sum(_countable(x), axes=axes))
product = _reduction(lambda x, axes: ir.reduce_prod(_countable(x), axes=axes))
mean = _reduction(_mean)
variance = _reduction(lambda x, axes, ddof: real(_variance(x, axes, ddof)))
deviation = _reduction(_deviation)
largest = _extreme(ir.reduce_max)
smallest = _extreme(ir.reduce_min)
all_ = _truth(ir.reduce_min, of_nothing=True)
any_ = _truth(ir.reduce_max, of_nothing=False)
argmax = _position(ir.argmax)
argmin = _position(ir.argmin)


def running_sum(x: Value, axis: Any, reverse: bool = False) -> Value:
    return ir.cumsum(_countable(x), axis=to_axis(axis, x.ndim), reverse=reverse)
