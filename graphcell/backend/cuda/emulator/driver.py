"""The part of `cuda.bindings.driver` that graphcell uses, for two imaginary GPUs.

A stream runs nothing until the host waits for it, so code that forgets to wait sees no result.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from graphcell.backend.cuda.emulator.cublas import EmulatedCublas
from graphcell.backend.cuda.emulator.memory import Memory, Refusal, Result
from graphcell.backend.cuda.emulator.translation import HostKernel, translate
from graphcell.backend.cuda.threads import MOST_BLOCKS, MOST_SHARED_BYTES, MOST_THREADS
from graphcell.ir.values import NDArray

_DEVICES, _CAPACITY = 2, 2 << 30
_DEEPEST_QUEUE = 1 << 14
_MOST_PARAMETERS = 512  # addresses in 4 KiB
_INVALID = Result.CUDA_ERROR_INVALID_VALUE


class _Attribute(IntEnum):
    CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE = 36
    CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH = 37
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76


@dataclass(eq=False)
class Stream:
    queue: deque[Callable[[], Any]] = field(default_factory=deque)
    done: int = 0  # how many it has run

    def add(self, work: Callable[[], Any]) -> None:
        self.queue.append(work)
        self.run_until(self.done + len(self.queue) - _DEEPEST_QUEUE)

    def run_until(self, count: int) -> None:
        """A real fault ruins its context. This one only drops the rest of the queue, so tests can go on."""
        try:
            while self.done < count:
                self.done += 1
                self.queue.popleft()()
        except Refusal:
            self.done += len(self.queue)
            self.queue.clear()
            raise

    def drain(self) -> None:
        self.run_until(self.done + len(self.queue))


@dataclass(eq=False)
class _Event:
    stream: Stream | None = None
    count: int = 0


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.stack: list[int] = []  # a device's context is its number plus one


def _call(method: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
    """The bindings' convention: a return code, and then the result if there is one."""

    @functools.wraps(method)
    def replying(self: EmulatedDriver, *arguments: Any) -> tuple[Any, ...]:
        with self.lock:
            try:
                if self.process != os.getpid():
                    raise Refusal(Result.CUDA_ERROR_NOT_INITIALIZED, "this process has not called cuInit")
                result = method(self, *arguments)
            except Refusal as refusal:
                self.reasons[refusal.code] = refusal.reason
                return refusal.code, None
        return (Result.CUDA_SUCCESS,) if result is None else (Result.CUDA_SUCCESS, result)

    return replying


def _host_bytes(address: int, nbytes: int) -> NDArray:
    return np.asarray((ctypes.c_uint8 * nbytes).from_address(address))


class EmulatedDriver:
    CUdevice_attribute = _Attribute

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.process: int | None = None  # the one that started it
        self.reasons: dict[int, str] = {}
        self.memories = [Memory(_CAPACITY, first_address=(index + 1) << 56) for index in range(_DEVICES)]
        self.cublas = EmulatedCublas(
            lambda address, nbytes: self.memory.view(address, nbytes),
            lambda stream, work: self.find(stream, Stream).add(work),
        )
        self._pinned = Memory(_CAPACITY)
        self._contexts = _Contexts()
        self._objects: list[tuple[int, Any]] = []  # with its context; a handle is a position plus one

    # ---------------------------------------------------------------- devices and handles

    def cuInit(self, flags: int) -> tuple[Result]:
        self.process = self.process or os.getpid()
        return (Result.CUDA_SUCCESS,)

    def cuGetErrorName(self, code: int) -> tuple[Result, bytes]:
        return Result.CUDA_SUCCESS, Result(code).name.encode()

    def cuGetErrorString(self, code: int) -> tuple[Result, bytes]:
        return Result.CUDA_SUCCESS, self.reasons.get(code, "").encode()

    @_call
    def cuDeviceGetCount(self) -> int:
        return _DEVICES

    @_call
    def cuDeviceGet(self, index: int) -> int:
        if not 0 <= index < _DEVICES:
            raise Refusal(Result.CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal")
        return index

    @_call
    def cuDeviceGetName(self, length: int, device: int) -> bytes:
        return b"emulator".ljust(length, b"\0")

    @_call
    def cuDeviceTotalMem(self, device: int) -> int:
        return self.memories[device].capacity

    @_call
    def cuDeviceGetAttribute(self, attribute: int, device: int) -> int:
        return dict(zip(_Attribute, (1_000_000, 64, 8, 0)))[_Attribute(attribute)]

    @_call
    def cuDevicePrimaryCtxRetain(self, device: int) -> int:
        return device + 1

    @_call
    def cuCtxPushCurrent(self, context: int) -> None:
        self._contexts.stack.append(context)

    @_call
    def cuCtxPopCurrent(self) -> int:
        context = self._context
        self._contexts.stack.pop()
        return context

    @property
    def _context(self) -> int:
        if not self._contexts.stack:
            raise Refusal(Result.CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context")
        return self._contexts.stack[-1]

    @property
    def memory(self) -> Memory:
        return self.memories[self._context - 1]

    def _handle(self, thing: Any) -> int:
        self._objects.append((self._context, thing))
        return len(self._objects)

    def find(self, handle: int, kind: type) -> Any:
        context, thing = self._objects[handle - 1] if 0 < handle <= len(self._objects) else (0, None)
        if context != self._context or not isinstance(thing, kind):
            raise Refusal(Result.CUDA_ERROR_INVALID_HANDLE, f"{handle} is no {kind.__name__} of this context")
        return thing

    # ---------------------------------------------------------------- streams

    @_call
    def cuStreamCreate(self, flags: int) -> int:
        return self._handle(Stream())

    @_call
    def cuStreamSynchronize(self, stream: int) -> None:
        self.find(stream, Stream).drain()

    @_call
    def cuEventCreate(self, flags: int) -> int:
        return self._handle(_Event())

    @_call
    def cuEventRecord(self, event: int, stream: int) -> None:
        found, queue = self.find(event, _Event), self.find(stream, Stream)
        found.stream, found.count = queue, queue.done + len(queue.queue)

    @_call
    def cuEventSynchronize(self, event: int) -> None:
        found = self.find(event, _Event)
        if found.stream is not None:
            found.stream.run_until(found.count)

    # ---------------------------------------------------------------- memory

    @_call
    def cuMemAlloc(self, nbytes: int) -> int:
        return self.memory.allocate(nbytes)

    @_call
    def cuMemFree(self, address: int) -> None:
        self.memory.free(address)

    @_call
    def cuMemHostAlloc(self, nbytes: int, flags: int) -> int:
        return self._context and self._pinned.allocate(nbytes)

    @_call
    def cuMemFreeHost(self, address: int) -> None:
        self._pinned.free(address)

    def _queue_copy(self, target: NDArray, source: NDArray, stream: int) -> None:
        self.find(stream, Stream).add(lambda: np.copyto(target, source))

    @_call
    def cuMemcpyHtoDAsync(self, target: int, source: int, nbytes: int, stream: int) -> None:
        """Pinned memory is read when the copy runs, and any other at once."""
        pinned = self._pinned.find(source, nbytes)
        contents = _host_bytes(source, nbytes).copy() if pinned is None else pinned
        self._queue_copy(self.memory.view(target, nbytes), contents, stream)

    @_call
    def cuMemcpyDtoHAsync(self, target: int, source: int, nbytes: int, stream: int) -> None:
        self._queue_copy(_host_bytes(target, nbytes), self.memory.view(source, nbytes), stream)

    @_call
    def cuMemcpyDtoDAsync(self, target: int, source: int, nbytes: int, stream: int) -> None:
        if abs(target - source) < nbytes:
            raise Refusal(_INVALID, "the source and the target of a copy overlap")
        self._queue_copy(self.memory.view(target, nbytes), self.memory.view(source, nbytes), stream)

    @_call
    def cuMemcpyPeerAsync(
        self, target: int, target_context: int, source: int, source_context: int, nbytes: int, stream: int
    ) -> None:
        here, there = self.memories[target_context - 1], self.memories[source_context - 1]
        self._queue_copy(here.view(target, nbytes), there.view(source, nbytes), stream)

    @_call
    def cuMemsetD8Async(self, target: int, byte: int, count: int, stream: int) -> None:
        self._queue_copy(self.memory.view(target, count), np.array(byte, np.uint8), stream)

    # ---------------------------------------------------------------- kernels

    @_call
    def cuModuleLoadData(self, image: bytes) -> int:
        if self.memory.free_bytes < len(image):
            raise Refusal(Result.CUDA_ERROR_OUT_OF_MEMORY, "out of memory")
        kernels = translate(image)
        if any(len(kernel.signature.parameters) > _MOST_PARAMETERS for kernel in kernels.values()):
            raise Refusal(_INVALID, "a kernel has too many parameters")
        return self._handle(kernels)

    @_call
    def cuModuleGetFunction(self, module: int, name: bytes) -> int:
        kernels = self.find(module, dict)
        if name.decode() not in kernels:
            raise Refusal(Result.CUDA_ERROR_NOT_FOUND, "named symbol not found")
        return self._handle(kernels[name.decode()])

    @_call
    def cuLaunchKernel(self, function: int, *settings: int) -> None:
        blocks, grid_y, grid_z, threads, block_y, block_z, shared_bytes, stream, table, extra = settings
        code, memory = self.find(function, HostKernel), self.memory
        kernel = code.signature
        if (grid_y, grid_z, block_y, block_z, extra) != (1, 1, 1, 1, 0):
            raise Refusal(_INVALID, "the emulator runs only grids and blocks of one dimension")
        if not (0 < blocks <= MOST_BLOCKS and 0 < threads <= min(MOST_THREADS, kernel.most_threads)):
            raise Refusal(_INVALID, f"{kernel.name} cannot run {blocks} blocks of {threads} threads")
        if sum(kernel.shared.values()) + shared_bytes > MOST_SHARED_BYTES:
            raise Refusal(
                Result.CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, f"{kernel.name} has too much shared memory"
            )
        places = (ctypes.c_uint64 * len(kernel.parameters)).from_address(table)
        arguments = [ctypes.c_uint64.from_address(place).value for place in places]
        reverse = os.environ.get("GRAPHCELL_CUDA_EMULATOR_REVERSED") == "1"

        def run() -> None:
            illegal, addresses = Result.CUDA_ERROR_ILLEGAL_ADDRESS, []
            for address, (alignment, nbytes) in zip(arguments, kernel.parameters):
                addresses.append(memory.view(address, nbytes, illegal).ctypes.data)
                if address % alignment:
                    raise Refusal(illegal, f"{kernel.name} needs addresses that are multiples of {alignment}")
            if problem := code.run(blocks, threads, addresses, reverse):
                raise Refusal(illegal, problem)

        self.find(stream, Stream).add(run)
