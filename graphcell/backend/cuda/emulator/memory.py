"""Emulated memory. A device's addresses mean nothing on the host, and new memory is full of NaNs."""

from __future__ import annotations

import bisect
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from graphcell.ir.values import NDArray

ALIGNMENT = 256
_POISON = 0xFF


class Result(IntEnum):
    """The driver's own codes."""

    CUDA_SUCCESS = 0
    CUDA_ERROR_INVALID_VALUE = 1
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NOT_INITIALIZED = 3
    CUDA_ERROR_INVALID_DEVICE = 101
    CUDA_ERROR_INVALID_CONTEXT = 201
    CUDA_ERROR_INVALID_HANDLE = 400
    CUDA_ERROR_NOT_FOUND = 500
    CUDA_ERROR_ILLEGAL_ADDRESS = 700
    CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES = 701


@dataclass
class Refusal(Exception):
    code: Result
    reason: str


class Memory:
    """With a `first_address` it is a device's. Without one it is pinned, and has the host's addresses."""

    def __init__(self, capacity: int, first_address: int | None = None) -> None:
        self.capacity, self.free_bytes, self._next = capacity, capacity, first_address
        self._starts: list[int] = []
        self._allocations: dict[int, NDArray] = {}

    def allocate(self, nbytes: int) -> int:
        if nbytes == 0:
            raise Refusal(Result.CUDA_ERROR_INVALID_VALUE, "an allocation cannot be empty")
        if nbytes > self.free_bytes:
            raise Refusal(Result.CUDA_ERROR_OUT_OF_MEMORY, "out of memory")
        padded = np.full(nbytes + ALIGNMENT, _POISON, np.uint8)
        contents = padded[-padded.ctypes.data % ALIGNMENT :][:nbytes]
        address = contents.ctypes.data
        if self._next is not None:  # never used again, so that a stale address is caught
            address, self._next = self._next, self._next + (nbytes // ALIGNMENT + 2) * ALIGNMENT
        bisect.insort(self._starts, address)
        self._allocations[address] = contents
        self.free_bytes -= nbytes
        return address

    def free(self, address: int) -> None:
        if address not in self._allocations:
            raise Refusal(Result.CUDA_ERROR_INVALID_VALUE, f"{address:#x} was not allocated")
        contents = self._allocations.pop(address)
        contents[...] = _POISON  # for a queued copy that still reads it
        self.free_bytes += contents.size
        self._starts.remove(address)

    def find(self, address: int, nbytes: int) -> NDArray | None:
        """These bytes, if they are inside one allocation."""
        position = bisect.bisect(self._starts, address) - 1
        if position < 0:
            return None
        contents, offset = self._allocations[self._starts[position]], address - self._starts[position]
        return contents[offset : offset + nbytes] if offset + nbytes <= contents.size else None

    def view(self, address: int, nbytes: int, code: Result = Result.CUDA_ERROR_INVALID_VALUE) -> NDArray:
        found = self.find(address, nbytes)
        if found is None:
            raise Refusal(
                code, f"the {nbytes} bytes at {address:#x} are not in one allocation of this device"
            )
        return found
