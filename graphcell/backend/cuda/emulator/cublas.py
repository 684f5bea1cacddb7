"""The three functions of cuBLAS that graphcell uses, on emulated memory. Matrices are column-major."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from graphcell.backend.cuda.emulator.memory import Refusal
from graphcell.ir.values import NDArray

_SUCCESS, _INVALID_VALUE, _NOT_SUPPORTED = 0, 7, 15
_TF32 = 77
# By the type of the data and that of the arithmetic.
_TYPES = {(0, 68): ctypes.c_float, (0, _TF32): ctypes.c_float, (1, 70): ctypes.c_double}


class EmulatedCublas:
    def __init__(self, view: Callable[[int, int], NDArray], queue: Callable[[int, Any], None]) -> None:
        """`view` gives the current device's bytes at an address, and `queue` adds work to a stream."""
        self._view, self._queue = view, queue
        self._streams: list[int] = []  # a handle is a position plus one

    def cublasCreate_v2(self, result: int) -> int:
        self._streams.append(0)
        ctypes.c_void_p.from_address(result).value = len(self._streams)
        return _SUCCESS

    def cublasSetStream_v2(self, handle: int, stream: int) -> int:
        self._streams[handle - 1] = stream
        return _SUCCESS

    def cublasGemmStridedBatchedEx(self, handle: int, *arguments: int) -> int:
        (flip_a, flip_b, m, n, k, alpha), beta = arguments[:6], arguments[14]
        a, b, c, (batch, compute, _) = arguments[6:10], arguments[10:14], arguments[15:19], arguments[19:]
        number = _TYPES.get((a[1], compute))
        if number is None or not a[1] == b[1] == c[1]:
            return _NOT_SUPPORTED
        scale, kept = number.from_address(alpha).value, number.from_address(beta).value
        size = ctypes.sizeof(number)

        def matrices(layout: tuple[int, ...], rows: int, columns: int, flipped: int) -> NDArray:
            address, _, leading, stride = layout
            if flipped:
                return matrices(layout, columns, rows, False).swapaxes(1, 2)
            if leading < rows:
                raise ValueError
            memory = self._view(address, ((batch - 1) * stride + (columns - 1) * leading + rows) * size)
            return np.ndarray(
                (batch, rows, columns), number, memory, 0, (stride * size, size, leading * size)
            )

        def rounded(x: NDArray) -> NDArray:
            return (x.view(np.uint32) & 0xFFFFE000).view(np.float32) if compute == _TF32 else x

        def multiply() -> None:
            with np.errstate(all="ignore"):
                result[...] = scale * (rounded(left) @ rounded(right)) + (kept * result if kept else 0)

        try:
            left, right = matrices(a, m, k, flip_a), matrices(b, k, n, flip_b)
            result = matrices(c, m, n, False)
            self._queue(self._streams[handle - 1], multiply)
        except (Refusal, ValueError):
            return _INVALID_VALUE
        return _SUCCESS
