"""Triangles, diagonals and Einstein summation."""

from __future__ import annotations

from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.primitives.elementwise import eq, masked
from graphcell.ir.primitives.indexing import gather
from graphcell.ir.primitives.sources import iota
from graphcell.ir.primitives.views import reshaped, spread
from graphcell.ir.values import Value
from graphcell.tensor import shaping
from graphcell.tensor.arguments import to_axis, to_int
from graphcell.tensor.einsum import einsum
from graphcell.tensor.operands import value_of
from graphcell.tensor.operators.elementwise import applying
from graphcell.tensor.primitive import Primitive

__all__ = ["Diag", "DiagPart", "Einsum", "Tril", "Triu"]


def _above_diagonal(x: Value) -> Value:
    """For each element, its column minus its row."""
    if x.ndim < 2:
        raise ValueError("needs at least two dimensions")
    grid = x.type.with_dtype(dtypes.int64)
    return iota(type=grid, axis=x.ndim - 1) - iota(type=grid, axis=x.ndim - 2)


class _Triangle(Primitive):
    def __init__(self, diagonal: int = 0) -> None:
        self.diagonal = to_int(diagonal, "diagonal")


class Tril(_Triangle):
    """Zeroes what is above a diagonal of the last two axes. Diagonal 1 is above the main one."""

    def _apply(self, x: Any) -> Value:
        x = value_of(x)
        return masked(_above_diagonal(x) <= self.diagonal, x)


class Triu(_Triangle):
    """Zeroes what is below a diagonal of the last two axes. Diagonal 1 is above the main one."""

    def _apply(self, x: Any) -> Value:
        x = value_of(x)
        return masked(_above_diagonal(x) >= self.diagonal, x)


def diagonal_of(x: Value, offset: Any, first: Any, second: Any) -> Value:
    """NumPy's diagonal: it becomes the last axis."""
    offset, axes = to_int(offset, "offset"), [to_axis(first, x.ndim), to_axis(second, x.ndim)]
    x = shaping.transpose(x, [axis for axis in range(x.ndim) if axis not in axes] + axes)
    top, left = max(-offset, 0), max(offset, 0)
    length = max(min(x.shape[-2] - top, x.shape[-1] - left), 0)
    steps = iota(type=x.type.with_dtype(dtypes.int64).with_shape((length,)), axis=0)
    return gather(x, steps + top, steps + left, axis=x.ndim - 2)


def _diag(x: Any) -> Value:
    x = value_of(x)
    square = spread(reshaped(x, (x.type.size,)), (0,), (x.type.size,) * 2)
    offsets = _above_diagonal(square)
    return reshaped(masked(eq(offsets, offsets * 0), square), x.shape * 2)


def _diag_part(x: Any) -> Value:
    x = value_of(x)
    half = x.shape[: x.ndim // 2]
    if not half or x.shape != half * 2:
        raise ValueError("needs a shape whose two halves are the same")
    size = x.type.with_shape(half).size
    return reshaped(diagonal_of(reshaped(x, (size, size)), 0, 0, 1), half)


Diag = applying(
    "Diag", _diag, "A tensor of x's shape twice over, with x on its diagonal and zeros elsewhere."
)
DiagPart = applying("DiagPart", _diag_part, "The diagonal of a tensor such as `Diag` gives.")


class Einsum(Primitive):
    """NumPy's einsum of a tuple of tensors."""

    _casts = "floats"

    def __init__(self, equation: str) -> None:
        self.equation = equation

    def _apply(self, operands: Any) -> Value:
        return einsum(self.equation, shaping.values_of(operands))
