"""Operators that make a tensor out of shapes and numbers."""

from __future__ import annotations

from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.primitives.elementwise import cast
from graphcell.ir.primitives.sources import full_like, iota
from graphcell.ir.types import TensorType
from graphcell.ir.values import Value
from graphcell.tensor.arguments import kind_of, to_dtype, to_int, to_shape
from graphcell.tensor.operands import fitted, value_of
from graphcell.tensor.operators.elementwise import applying
from graphcell.tensor.positions import one_hot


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


Fill = applying("Fill", _fill)
Zeros = applying("Zeros", lambda shape, dtype: _fill(dtype, shape, 0))
Ones = applying("Ones", lambda shape, dtype: _fill(dtype, shape, 1))
ZerosLike = applying("ZerosLike", lambda x: full_like(value_of(x), 0))
OnesLike = applying("OnesLike", lambda x: full_like(value_of(x), 1))
Eye = applying("Eye", _eye)
ScalarToArray = applying("ScalarToArray", lambda number: _in_32_bits(number, 0, "a number"))
TupleToArray = applying("TupleToArray", lambda numbers: _in_32_bits(numbers, 1, "a tuple of numbers"))
ScalarToTensor = applying("ScalarToTensor", lambda number, dtype=dtypes.float32: _fill(dtype, (), number))
