"""Turns what users pass as data into IR values of one dtype and shape.

An operand is a tensor, a value, a number, a `Scalar`, a NumPy array, or nested sequences of these.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.dtypes import DType
from graphcell.ir.places import CPU, Place
from graphcell.ir.primitive import Eager, state
from graphcell.ir.primitives.elementwise import cast, convert_array, copy
from graphcell.ir.primitives.sources import filled, literal
from graphcell.ir.primitives.views import broadcast_to, concat, reshaped
from graphcell.ir.types import Shape, TensorType
from graphcell.ir.values import Array, LazyArray, NDArray, Value, aligned_copy
from graphcell.tensor.arguments import DEFAULT_DTYPES, kind_of
from graphcell.tensor.box import Box, Scalar
from graphcell.tensor.promotion import result_dtype

NUMBERS = (bool, int, float, complex)
OPERANDS = (Box, Value, Scalar, *NUMBERS, np.ndarray, np.number, np.bool_, list, tuple, range)


def value_of(data: Any, dtype: DType | None = None, place: Place = CPU) -> Value:
    """`data` in `dtype`, or else in its natural dtype. Data that is not yet a tensor goes to `place`."""
    if isinstance(data, Box):
        data = data._value
    if isinstance(data, Value):
        return cast(data, dtype or data.dtype)
    if isinstance(data, Scalar):
        return cast(data.value, dtype or DEFAULT_DTYPES[data.python_type])
    if isinstance(data, list | tuple) and holds_tensors(data):
        return _assembled(data, dtype or _narrowed(common_dtype(*_leaves(data))))
    array = _new_array(data, dtype)
    if state.interpreter.symbolic:
        return literal(array, place)
    return Array(array, TensorType(dtypes.from_numpy(array.dtype), array.shape, place))


def duplicate(value: Value) -> Value:
    """`value` for a second tensor to hold. Contents that were not made yet stay unmade."""
    if isinstance(value, LazyArray) and value.make is not None and isinstance(state.interpreter, Eager):
        return LazyArray(value.make, value.type)
    return copy(value) if value.boxed else value


def weak(operand: Any) -> Any:
    """A Python number or a `Scalar`, which adapts to the other operands, or else a value."""
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, np.number | np.bool_):
        return operand.item()
    return operand if isinstance(operand, (Scalar, *NUMBERS)) else value_of(operand)


def common_dtype(*operands: Any) -> DType:
    return result_dtype(*map(_dtype_or_type, operands))


def unify(*operands: Any, dtype: DType | None = None) -> list[Value]:
    """The operands, promoted to one dtype and broadcast to one shape."""
    operands = tuple(map(weak, operands))
    tensors = [operand for operand in operands if isinstance(operand, Value)]
    shape = common_shape([tensor.shape for tensor in tensors])
    type = TensorType(dtype or common_dtype(*operands), shape, tensors[0].type.place if tensors else CPU)
    return [fitted(operand, type) for operand in operands]


def common_shape(shapes: Sequence[Shape]) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    ndim = max(map(len, shapes), default=0)
    result = []
    for sizes in zip(*[(1,) * (ndim - len(shape)) + shape for shape in shapes]):
        stretched = set(sizes) - {1}
        if len(stretched) > 1:
            raise ValueError(f"cannot broadcast the shapes {' and '.join(map(str, shapes))} together")
        result.append(stretched.pop() if stretched else 1)
    return tuple(result)


def fitted(operand: Any, type: TensorType) -> Value:
    """`operand`, cast and broadcast to `type`."""
    if isinstance(operand, Value) and operand.type is type:
        return operand
    if isinstance(operand, NUMBERS):
        return filled(type, _new_array(operand, type.dtype))
    return stretched(value_of(operand, type.dtype, type.place), type.shape)


def stretched(x: Value, shape: Shape) -> Value:
    if x.ndim > len(shape) or any(old not in (1, new) for old, new in zip(x.shape[::-1], shape[::-1])):
        raise ValueError(f"cannot broadcast the shape {x.shape} to {shape}")
    return broadcast_to(x, shape)


def storable(operand: Any, target: TensorType) -> Value:
    """`operand` as the new contents of a tensor, whose dtype and shape cannot change."""
    operand = weak(operand)
    needed = result_dtype(target.dtype, _dtype_or_type(operand))
    if needed is not target.dtype:
        raise TypeError(f"cannot store {needed.name} in a {target.dtype.name} tensor; cast the value first")
    if not isinstance(operand, Value):
        return fitted(operand, target)
    if operand.shape != target.shape and operand.type.size != 1:
        raise ValueError(f"cannot store the shape {operand.shape} in a tensor of shape {target.shape}")
    return fitted(operand if operand.shape == target.shape else reshaped(operand, ()), target)


def holds_tensors(data: Sequence[Any]) -> bool:
    kinds = set(map(type, data))
    if any(issubclass(kind, Box | Scalar) for kind in kinds):
        return True
    nested = any(issubclass(kind, list | tuple) for kind in kinds)
    return nested and any(holds_tensors(item) for item in data if isinstance(item, list | tuple))


def _dtype_or_type(operand: Any) -> DType | type:
    operand = weak(operand)
    if isinstance(operand, Value):
        return operand.dtype
    if isinstance(operand, Scalar):
        return operand.python_type
    return next(kind for kind in NUMBERS if isinstance(operand, kind))


def _leaves(data: Any) -> Iterator[Any]:
    if isinstance(data, list | tuple):
        for item in data:
            yield from _leaves(item)
    else:
        yield data


def _assembled(items: Sequence[Any], dtype: DType) -> Value:
    rows = [value_of(item, dtype) for item in items]
    if len({row.shape for row in rows}) > 1:
        raise ValueError(f"the items must have one shape, not {', '.join(str(row.shape) for row in rows)}")
    return concat(*[reshaped(row, (1, *row.shape)) for row in rows], axis=0)


def _narrowed(dtype: DType) -> DType:
    """Python's numbers and sequences give single precision, whatever the sequence holds."""
    return {dtypes.float64: dtypes.float32, dtypes.complex128: dtypes.complex64}.get(dtype, dtype)


def _new_array(data: Any, dtype: DType | None) -> NDArray:
    """A fresh array, made with one copy of an array's contents."""
    is_numpy = hasattr(data, "__array__")
    if "numpy.ma" in sys.modules and isinstance(data, np.ma.MaskedArray):  # it is slow to import
        raise TypeError("a tensor has no mask, so fill the masked array first")
    try:
        array = np.asarray(data)
    except ValueError as error:
        if "inhomogeneous" not in str(error):
            raise
        raise ValueError("the data is ragged: sequences at one depth must all have one length") from None
    if array.dtype.kind in "OSU" and not is_numpy:
        for item in np.array(data, object).flat:
            if not isinstance(item, int | float):
                raise TypeError(f"expected a tensor, an array or numbers, not {kind_of(item)}")
        if dtype is None or dtype.is_integer:
            raise OverflowError("an integer does not fit in 64 bits")
        array = array.astype(np.float64)
    natural = dtypes.from_numpy(array.dtype)
    if dtype is None:
        dtype = natural if is_numpy else _narrowed(natural)
    with np.errstate(all="ignore"):
        if dtype is natural or (dtype.is_inexact and natural.kind != "complex"):
            return aligned_copy(array, dtype.numpy)
        return np.asarray(convert_array(array, dtype), order="C")
