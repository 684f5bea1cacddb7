"""Random operators. One with a seed of its own has its own stream; the others follow `set_seed`."""

from __future__ import annotations

import math
from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.primitives.composites import softmax
from graphcell.ir.primitives.effects import check
from graphcell.ir.primitives.elementwise import cast, log, masked, stop_gradient
from graphcell.ir.primitives.views import slice_axis, spread
from graphcell.ir.types import Shape
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic, reducing, shaping
from graphcell.tensor.arguments import to_dtype, to_flag, to_fraction, to_int, to_shape
from graphcell.tensor.box import Box
from graphcell.tensor.operands import common_dtype, unify, value_of
from graphcell.tensor.operators.elementwise import WithoutAttributes
from graphcell.tensor.operators.reductions import TopK
from graphcell.tensor.positions import integers
from graphcell.tensor.primitive import Primitive
from graphcell.tensor.random import integers_between, new_stream, standard_normal, uniform
from graphcell.tensor.tensor import Tensor

__all__ = [
    "Dropout", "Dropout2D", "DropoutDoMask", "DropoutGenMask", "Multinomial", "RandomCategorical",
    "StandardNormal", "UniformInt", "UniformReal",
]  # fmt: skip


class _Random(Primitive):
    def __init__(self, seed: int = 0, seed2: int = 0) -> None:
        self.seed, self.seed2 = to_int(seed, "a seed", minimum=0), to_int(seed2, "a seed", minimum=0)
        self._stream = new_stream(self.seed + (self.seed2 << 32)) if self.seed or self.seed2 else None

    def _kept(self, shape: Shape, keep_prob: Any) -> Value:
        return arithmetic.less(uniform(shape, self._stream), keep_prob)


class UniformReal(_Random):
    """(shape): float32, uniform on [0, 1)."""

    def _apply(self, shape: Any) -> Value:
        return uniform(to_shape(shape), self._stream)


class StandardNormal(_Random):
    """(shape): float32, normal with mean 0 and variance 1."""

    def _apply(self, shape: Any) -> Value:
        return standard_normal(to_shape(shape), self._stream)


class UniformInt(_Random):
    """(shape, minval, maxval): integers from minval up to, but without, maxval. int32 for Python bounds."""

    def _apply(self, shape: Any, minval: Any, maxval: Any) -> Value:
        has_tensor = isinstance(minval, Box) or isinstance(maxval, Box)
        dtype = common_dtype(minval, maxval) if has_tensor else dtypes.int32
        if not has_tensor and any(isinstance(x, int) and abs(x) >= 2**31 for x in (minval, maxval)):
            raise OverflowError("a bound does not fit in int32; pass it as an int64 tensor")
        low, high = unify(value_of(integers(minval), dtype), value_of(integers(maxval), dtype))
        check(low < high, error=ValueError, message="minval must be below maxval")
        return cast(integers_between(to_shape(shape), low, high, self._stream), dtype)


class RandomCategorical(Primitive):
    """(logits, num_sample, seed): for each row, class numbers drawn from its softmax.

    With a seed other than 0, every call gives the same ones.
    """

    def __init__(self, dtype: Any = dtypes.int64) -> None:
        self.dtype = to_dtype(dtype)

    def _apply(self, logits: Any, num_sample: Any, seed: Any = 0) -> Value:
        stream = new_stream(seed) if to_int(seed, "seed", minimum=0) else None
        return cast(_categorical(value_of(logits), num_sample, stream), self.dtype)


def _with_gumbel_noise(logits: Value, stream: Tensor | None) -> Value:
    """The largest of these falls on each class with the probability that the softmax gives it."""
    wide = value_of(logits, dtypes.float32)
    return wide - log(-log(arithmetic.maximum(uniform(wide.shape, stream), 2.0**-25)))


def _categorical(logits: Value, count: Any, stream: Tensor | None) -> Value:
    """By inverting the distribution function, so that there is one draw for each sample."""
    if logits.ndim not in (1, 2) or not logits.shape[-1]:
        raise ValueError("needs one row of classes, or a matrix of such rows")
    last = logits.ndim - 1
    totals = reducing.running_sum(softmax(value_of(logits, dtypes.float64), axes=(last,)), last)
    draws = uniform((*logits.shape[:-1], to_int(count, "the number of samples", minimum=1), 1), stream)
    totals = shaping.expand_dims(totals, last)
    levels = arithmetic.multiply(draws, slice_axis(totals, last + 1, totals.shape[-1] - 1, totals.shape[-1]))
    return reducing.total(arithmetic.less_equal(totals, levels), -1)


class Multinomial(_Random):
    """(weights, num_samples): for each row, class numbers drawn in proportion to its weights."""

    def __init__(self, seed: int = 0, seed2: int = 0, dtype: Any = dtypes.int32, replacement: bool = True):
        super().__init__(seed, seed2)
        self.dtype, self.replacement = to_dtype(dtype), to_flag(replacement, "replacement")

    def _apply(self, weights: Any, num_samples: Any) -> Value:
        weights = stop_gradient(value_of(weights, dtypes.float64))
        count = to_int(num_samples, "num_samples", minimum=1)
        is_valid = (weights >= 0) & (weights < math.inf)
        check(is_valid, error=ValueError, message="a weight is negative or not finite")
        possible = reducing.total(weights > 0, -1) >= (1 if self.replacement else count)
        check(possible, error=ValueError, message="too few weights are above 0")
        if self.replacement or count == 1:
            return cast(_categorical(log(weights), count, self._stream), self.dtype)
        return value_of(TopK()(_with_gumbel_noise(log(weights), self._stream), count)[1], self.dtype)


def _dropped(x: Value, kept: Value, keep_prob: Any) -> Value:
    if not x.dtype.is_inexact:
        raise TypeError("needs an input of floats")
    scale = 1 / keep_prob if isinstance(keep_prob, float) else 1 / value_of(keep_prob, x.dtype)
    return masked(kept, arithmetic.multiply(x, scale))


class Dropout(_Random):
    """Gives (y, mask), whether training or not. The mask has x's dtype and is 1 where x was kept."""

    def __init__(self, keep_prob: float = 0.5, Seed0: int = 0, Seed1: int = 0) -> None:
        super().__init__(Seed0, Seed1)
        self.keep_prob = to_fraction(keep_prob, "keep_prob")
        if not self.keep_prob:
            raise ValueError("keep_prob must be above 0")

    def _apply(self, x: Any) -> tuple[Value, Value]:
        x = value_of(x)
        kept = self._kept(x.shape, self.keep_prob)
        return _dropped(x, kept, self.keep_prob), cast(kept, x.dtype)


class Dropout2D(Dropout):
    """`Dropout` of whole channels of (N, C, ...). The mask is bool."""

    def _apply(self, x: Any) -> tuple[Value, Value]:
        x = value_of(x)
        if x.ndim < 3:
            raise ValueError("needs an input of shape (N, C, ...)")
        kept = spread(self._kept(x.shape[:2], self.keep_prob), range(2, x.ndim), x.shape)
        return _dropped(x, kept, self.keep_prob), kept


class DropoutGenMask(_Random):
    """A mask for DropoutDoMask: one uint8 for each element."""

    def __init__(self, Seed0: int = 0, Seed1: int = 0) -> None:
        super().__init__(Seed0, Seed1)

    def _apply(self, shape: Any, keep_prob: Any) -> Value:
        return cast(self._kept(to_shape(shape), keep_prob), dtypes.uint8)


class DropoutDoMask(WithoutAttributes):
    """(x, mask, keep_prob): x / keep_prob where the mask is set, and 0 elsewhere."""

    def _apply(self, x: Any, mask: Any, keep_prob: Any) -> Value:
        x, kept = value_of(x), value_of(mask, dtypes.bool_)
        if kept.shape != x.shape:
            raise ValueError("needs the mask that DropoutGenMask made for the input's shape")
        return _dropped(x, kept, keep_prob)
