"""Named operations that carry their decomposition. A back end may have a faster kernel for one."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.factors import Factors, by_axis
from graphcell.ir.graph import trace
from graphcell.ir.primitive import Gradient, Primitive, partials
from graphcell.ir.primitives.elementwise import cast, eq, exp, log, masked, sqrt
from graphcell.ir.primitives.reductions import argmax, reduce_max, reduce_sum
from graphcell.ir.primitives.sources import iota
from graphcell.ir.primitives.views import (
    HALO,
    Ints,
    overlap_add,
    overlapping_axes,
    pad,
    reshaped,
    slice_,
    spread,
    windows,
)
from graphcell.ir.types import TensorType
from graphcell.ir.values import Value

Padding = tuple[tuple[int, int], ...]


def _composite(
    decompose: Callable[..., Value], factors: Callable[..., Factors | None], gradient: Gradient | None = None
) -> Primitive:
    """Its type is that of the decomposition, and so is its gradient unless one is given."""

    @functools.lru_cache(maxsize=256)
    def infer(*types: TensorType, **params: Any) -> TensorType:
        return trace(lambda *inputs: [decompose(*inputs, **params)], types).outputs[0].type

    return Primitive(
        decompose.__name__.lstrip("_"), infer, gradient=gradient, decompose=decompose, factors=factors
    )


def _in_float32(function: Callable[..., Value]) -> Callable[..., Value]:
    """Keep the intermediate results for 16-bit floats in float32."""

    @functools.wraps(function)
    def widened(*values: Value, **params: Any) -> Value:
        wide = [cast(value, dtypes.accumulator(value.dtype)) for value in values]
        return cast(function(*wide, **params), values[0].dtype)

    return widened


def _total(x: Value, axes: Ints) -> Value:
    return spread(reduce_sum(x, axes=axes), axes, x.shape)


# ---------------------------------------------------------------- softmax


def _below_max(x: Value, axes: Ints) -> Value:
    return x - spread(reduce_max(x, axes=axes), axes, x.shape) if x.type.size else x


@_in_float32
def _softmax(x: Value, axes: Ints) -> Value:
    weights = exp(_below_max(x, axes))
    return weights * spread(1 / reduce_sum(weights, axes=axes), axes, x.shape)


@_in_float32
def _log_softmax(x: Value, axes: Ints) -> Value:
    shifted = _below_max(x, axes)
    return shifted - spread(log(reduce_sum(exp(shifted), axes=axes)), axes, x.shape)


def _row_factors(x: TensorType, axes: Ints) -> Factors:
    return by_axis([x], x.shape, axes, "the axis that it normalises", 5 * x.size)


softmax = _composite(
    _softmax, _row_factors, partials(lambda g, out, x, axes: out * (g - _total(g * out, axes)))
)
log_softmax = _composite(
    _log_softmax, _row_factors, partials(lambda g, out, x, axes: g - exp(out) * _total(g, axes))
)

# ---------------------------------------------------------------- normalisation


def _mean(x: Value, axes: Ints) -> Value:
    return reduce_sum(x, axes=axes) / math.prod(x.shape[axis] for axis in axes)


def moments(x: Value, axes: Ints) -> tuple[Value, Value]:
    """The mean and the biased variance. Next to a `normalize` of `x`, they are computed only once."""
    mean = _mean(x, axes)
    centred = x - spread(mean, axes, x.shape)
    return mean, _mean(centred * centred, axes)


def _standardised(x: Value, axes: Ints, epsilon: float) -> tuple[Value, Value]:
    mean, variance = moments(x, axes)
    scale = spread(1 / sqrt(variance + epsilon), axes, x.shape)
    return (x - spread(mean, axes, x.shape)) * scale, scale


@_in_float32
def _normalize(x: Value, axes: Ints, epsilon: float) -> Value:
    return _standardised(x, axes, epsilon)[0]


@_in_float32
def _normalize_gradient(g: Value, _: Value, x: Value, axes: Ints, epsilon: float) -> Value:
    out, scale = _standardised(x, axes, epsilon)
    shift, tilt = (spread(_mean(term, axes), axes, x.shape) for term in (g, g * out))
    return (g - shift - out * tilt) * scale


def _normalize_factors(x: TensorType, axes: Ints, epsilon: float) -> Factors | None:
    """Rows stay whole. Statistics taken across the batch are shared between devices."""
    return _row_factors(x, axes) if axes == tuple(range(x.ndim - len(axes), x.ndim)) else None


# Zero mean and unit variance over `axes`: the core of every norm layer.
normalize = _composite(_normalize, _normalize_factors, partials(_normalize_gradient))

# ---------------------------------------------------------------- max pooling


def pad_last(x: Value, padding: Padding, value: Any) -> Value:
    """Pad the last len(padding) axes, each by (before, after)."""
    padding = ((0, 0),) * (x.ndim - len(padding)) + padding
    shape = tuple(dim + sum(pads) for dim, pads in zip(x.shape, padding))
    if shape == x.shape:
        return x
    return pad(
        x, starts=tuple(before for before, _ in padding), steps=(1,) * x.ndim, shape=shape, value=value
    )


def _pool_windows(x: Value, window: Ints, strides: Ints, padding: Padding) -> tuple[Value, Value]:
    padded = pad_last(x, padding, -math.inf)
    return padded, windows(padded, window=window, strides=strides)


def _max_pool(x: Value, window: Ints, strides: Ints, padding: Padding) -> Value:
    _, patches = _pool_windows(x, window, strides, padding)
    return reduce_max(patches, axes=tuple(range(x.ndim, patches.ndim)))


def _max_pool_grad(x: Value, g: Value, window: Ints, strides: Ints, padding: Padding) -> Value:
    padded, patches = _pool_windows(x, window, strides, padding)
    flat, last = reshaped(patches, (*g.shape, math.prod(window))), x.ndim
    winner = spread(argmax(flat, axis=last), (last,), flat.shape)
    routed = masked(eq(iota(type=winner.type, axis=last), winner), spread(g, (last,), flat.shape))
    summed = overlap_add(reshaped(routed, patches.shape), shape=padded.shape, strides=strides)
    starts = (0,) * (x.ndim - len(padding)) + tuple(before for before, _ in padding)
    return slice_(summed, starts=starts, sizes=x.shape, steps=(1,) * x.ndim)


def _pool_factors(x: TensorType, *g: TensorType, window: Ints, strides: Ints, padding: Padding) -> Factors:
    padded = [axis for axis, pads in enumerate(padding, x.ndim - len(padding)) if any(pads)]
    result = x if g else max_pool.infer(x, window=window, strides=strides, padding=padding)
    return by_axis([x, *g], result.shape, overlapping_axes(x.shape, window, strides) + padded, HALO, x.size)


# Over the last len(window) axes of a float tensor. A window's gradient goes to its first maximum.
max_pool: Primitive = _composite(
    _max_pool, _pool_factors, partials(lambda g, out, x, **params: max_pool_grad(x, g, **params))
)
max_pool_grad: Primitive = _composite(_max_pool_grad, _pool_factors)
