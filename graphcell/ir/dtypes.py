"""Element types. There is one `DType` object per type, so they compare by identity."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

Kind = Literal["bool", "int", "uint", "float", "complex", "stack"]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    name: str
    kind: Kind
    itemsize: int

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name == "bfloat16":
            import ml_dtypes  # late, because some releases take seconds to import

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(object if self.kind == "stack" else self.name)

    @property
    def largest(self) -> float:
        """The largest finite number of a float type."""
        return (2 - 2**-7) * 2.0**127 if self.name == "bfloat16" else float(np.finfo(self.numpy).max)

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_inexact(self) -> bool:
        return self.kind in ("float", "complex")

    def __repr__(self) -> str:
        return f"graphcell.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_name, (self.name,)


bool_ = DType("bool", "bool", 1)
int8 = DType("int8", "int", 1)
int16 = DType("int16", "int", 2)
int32 = DType("int32", "int", 4)
int64 = DType("int64", "int", 8)
uint8 = DType("uint8", "uint", 1)
uint16 = DType("uint16", "uint", 2)
uint32 = DType("uint32", "uint", 4)
uint64 = DType("uint64", "uint", 8)
bfloat16 = DType("bfloat16", "float", 2)
float16 = DType("float16", "float", 2)
float32 = DType("float32", "float", 4)
float64 = DType("float64", "float", 8)
complex64 = DType("complex64", "complex", 8)
complex128 = DType("complex128", "complex", 16)

ALL = (
    *(bool_, int8, int16, int32, int64, uint8, uint16, uint32, uint64),
    *(bfloat16, float16, float32, float64, complex64, complex128),
)
_BY_NAME = {dtype.name: dtype for dtype in ALL}
_BY_NUMPY = {dtype.numpy: dtype for dtype in ALL if dtype is not bfloat16}


def from_name(name: str) -> DType:
    if name not in _BY_NAME:
        raise ValueError(f"There is no dtype {name!r}. The dtypes are {', '.join(_BY_NAME)}.")
    return _BY_NAME[name]


def from_numpy(dtype: np.dtype[Any]) -> DType:
    found = _BY_NUMPY.get(dtype) or _BY_NAME.get(dtype.name)  # by name for bfloat16, or when byte-swapped
    if found is None:
        raise TypeError(f"A tensor cannot hold NumPy's {dtype}. The dtypes are {', '.join(_BY_NAME)}.")
    return found


def real_part(dtype: DType) -> DType:
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def accumulator(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in, before its result is rounded back."""
    return float32 if dtype in (float16, bfloat16) else dtype
