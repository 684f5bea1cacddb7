"""One GPU: its context, its memory, its loaded kernels, and the one stream on which all its work is queued.

With a single stream, device memory can be handed out again as soon as the host lets go of it.
"""

from __future__ import annotations

import functools
import math
import threading
from typing import Any

import numpy as np

from graphcell.backend.cuda.codegen import OLDEST_CAPABILITY, CompiledKernel
from graphcell.backend.cuda.driver import OUT_OF_MEMORY, CudaError, Driver, driver, why_no_gpu
from graphcell.backend.cuda.memory import Block, Pool
from graphcell.context import _settings
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray

_STREAM_NON_BLOCKING, _EVENT_DISABLE_TIMING, _HOST_ALLOC_PORTABLE = 1, 2, 1  # from cuda.h
_LARGEST_INLINE = 64 << 10  # the driver queues this much of ordinary memory without waiting
_LARGEST_STAGED = 32 << 20
_MOST_IN_FLIGHT = 64 << 20


def _weight(array: NDArray) -> int:
    return max(array.nbytes, 16 << 10)  # so that many small copies count too


class Device:
    """Use it inside `with device:`, which makes its context current and keeps other threads out."""

    def __init__(self, cuda: Driver, index: int) -> None:
        self.cuda, self.index = cuda, index
        self._handle = cuda.cuDeviceGet(index)
        self.name = cuda.cuDeviceGetName(256, self._handle).partition(b"\0")[0].decode()
        self.total_bytes = cuda.cuDeviceTotalMem(self._handle)
        self.capability = tuple(self.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        if self.capability < OLDEST_CAPABILITY:
            have, need = ("{}.{}".format(*pair) for pair in (self.capability, OLDEST_CAPABILITY))
            raise CudaError(f"the {self.name} has compute capability {have}, and graphcell needs {need}")
        self._context = cuda.cuDevicePrimaryCtxRetain(self._handle)
        self._lock = threading.RLock()
        self._in_flight: list[Any] = []  # host memory that a queued copy uses
        self._in_flight_bytes = self._marked = 0
        self._modules: dict[bytes, Any] = {}
        with self:
            self.stream = cuda.cuStreamCreate(_STREAM_NON_BLOCKING)
            self._event = cuda.cuEventCreate(_EVENT_DISABLE_TIMING)
        self.memory = Pool(f"GPU {index} ({self.name})", self._allocate, cuda.cuMemFree, self.synchronize)
        self.pinned = Pool(
            "Pinned host memory",
            lambda size: cuda.cuMemHostAlloc(size, _HOST_ALLOC_PORTABLE),
            cuda.cuMemFreeHost,
            self.synchronize,
        )

    def __enter__(self) -> Device:
        self.cuda.cuCtxPushCurrent(self._context)
        self._lock.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        self.cuda.cuCtxPopCurrent()

    def _allocate(self, nbytes: int) -> Any:
        allowed = float(_settings.max_device_memory.removesuffix("GB")) * 2**30
        if self.memory.reserved_bytes + nbytes > min(allowed, self.total_bytes):
            raise CudaError("that is more than the GPU may hold", OUT_OF_MEMORY)
        return self.cuda.cuMemAlloc(nbytes)

    def attribute(self, name: str) -> int:
        which = getattr(self.cuda.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return self.cuda.cuDeviceGetAttribute(which, self._handle)

    def function(self, kernel: CompiledKernel) -> Any:
        def load() -> Any:
            if kernel.image not in self._modules:
                self._modules[kernel.image] = self.cuda.cuModuleLoadData(kernel.image + b"\0")
            return self.cuda.cuModuleGetFunction(self._modules[kernel.image], kernel.name.encode())

        return self.memory.with_room(load, "a kernel's code does not fit")

    # ---------------------------------------------------------------- waiting

    def synchronize(self) -> None:
        self.cuda.cuStreamSynchronize(self.stream)
        self._in_flight, self._in_flight_bytes, self._marked = [], 0, 0

    def mark(self) -> None:
        self.cuda.cuEventRecord(self._event, self.stream)
        self._marked = len(self._in_flight)

    def wait_for_mark(self) -> None:
        """What was queued after the last `mark` keeps the GPU busy meanwhile."""
        self.cuda.cuEventSynchronize(self._event)
        self._in_flight, self._marked = self._in_flight[self._marked :], 0
        self._in_flight_bytes = sum(map(_weight, self._in_flight))

    def _keep(self, array: NDArray) -> None:
        self._in_flight.append(array)
        self._in_flight_bytes += _weight(array)
        if self._in_flight_bytes > _MOST_IN_FLIGHT:
            self.synchronize()

    # ---------------------------------------------------------------- copies

    def pinned_array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray:
        nbytes = math.prod(shape) * dtype.itemsize
        return np.asarray(_Exported(self.pinned.take(nbytes))).view(dtype).reshape(shape)

    def upload(self, address: int, array: NDArray, may_wait: bool = False) -> None:
        """`array` is free to change after this call, unless the caller says that its reading `may_wait`."""
        if not array.size:
            return
        is_direct = array.flags.c_contiguous and (may_wait or array.nbytes > _LARGEST_STAGED)
        if not is_direct and array.nbytes <= _LARGEST_INLINE:
            array = array.copy()  # it may be pinned, and would then be read later
        elif not is_direct:
            source, array = array, self.pinned_array(array.shape, array.dtype)
            array[...] = source
        self.cuda.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, self.stream)
        self._keep(array)
        if is_direct and not may_wait:
            self.synchronize()

    def start_download(self, address: int, array: NDArray) -> NDArray:
        """`array` has the contents once the stream has come this far."""
        if array.size:
            self.cuda.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, self.stream)
            self._keep(array)
        return array

    def download(self, address: int, type: TensorType) -> NDArray:
        array = self.start_download(address, np.empty(type.shape, type.dtype.numpy))
        self.synchronize()
        return array

    def copy(self, target: int, source: int, nbytes: int) -> None:
        if nbytes:
            self.cuda.cuMemcpyDtoDAsync(target, source, nbytes, self.stream)

    def clear(self, address: int, nbytes: int) -> None:
        if nbytes:
            self.cuda.cuMemsetD8Async(address, 0, nbytes, self.stream)

    def copy_from_peer(self, target: int, peer: Device, source: int, nbytes: int) -> None:
        """It takes the locks itself, one at a time. The two streams know nothing of each other."""
        with peer:
            peer.synchronize()
        with self:
            if nbytes:
                self.cuda.cuMemcpyPeerAsync(target, self._context, source, peer._context, nbytes, self.stream)
            self.synchronize()


class _Exported:
    """Lets NumPy use a block of pinned memory, and keep it alive."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (block.nbytes,),
            "data": (block.address, False),
        }


_opening = threading.Lock()


@functools.cache
def _open(cuda: Driver, index: int) -> Device:
    if reason := why_no_gpu(index):
        raise CudaError(reason)
    return Device(cuda, index)


def device(index: int) -> Device:
    """Raises `CudaError` with the reason if that GPU cannot be used."""
    cuda = driver()  # first, because a forked child may have inherited the lock held
    with _opening:
        return _open(cuda, index)
