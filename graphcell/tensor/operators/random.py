"""Random operators. One with a seed of its own has its own stream; the others follow `set_seed`."""

from __future__ import annotations

from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.primitives.elementwise import cast, masked
from graphcell.ir.types import Shape
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic
from graphcell.tensor.arguments import to_fraction, to_int, to_shape
from graphcell.tensor.operands import value_of
from graphcell.tensor.primitive import Primitive
from graphcell.tensor.random import new_stream, standard_normal, uniform


class _Random(Primitive):
    def __init__(self, seed: int = 0, seed2: int = 0) -> None:
        self.seed, self.seed2 = to_int(seed, "a seed", minimum=0), to_int(seed2, "a seed", minimum=0)
        self._stream = new_stream(self.seed + (self.seed2 << 32)) if self.seed or self.seed2 else None

    def _kept(self, shape: Shape, keep_prob: Any) -> Value:
        return arithmetic.less(uniform(shape, self._stream), keep_prob)


class UniformReal(_Random):
    """float32, uniform on [0, 1)."""

    def _apply(self, shape: Any) -> Value:
        return uniform(to_shape(shape), self._stream)


class StandardNormal(_Random):
    def _apply(self, shape: Any) -> Value:
        return standard_normal(to_shape(shape), self._stream)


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


class DropoutGenMask(_Random):
    """A mask for DropoutDoMask: one uint8 for each element."""

    def __init__(self, Seed0: int = 0, Seed1: int = 0) -> None:
        super().__init__(Seed0, Seed1)

    def _apply(self, shape: Any, keep_prob: Any) -> Value:
        return cast(self._kept(to_shape(shape), keep_prob), dtypes.uint8)


class DropoutDoMask(Primitive):
    def _apply(self, x: Any, mask: Any, keep_prob: Any) -> Value:
        x, kept = value_of(x), value_of(mask, dtypes.bool_)
        if kept.shape != x.shape:
            raise ValueError("needs the mask that DropoutGenMask made for the input's shape")
        return _dropped(x, kept, keep_prob)
