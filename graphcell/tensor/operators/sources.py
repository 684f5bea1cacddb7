"""Operators that make a tensor out of shapes and numbers."""

from __future__ import annotations

import math
from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.primitives.elementwise import cast
from graphcell.ir.primitives.sources import full_like, iota
from graphcell.ir.types import TensorType
from graphcell.ir.values import Value
from graphcell.tensor.arguments import kind_of, to_dtype, to_float, to_int, to_shape
from graphcell.tensor.operands import common_dtype, fitted, value_of
from graphcell.tensor.operators.elementwise import applying
from graphcell.tensor.positions import one_hot
from graphcell.tensor.primitive import Primitive
from graphcell.tensor.promotion import inexact

__all__ = [
    "Eye", "Fill", "FillV2", "LinSpace", "Ones", "OnesLike", "Range", "ScalarToArray", "ScalarToTensor",
    "TupleToArray", "Zeros", "ZerosLike",
]  # fmt: skip


def _fill(dtype: Any, shape: Any, value: Any) -> Value:
    return fitted(value, TensorType(to_dtype(dtype), to_shape(shape)))


def _eye(n: Any, m: Any, dtype: Any) -> Value:
    rows = iota(type=TensorType(dtypes.int64, (to_int(n, "n", minimum=0),)), axis=0)
    return cast(one_hot(rows, to_int(m, "m", minimum=0), axis=1), to_dtype(dtype))


def _in_32_bits(numbers: Any, ndim: int, expected: str) -> Value:
    value = value_of(numbers)
    if value.ndim != ndim:
        raise TypeError(f"needs {expected}, not {kind_of(numbers)}")
    return cast(value, dtypes.int32 if value.dtype.is_integer else value.dtype)


def counting(start: Any, limit: Any, step: Any) -> Value:
    """NumPy's arange, in float64 if any bound is a float."""
    is_inexact = common_dtype(start, limit, step).is_inexact
    start, limit, step = ((to_float if is_inexact else to_int)(x, "a bound") for x in (start, limit, step))
    if not step:
        raise ValueError("the step cannot be 0")
    count = math.ceil((limit - start) / step) if is_inexact else len(range(start, limit, step))
    steps = iota(type=TensorType(dtypes.int64, (max(count, 0),)), axis=0)
    return (cast(steps, dtypes.float64) if is_inexact else steps) * step + start


def _lin_space(start: Any, stop: Any, num: Any) -> Value:
    dtype, count = inexact(common_dtype(start, stop)), to_int(num, "num", minimum=0)
    if value_of(start).ndim or value_of(stop).ndim:
        raise ValueError("needs two scalars")
    share = cast(counting(0, count, 1), dtypes.float64) / max(count - 1, 1)
    return cast(fitted(start, share.type) * (1 - share) + fitted(stop, share.type) * share, dtype)


class Range(Primitive):
    """(start, limit, delta): NumPy's arange, with at most `maxlen` elements. Tensor bounds need fallback."""

    def __init__(self, maxlen: int = 1000000) -> None:
        self.maxlen = to_int(maxlen, "maxlen", minimum=1)

    def _apply(self, start: Any, limit: Any, delta: Any) -> Value:
        steps = counting(start, limit, delta)
        if steps.shape[0] > self.maxlen:
            raise ValueError(f"{steps.shape[0]} elements are more than maxlen={self.maxlen}")
        return cast(steps, common_dtype(start, limit, delta))


LinSpace = applying("LinSpace", _lin_space, "(start, stop, num): evenly spaced numbers, both ends included.")
Fill = applying("Fill", _fill, "(dtype, shape, value): a tensor with that value everywhere.")
FillV2 = applying(
    "FillV2",
    lambda shape, value: _fill(value_of(value).dtype, shape, value),
    "(shape, value): `Fill` in its dtype.",
)
Zeros = applying("Zeros", lambda shape, dtype: _fill(dtype, shape, 0), "(shape, dtype): zeros.")
Ones = applying("Ones", lambda shape, dtype: _fill(dtype, shape, 1), "(shape, dtype): ones.")
ZerosLike = applying("ZerosLike", lambda x: full_like(value_of(x), 0), "Zeros with x's dtype and shape.")
OnesLike = applying("OnesLike", lambda x: full_like(value_of(x), 1), "Ones with x's dtype and shape.")
Eye = applying("Eye", _eye, "(n, m, dtype): ones on the diagonal, and zeros elsewhere.")
ScalarToArray = applying(
    "ScalarToArray",
    lambda number: _in_32_bits(number, 0, "a number"),
    "A number as an int32 or float32 tensor.",
)
TupleToArray = applying(
    "TupleToArray",
    lambda numbers: _in_32_bits(numbers, 1, "a tuple of numbers"),
    "Numbers as an int32 or float32 tensor.",
)
ScalarToTensor = applying(
    "ScalarToTensor",
    lambda number, dtype=dtypes.float32: _fill(dtype, (), number),
    "(number, dtype): a number as a tensor.",
)
