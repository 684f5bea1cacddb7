"""Large plain matrix products through cuBLAS, where it is installed."""

from __future__ import annotations

import ctypes
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from graphcell.backend.cuda.driver import CudaError
from graphcell.backend.loops.expressions import Load
from graphcell.backend.loops.indices import Axis
from graphcell.backend.loops.kernels import Contraction
from graphcell.ir import dtypes
from graphcell.ir.dtypes import DType

if TYPE_CHECKING:
    from graphcell.backend.cuda.device import Device

# From library_types.h and cublas_api.h.
_DATA_TYPES = {dtypes.float32: 0, dtypes.float64: 1}
_COMPUTE_TYPES = {dtypes.float32: 68, dtypes.float64: 70}
_COMPUTE_TF32 = 77
_DEFAULT_ALGORITHM = -1

_INT, _LONG, _ADDRESS = ctypes.c_int, ctypes.c_longlong, ctypes.c_void_p
_MATRIX = (_ADDRESS, _INT, _INT, _LONG)  # data, type, leading dimension, stride of the batch
_SIGNATURES = {
    "cublasCreate_v2": (_ADDRESS,),
    "cublasSetStream_v2": (_ADDRESS, _ADDRESS),
    "cublasGemmStridedBatchedEx": (
        *(_ADDRESS, _INT, _INT, _INT, _INT, _INT),
        *(_ADDRESS, *_MATRIX, *_MATRIX, _ADDRESS, *_MATRIX),
        *(_INT, _INT, _INT),
    ),
}


class Matrix(NamedTuple):
    """A batch of row-major matrices in a buffer. All is counted in elements."""

    transposed: bool
    pitch: int
    batch_stride: int
    offset: int


@dataclass(frozen=True)
class Gemm:
    dtype: DType
    # The factors are widened 16-bit floats. TF32 holds those exactly, so the tensor cores lose nothing.
    is_half: bool
    extents: tuple[int, ...]  # batch, rows, columns, depth
    left: Matrix
    right: Matrix


def describe(kernel: Contraction, is_half: bool) -> Gemm | None:
    """None unless both factors are plain strided matrices."""
    batch, row, column, depth = kernel.axes
    extents = tuple(axis.extent for axis in kernel.axes)
    if kernel.product.dtype not in _DATA_TYPES or not isinstance(kernel.right, Load) or max(extents) >= 2**31:
        return None
    left, right = _matrix(kernel.left, batch, row, depth), _matrix(kernel.right, batch, depth, column)
    if left is None or right is None:
        return None
    return Gemm(kernel.product.dtype, is_half, extents, left, right)


def _matrix(load: Load, batch: Axis, rows: Axis, columns: Axis) -> Matrix | None:
    terms = load.index.terms
    between, down, across = (terms.get(axis, 0) for axis in (batch, rows, columns))
    if terms.keys() - {batch, rows, columns} or between < 0 or max(down, across) >= 2**31:
        return None
    if across == 1 and down >= columns.extent:
        return Matrix(False, down, between, load.index.offset)
    return Matrix(True, across, between, load.index.offset) if down == 1 and across >= rows.extent else None


class Cublas:
    """Use it inside `with device:`."""

    def __init__(self, library: Any, device: Device) -> None:
        self._library, self._handle = library, ctypes.c_void_p()
        self._call("cublasCreate_v2", ctypes.addressof(self._handle))
        self._call("cublasSetStream_v2", self._handle.value, int(device.stream))

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise CudaError(f"{name} failed with status {status}", status)

    def multiply(self, gemm: Gemm, left: int, right: int, result: int) -> None:
        """cuBLAS is column-major, so it is asked for the transpose: right' times left'."""
        (batch, rows, columns, depth), type, size = gemm.extents, _DATA_TYPES[gemm.dtype], gemm.dtype.itemsize
        one_and_zero = ((ctypes.c_float if size == 4 else ctypes.c_double) * 2)(1, 0)
        self._call(
            "cublasGemmStridedBatchedEx",
            *(self._handle.value, gemm.right.transposed, gemm.left.transposed, columns, rows, depth),
            ctypes.addressof(one_and_zero),
            *(right + gemm.right.offset * size, type, gemm.right.pitch, gemm.right.batch_stride),
            *(left + gemm.left.offset * size, type, gemm.left.pitch, gemm.left.batch_stride),
            ctypes.addressof(one_and_zero) + size,
            *(result, type, columns, rows * columns),
            *(batch, _COMPUTE_TF32 if gemm.is_half else _COMPUTE_TYPES[gemm.dtype], _DEFAULT_ALGORITHM),
        )


def load_library() -> Any:
    """From NVIDIA's wheel, a toolkit or the system. None if it is not installed."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
        for name, parameters in _SIGNATURES.items():
            library_function = getattr(library, name)
            library_function.argtypes, library_function.restype = parameters, _INT
    except (ImportError, RuntimeError, OSError, AttributeError):
        return None
    return library


@functools.cache
def cublas(device: Device) -> Cublas | None:
    """None if it is not installed, or was built for another driver and does not start."""
    library = device.cuda.api.cublas if device.cuda.is_emulated else load_library()
    try:
        with device:
            return None if library is None else Cublas(library, device)
    except CudaError:
        return None
