"""How each dtype is held in registers and in memory, and the conversions between dtypes.

A 16-bit float is held as the float32 of the same value. Where the target has no instruction for a conversion
it is written out, because LLVM would call a library function that the process may not have.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphcell.backend.llvm.complex_numbers import Complex
from graphcell.backend.llvm.functions import Function
from graphcell.backend.llvm.types import BOOL, F16, F32, F64, I64, U8, U16, U32, U64, Type
from graphcell.backend.llvm.values import Value, larger, where
from graphcell.ir import dtypes
from graphcell.ir.dtypes import DType

Number = Value | Complex


def register_type(dtype: DType) -> Type:
    """Of the number, or of each part of a complex one."""
    if dtype.kind in ("bool", "stack"):
        return BOOL if dtype.kind == "bool" else I64
    real = dtypes.accumulator(dtypes.real_part(dtype))
    return Type(real.kind, 8 * real.itemsize)


def memory_type(dtype: DType) -> Type:
    return U8 if dtype.kind == "bool" else U16 if _is_half(dtype) else register_type(dtype)


def _is_half(dtype: DType) -> bool:
    return dtypes.accumulator(dtype) is not dtype


def parts(x: Number) -> list[Value]:
    return [x.real, x.imag] if isinstance(x, Complex) else [x]


def from_parts(values: list[Value]) -> Number:
    return Complex(*values) if len(values) == 2 else values[0]


def each_part(function: Callable[..., Value], *numbers: Number) -> Number:
    return from_parts([function(*values) for values in zip(*map(parts, numbers))])


def constant(function: Function, dtype: DType, number: Any) -> Number:
    values = [number.real, number.imag] if dtype.kind == "complex" else [number]
    return from_parts([function.constant(register_type(dtype), value) for value in values])


def decode(bits: Value, dtype: DType) -> Value:
    """From the form in memory to the form in registers."""
    if dtype is dtypes.bfloat16:
        return (bits.to(U32) << 16).reinterpret(F32)
    if dtype is not dtypes.float16:
        return bits != 0 if dtype.kind == "bool" else bits
    if bits.function.converts_halves:
        return bits.reinterpret(F16).to(F32)
    size, sign = bits.to(U32) & 0x7FFF, (bits.to(U32) & 0x8000) << 16
    normal = (size << 13) + where(size >= 0x7C00, size.like((255 - 31) << 23), (127 - 15) << 23)
    subnormal = (size | 0x3F000000).reinterpret(F32) - 0.5  # the last bit of 0.5 is worth 2**-24
    return (where(size < 0x400, subnormal.reinterpret(U32), normal) | sign).reinterpret(F32)


def encode(x: Value, dtype: DType) -> Value:
    """The reverse of `decode`. It rounds to the nearest 16-bit float, and to even on a tie."""
    if not _is_half(dtype):
        return x.to(U8) if dtype.kind == "bool" else x
    bits = x.reinterpret(U32)
    if dtype is dtypes.bfloat16:
        return where(x != x, 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).to(U16)
    if x.function.converts_halves:
        return x.to(F16).reinterpret(U16)
    size = bits & 0x7FFFFFFF
    normal = (size - ((127 - 15) << 23) + 0xFFF + (size >> 13 & 1)) >> 13
    subnormal = (abs(x) + 0.5).reinterpret(U32) - 0x3F000000
    finite = where(abs(x) >= 65536, 0x7C00, where(abs(x) < 2.0**-14, subnormal, normal))
    return (where(x != x, 0x7E00, finite) | bits >> 16 & 0x8000).to(U16)


def rounded(x: Number, dtype: DType) -> Number:
    """A result computed in `register_type(dtype)`, as the dtype can hold it."""
    return decode(encode(x, dtype), dtype) if isinstance(x, Value) and _is_half(dtype) else x


def cast(x: Number, dtype: DType) -> Number:
    """`elementwise.convert_array`, except that a 16-bit float is still to be `rounded`."""
    target = register_type(dtype)
    if dtype.kind == "bool":
        return ~x.is_zero() if isinstance(x, Complex) else x != 0
    real, *imag = parts(x)
    if dtype.kind == "complex":
        return Complex(real.to(target), imag[0].to(target) if imag else real.function.constant(target, 0))
    if real.type.kind == "float" and dtype.is_integer:
        return _saturated(real, dtype is dtypes.uint64).to(target)
    if real.type.scalar == F64 and _is_half(dtype):
        return _rounded_to_odd(real)
    return real.to(target)


def _saturated(x: Value, unsigned: bool) -> Value:
    too_big = x >= 2.0**63
    whole = where(too_big | (x != x), 0, larger(x, -(2.0**63))).to(I64)
    if not unsigned:
        return where(too_big, 2**63 - 1, whole)
    upper = where(too_big & (x < 2.0**64), x, 0).to(U64)
    return where(x >= 2.0**64, 2**64 - 1, where(too_big, upper, whole.unsigned()))


def _rounded_to_odd(x: Value) -> Value:
    """A float32 that remembers in its last bit whether it is inexact, so that rounding again is right."""
    near = x.to(F32)
    back, bits = near.to(F64), near.reinterpret(U32)
    truncated = where(abs(back) > abs(x), bits - 1, bits)
    return where(back == x, bits, truncated | 1).reinterpret(F32)
