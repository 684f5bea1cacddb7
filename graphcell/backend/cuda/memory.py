"""A caching allocator, because the driver's own calls are slow and freeing waits for the whole device."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from graphcell.backend.cuda.driver import OUT_OF_MEMORY, CudaError
from graphcell.integers import ceil_div

_SMALLEST = 512
T = TypeVar("T")


class Block:
    """Memory that goes back to its pool when nothing refers to it."""

    __slots__ = ("_spare", "address", "nbytes")

    def __init__(self, address: int, nbytes: int, spare: list[int]) -> None:
        self.address, self.nbytes, self._spare = address, nbytes, spare

    def __del__(self) -> None:
        self._spare.append(self.address)


def _size_class(nbytes: int) -> int:
    """At most an eighth is wasted, and sizes that are nearly equal share their blocks."""
    step = max(_SMALLEST, 1 << max(nbytes.bit_length() - 4, 0))
    return max(ceil_div(nbytes, step), 1) * step


class Pool:
    """Its user does the locking. `free` may assume that `wait` has just been called."""

    def __init__(
        self, name: str, allocate: Callable[[int], int], free: Callable[[int], None], wait: Callable[[], None]
    ) -> None:
        self._name, self._allocate, self._free, self._wait = name, allocate, free, wait
        self._spare: defaultdict[int, list[int]] = defaultdict(list)
        self.reserved_bytes = 0

    def take(self, nbytes: int) -> Block:
        size = _size_class(nbytes)
        spare = self._spare[size]
        return Block(spare.pop() if spare else self._new(size), nbytes, spare)

    def _new(self, size: int) -> int:
        address = int(
            self.with_room(lambda: self._allocate(size), f"{size / 2**20:,.1f} MiB more are needed")
        )
        self.reserved_bytes += size
        return address

    def with_room(self, attempt: Callable[[], T], need: str) -> T:
        """The result of a driver call that takes memory. If there is none, the cache is given back first."""
        for is_last in (False, True):
            try:
                return attempt()
            except CudaError as error:
                if error.code != OUT_OF_MEMORY:
                    raise
            if not is_last:
                gc.collect()
                self.release_spare()
        raise MemoryError(
            f"{self._name} is out of memory: {need}, and graphcell is using "
            f"{self.reserved_bytes / 2**20:,.1f} MiB of it. Try a smaller batch or model."
        )

    def release_spare(self) -> None:
        self._wait()
        for size, spare in list(self._spare.items()):
            while spare:
                self._free(spare.pop())
                self.reserved_bytes -= size
