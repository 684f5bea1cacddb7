"""The dtypes, usually imported as mstype."""

from graphcell.ir.dtypes import (
    bfloat16,
    bool_,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)  # fmt: skip
from graphcell.tensor.arguments import dtype_to_nptype
from graphcell.tensor.arguments import to_dtype as pytype_to_dtype

bool, half, single, double = bool_, float16, float32, float64
# Families, for `in` and for `ops.IsSubClass`.
int_type, uint_type = (int8, int16, int32, int64), (uint8, uint16, uint32, uint64)
float_type = (bfloat16, float16, float32, float64)
number_type = (*int_type, *uint_type, *float_type, complex64, complex128)

# Not `bool`, which a star import would put in the place of Python's.
__all__ = [
    "bfloat16", "bool_", "complex128", "complex64", "double", "dtype_to_nptype", "float16", "float32",
    "float64", "float_type", "half", "int16", "int32", "int64", "int8", "int_type", "number_type",
    "pytype_to_dtype", "single", "uint16", "uint32", "uint64", "uint8", "uint_type",
]  # fmt: skip
