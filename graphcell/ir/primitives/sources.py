"""Primitives with no operands: constants and counting."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.factors import Factors, aligned, split_shape
from graphcell.ir.places import CPU, Place
from graphcell.ir.primitive import Primitive
from graphcell.ir.primitives.typing_rules import INTEGER, require_alike, require_axes
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray, Value


def _full(value: Any, type: TensorType) -> NDArray:
    return np.broadcast_to(np.array(value, type.dtype.numpy), type.shape)


def _iota_type(type: TensorType, axis: int) -> TensorType:
    require_alike("iota", INTEGER, type)
    require_axes("iota", (axis,), type)
    return type


def _iota(type: TensorType, axis: int) -> NDArray:
    counts = np.arange(type.shape[axis]).astype(type.dtype.numpy)
    return np.broadcast_to(counts.reshape(-1, *[1] * (type.ndim - axis - 1)), type.shape)


def _factors(type: TensorType, **_: Any) -> Factors:
    return aligned(split_shape(type), 0)


# `value` is a Python number that the dtype holds exactly.
full = Primitive("full", lambda value, type: type, _full, factors=_factors)
# `value` is a C-contiguous array that nobody changes.
constant = Primitive("constant", lambda value, type: type, lambda value, type: value.copy(), factors=_factors)
# Each element is its own index along `axis`.
iota = Primitive("iota", _iota_type, _iota, factors=_factors)


def filled(type: TensorType, number: Any) -> Value:
    """A tensor of `type` with `number`, rounded or wrapped to the dtype, in every element."""
    if type.dtype.kind != "stack":
        with np.errstate(all="ignore"):
            number = np.array(number).astype(type.dtype.numpy).item()
    return full(value=number, type=type)


def full_like(like: Value, number: Any) -> Value:
    return filled(like.type, number)


def zeros(type: TensorType) -> Value:
    return filled(type, 0)


def literal(array: NDArray, place: Place = CPU) -> Value:
    """The present contents of `array` as a value."""
    type = TensorType(dtypes.from_numpy(array.dtype), array.shape, place)
    if array.size <= 1:
        return filled(type, array.reshape(-1)[0] if array.size else 0)
    return constant(value=np.array(array, type.dtype.numpy, order="C"), type=type)
