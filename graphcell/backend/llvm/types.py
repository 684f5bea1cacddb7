"""Machine types. Unlike LLVM's, an integer type knows whether it is signed."""

from __future__ import annotations

import functools
import struct
from typing import Any, NamedTuple

import numpy as np


class Type(NamedTuple):
    kind: str  # "bool", "int", "uint", "float" or "pointer"
    bits: int  # of a pointer: its address space
    lanes: int = 1

    def times(self, lanes: int) -> Type:
        return self if lanes == self.lanes else Type(self.kind, self.bits, lanes)

    @property
    def scalar(self) -> Type:
        return self.times(1)

    @property
    def suffix(self) -> str:
        """How an intrinsic's name spells this type."""
        letter = {"float": "f", "pointer": "p"}.get(self.kind, "i")
        return f"{f'v{self.lanes}' * (self.lanes > 1)}{letter}{self.bits}"

    def __str__(self) -> str:
        return _spelled(self)

    def literal(self, number: Any) -> str:
        if self.lanes > 1:
            return f"splat ({self.scalar} {self.scalar.literal(number)})"
        if self.kind == "float":
            with np.errstate(over="ignore"):
                rounded = float(np.float32(number) if self.bits == 32 else number)
            return f"0x{struct.pack('>d', rounded).hex()}"
        if self.kind == "bool":
            return "true" if number else "false"
        half = 1 << (self.bits - 1)
        return str((int(number) + half) % (2 * half) - half)


@functools.cache
def _spelled(type: Type) -> str:
    if type.lanes > 1:
        return f"<{type.lanes} x {type.scalar}>"
    if type.kind == "pointer":
        return f"ptr addrspace({type.bits})" if type.bits else "ptr"
    return {16: "half", 32: "float", 64: "double"}[type.bits] if type.kind == "float" else f"i{type.bits}"


BOOL = Type("bool", 1)
I32, I64 = Type("int", 32), Type("int", 64)
U8, U16, U32, U64 = (Type("uint", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Type("float", bits) for bits in (16, 32, 64))
POINTER = Type("pointer", 0)
