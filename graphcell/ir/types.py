"""The type of an IR value: dtype, shape and place."""

from __future__ import annotations

import functools
import math
import threading
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from graphcell.ir.dtypes import DType
from graphcell.ir.places import CPU, Place

Dim = int
Shape = tuple[Dim, ...]

_interned: weakref.WeakValueDictionary[Any, TensorType] = weakref.WeakValueDictionary()
_interning = threading.RLock()


class TensorType:
    """Immutable and interned: equal types are one object, so a guard is one `is`."""

    __slots__ = ("__weakref__", "dtype", "place", "shape")
    dtype: DType
    shape: Shape
    place: Place

    def __new__(cls, dtype: DType, shape: Iterable[Dim] = (), place: Place = CPU) -> TensorType:
        key = (dtype, tuple(shape), place)
        found = _interned.get(key)
        if found is not None:
            return found
        made = super().__new__(cls)
        made.dtype, made.shape, made.place = dtype, tuple(map(int, key[1])), place
        if any(dim < 0 for dim in made.shape):
            raise ValueError(f"a shape cannot have a negative size, got {made.shape}")
        if made.nbytes >= 2**63:
            raise MemoryError(f"a tensor of {made} is larger than any machine can address")
        with _interning:
            return _interned.setdefault(key, made)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        return TensorType(self.dtype, shape, self.place)

    def with_dtype(self, dtype: DType) -> TensorType:
        return self if dtype is self.dtype else TensorType(dtype, self.shape, self.place)

    def __repr__(self) -> str:
        where = "" if self.place == CPU else f"@{self.place}"
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]{where}"

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorType, (self.dtype, self.shape, self.place)


@dataclass(frozen=True, eq=False, repr=False)
class StackDType(DType):
    """An 8-byte handle on an immutable stack of `element`s. Zero is the empty stack."""

    element: TensorType


def number_dtype(dtype: DType) -> DType:
    """That of the numbers that a value holds, also inside stacks."""
    return number_dtype(dtype.element.dtype) if isinstance(dtype, StackDType) else dtype


@functools.cache
def stack_of(element: TensorType) -> TensorType:
    return TensorType(StackDType(f"stack<{element}>", "stack", 8, element), (), element.place)
