"""DLPack in both directions. NumPy does the exchange; this module adds bfloat16, which NumPy lacks."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.primitive import state
from graphcell.ir.values import NDArray, NotConcreteError
from graphcell.tensor.arguments import kind_of
from graphcell.tensor.tensor import Tensor

__all__ = ["from_dlpack"]

HOST_DEVICE = (1, 0)  # kDLCPU
_HOST_KINDS = (1, 3, 11, 13)  # the CPU's memory, plain, pinned by CUDA or ROCm, or managed
_UINT, _BFLOAT = 1, 4


class _Description(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Description),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _description(capsule: Any) -> _Description:
    name = _name_of(capsule)
    if name == b"dltensor":
        return _Description.from_address(_address_of(capsule, name))
    if name == b"dltensor_versioned":
        return _Versioned.from_address(_address_of(capsule, name)).tensor
    raise BufferError(f"expected an unused DLPack capsule, not one that is named {name!r}")


def capsule_of(array: NDArray, **options: Any) -> Any:
    """`array.__dlpack__(**options)`"""
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _description(capsule).code = _BFLOAT
    return capsule


class _Producer:
    """Shows NumPy another library's bfloat16 as uint16."""

    def __init__(self, source: Any) -> None:
        self.source, self.is_bfloat16 = source, False

    def __dlpack_device__(self) -> tuple[int, int]:
        return HOST_DEVICE

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        description = _description(capsule)
        self.is_bfloat16 = (description.code, description.bits) == (_BFLOAT, 16)
        if self.is_bfloat16:
            description.code = _UINT
        return capsule


def from_dlpack(x: Any, *, copy: bool | None = None) -> Tensor:
    """A tensor from an array of any library that speaks DLPack, such as NumPy, PyTorch or JAX.

    It shares the array's memory if that is contiguous, aligned and writable, and is a copy otherwise.
    `copy=True` always copies, and `copy=False` raises BufferError where it would have to.
    """
    if state.interpreter.symbolic:
        raise NotConcreteError("from_dlpack shares memory with Python")
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"from_dlpack needs an array that has `__dlpack__`, not {kind_of(x)}")
    if x.__dlpack_device__()[0] not in _HOST_KINDS:
        raise BufferError("from_dlpack needs an array in the CPU's memory. Move it there first.")
    if isinstance(x, Tensor):
        array = x._as_array(copy or None)
        is_copy = not x._shares_memory()
    elif isinstance(x, np.ndarray):
        array, is_copy = x, False
    else:
        producer = _Producer(x)
        array, is_copy = np.from_dlpack(producer), False
        array = array.view(dtypes.bfloat16.numpy) if producer.is_bfloat16 else array
    if copy is False and (is_copy or not (array.flags.carray and array.dtype.isnative)):
        raise BufferError("from_dlpack can only share memory that is contiguous, aligned and writable.")
    return Tensor(array) if copy else Tensor.from_numpy(array)
