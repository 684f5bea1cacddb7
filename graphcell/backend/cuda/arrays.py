"""Values whose contents are on a GPU, and how values get there and back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from graphcell.backend.cuda.device import Device, device
from graphcell.backend.cuda.driver import CudaError
from graphcell.backend.cuda.memory import Block
from graphcell.ir.origin import calling_line
from graphcell.ir.places import Place, resolved
from graphcell.ir.types import TensorType
from graphcell.ir.values import Array, DeviceArray, NDArray

_pinned_is_left_alone = ContextVar("pinned_is_left_alone", default=False)


def device_for(place: Place) -> Device:
    """The GPU that `place` is on. Pinned memory comes through the first."""
    try:
        return device(place.index)
    except CudaError as error:
        raise RuntimeError(f"{place} cannot be used: {error}. Use 'cpu'.\n  {calling_line()}") from None


@dataclass(slots=True)
class Storage:
    device: Device
    block: Block

    def read(self, type: TensorType) -> NDArray:
        with self.device:
            return self.device.download(self.block.address, type)

    def copy(self) -> Storage:
        return self.copy_to(self.device)

    def copy_to(self, target: Device) -> Storage:
        source, nbytes = self.block.address, self.block.nbytes
        with target:
            block = target.memory.take(nbytes)
            if target is self.device:
                target.copy(block.address, source, nbytes)
        if target is not self.device:
            target.copy_from_peer(block.address, self.device, source, nbytes)
        return Storage(target, block)


@dataclass(frozen=True, slots=True)
class _Arriving:
    """Pinned memory that a queued copy fills."""

    device: Device
    array: NDArray

    def read(self, type: TensorType) -> NDArray:
        with self.device:
            self.device.synchronize()
        return self.array

    def copy(self) -> _Arriving:
        with self.device:
            self.device.synchronize()
            return _Arriving(self.device, _pinned_copy(self.device, self.array))


def _pinned_copy(gpu: Device, array: NDArray) -> NDArray:
    with gpu:
        copy = gpu.pinned_array(array.shape, array.dtype)
    copy[...] = array
    return copy


def storage_of(x: Array | NDArray) -> Storage | None:
    return x.storage if isinstance(x, DeviceArray) and isinstance(x.storage, Storage) else None


def copied_to(gpu: Device, x: Array | NDArray, may_wait: bool = False) -> Storage:
    if (storage := storage_of(x)) is not None:
        return storage.copy_to(gpu)
    array = x if isinstance(x, np.ndarray) else x.data
    with gpu:
        block = gpu.memory.take(array.nbytes)
        gpu.upload(block.address, array, may_wait)
    return Storage(gpu, block)


def resident(gpu: Device, x: Array | NDArray) -> Storage:
    """The contents on `gpu`. A value that belongs there, or has no place, moves; any other is copied."""
    storage = storage_of(x)
    if storage is not None and storage.device is gpu:
        return storage
    storage = copied_to(gpu, x)
    if isinstance(x, Array) and not x.shared:
        place = x.type.place
        if place.kind == "cpu" or (place.kind == "gpu" and place.index == gpu.index):
            x.move_to_device(storage)
    return storage


def write_back(storage: Storage, x: Array | NDArray) -> None:
    """Give `x` the contents of what `resident` made of it."""
    own = storage_of(x)
    if own is None:
        host = Array(x) if isinstance(x, np.ndarray) else x
        host.data[...] = storage.read(host.type)
    elif own is not storage:
        own.block = storage.copy_to(own.device).block


def placed(storage: Storage, type: TensorType) -> Array:
    """A value of `type` with the contents of `storage`, which it may keep."""
    place, gpu = resolved(type.place), storage.device
    if place.kind == "gpu":
        return DeviceArray(storage if place.index == gpu.index else storage.copy_to(device_for(place)), type)
    if place.kind == "gpu_pinned":
        with gpu:
            array = gpu.start_download(storage.block.address, gpu.pinned_array(type.shape, type.dtype.numpy))
        return DeviceArray(_Arriving(gpu, array), type)
    # One with no place stays until the host reads it, which it may never do.
    return DeviceArray(storage, type) if type.place.kind == "cpu" else Array(storage.read(type), type)


def copied(x: Array, type: TensorType) -> Array:
    """The bytes of `x` as a new value of `type`. A copy to pinned memory may still be under way."""
    place, storage = resolved(type.place), storage_of(x)
    if place.kind == "gpu":
        may_wait = x.type.place.kind == "gpu_pinned" and _pinned_is_left_alone.get()
        return DeviceArray(copied_to(device_for(place), x, may_wait), type)
    if storage is not None:
        return placed(storage.copy() if type.place.kind == "cpu" else storage, type)
    array = x.data.reshape(type.shape)
    return Array(_pinned_copy(device_for(place), array) if place.kind == "gpu_pinned" else array.copy(), type)


def wait_for(place: Place) -> None:
    """Until all that was queued for `place` has been done."""
    if place.kind == "gpu":
        with device_for(place) as gpu:
            gpu.synchronize()


@contextmanager
def pinned_left_alone() -> Iterator[None]:
    """A promise that pinned memory which is sent to a GPU meanwhile will not change before it has arrived."""
    token = _pinned_is_left_alone.set(True)
    try:
        yield
    finally:
        _pinned_is_left_alone.reset(token)
