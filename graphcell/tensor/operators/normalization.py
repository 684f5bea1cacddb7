"""Normalisation, and the per-channel bias."""

from __future__ import annotations

from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.primitives.composites import moments, normalize, pad_last
from graphcell.ir.primitives.elementwise import cast, sqrt, stop_gradient
from graphcell.ir.primitives.reductions import reduce_sum
from graphcell.ir.primitives.views import reshaped, spread, windows
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic, shaping
from graphcell.tensor.arguments import to_axes, to_axis, to_choice, to_flag, to_float, to_fraction, to_int
from graphcell.tensor.operands import common_dtype, fitted, value_of
from graphcell.tensor.operators.images import channels_first
from graphcell.tensor.operators.updates import writable
from graphcell.tensor.primitive import Primitive

__all__ = ["BatchNorm", "BiasAdd", "L2Normalize", "LRN", "LayerNorm"]


def _other_axes(x: Value, data_format: str, *per_channel: Value) -> tuple[int, ...]:
    """All axes but the channels'."""
    if x.ndim < 2:
        raise ValueError("needs an input with at least two dimensions")
    channels = x.ndim - 1 if data_format == "NHWC" else 1
    if any(vector.shape != (x.shape[channels],) for vector in per_channel):
        raise ValueError(f"needs one number for each of the {x.shape[channels]} channels on axis {channels}")
    return tuple(axis for axis in range(x.ndim) if axis != channels)


def _widened(x: Value) -> Value:
    if x.dtype.kind != "float":
        raise TypeError("needs an input of floats")
    return cast(x, dtypes.accumulator(x.dtype))


class BiasAdd(Primitive):
    """(x, bias): adds one number to each channel."""

    def __init__(self, data_format: str = "NCHW") -> None:
        self.data_format = to_choice(data_format, "data_format", "NCHW", "NHWC", "NCDHW")

    def _apply(self, x: Any, bias: Any) -> Value:
        x, bias = value_of(x), value_of(bias)
        axes, dtype = _other_axes(x, self.data_format, bias), common_dtype(x, bias)
        return cast(x, dtype) + spread(cast(bias, dtype), axes, x.shape)


class BatchNorm(Primitive):
    """Gives (y, scale, bias, the mean used, the variance used).

    Training uses the batch's statistics, and moves `mean` and `variance` towards them by `momentum`.
    """

    _casts = "nothing"

    def __init__(
        self,
        is_training: bool = False,
        epsilon: float = 1e-5,
        momentum: float = 0.1,
        data_format: str = "NCHW",
    ) -> None:
        self.is_training = to_flag(is_training, "is_training")
        self.epsilon, self.momentum = to_fraction(epsilon, "epsilon"), to_fraction(momentum, "momentum")
        self.data_format = to_choice(data_format, "data_format", "NCHW", "NHWC")

    def _apply(self, x: Any, scale: Any, bias: Any, mean: Any, variance: Any) -> tuple[Value, ...]:
        x = value_of(x)
        wide, moving = _widened(x), (mean, variance)
        scale, bias, mean, variance = (value_of(vector, wide.dtype) for vector in (scale, bias, *moving))
        axes = _other_axes(x, self.data_format, scale, bias, mean, variance)
        if self.is_training:
            y = normalize(wide, axes=axes, epsilon=self.epsilon) * spread(scale, axes, x.shape)
            batch = moments(wide, axes)
            for target, old, new in list(zip(map(writable, moving), (mean, variance), batch)):
                blend = old * (1 - self.momentum) + new * self.momentum
                target._write(stop_gradient(cast(blend, target.dtype)))
            mean, variance = batch
        else:
            gain = scale / sqrt(variance + self.epsilon)
            y = (wide - spread(mean, axes, x.shape)) * spread(gain, axes, x.shape)
        return cast(y + spread(bias, axes, x.shape), x.dtype), scale, bias, mean, variance


class LayerNorm(Primitive):
    """Gives (y, mean, variance). The last two keep the reduced axes."""

    _casts = "nothing"

    def __init__(self, begin_norm_axis: int = 1, begin_params_axis: int = 1, epsilon: float = 1e-7) -> None:
        self.begin_norm_axis = to_int(begin_norm_axis, "begin_norm_axis")
        self.begin_params_axis = to_int(begin_params_axis, "begin_params_axis")
        self.epsilon = to_float(epsilon, "epsilon")

    def _apply(self, x: Any, gamma: Any, beta: Any) -> tuple[Value, ...]:
        x, gamma, beta = value_of(x), value_of(gamma), value_of(beta)
        first, expected = to_axis(self.begin_norm_axis, x.ndim), to_axis(self.begin_params_axis, x.ndim)
        if not gamma.shape == beta.shape == x.shape[expected:]:
            raise ValueError(f"needs gamma and beta of shape {x.shape[expected:]}")
        wide, axes = _widened(x), tuple(range(first, x.ndim))
        y = normalize(wide, axes=axes, epsilon=self.epsilon) * fitted(gamma, wide.type)
        kept = x.shape[:first] + (1,) * len(axes)
        results = (y + fitted(beta, wide.type), *[reshaped(moment, kept) for moment in moments(wide, axes)])
        return tuple(cast(result, x.dtype) for result in results)


class L2Normalize(Primitive):
    """x / √max(Σx², epsilon) along `axis`."""

    def __init__(self, axis: Any = 0, epsilon: float = 1e-4) -> None:
        self.axis, self.epsilon = axis, to_float(epsilon, "epsilon")

    def _apply(self, x: Any) -> Value:
        x = value_of(x)
        wide, axes = _widened(x), to_axes(self.axis, x.ndim)
        norm = sqrt(arithmetic.maximum(reduce_sum(wide * wide, axes=axes), self.epsilon))
        return cast(wide / spread(norm, axes, x.shape), x.dtype)


class LRN(Primitive):
    """x / (bias + alpha·Σx²)^beta, where the sum is over the channels within `depth_radius` of each."""

    def __init__(
        self,
        depth_radius: int = 5,
        bias: float = 1.0,
        alpha: float = 1.0,
        beta: float = 0.5,
        norm_region: str = "ACROSS_CHANNELS",
    ) -> None:
        to_choice(norm_region, "norm_region", "ACROSS_CHANNELS")
        self.depth_radius = to_int(depth_radius, "depth_radius", minimum=0)
        self.bias = to_float(bias, "bias")
        self.alpha, self.beta = to_float(alpha, "alpha"), to_float(beta, "beta")

    def _apply(self, x: Any) -> Value:
        x = channels_first(x, "NCHW")
        wide, radius = _widened(x), self.depth_radius
        squares = pad_last(shaping.swap_axes(wide * wide, 1, 3), ((radius, radius),), 0)
        sums = reduce_sum(windows(squares, window=(2 * radius + 1,), strides=(1,)), axes=(4,))
        scale = arithmetic.power(shaping.swap_axes(sums, 1, 3) * self.alpha + self.bias, -self.beta)
        return cast(wide * scale, x.dtype)
