"""Random numbers that depend on a row's key alone, and not on batching, sharding, threads or skipping."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from graphcell.ir.values import NDArray

R = TypeVar("R")
_GOLDEN = 0x9E3779B97F4A7C15


def derive(*parts: int | str) -> int:
    """A key that is unrelated to any other. It has 56 bits, which leaves room to count rows up from it."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest())


# The tickets of the rows that this thread is working on, and where each row's next number is.
_work: ContextVar[tuple[Sequence[tuple[int, Any]], int]] = ContextVar("work", default=((), 0))


def for_rows(tickets: Sequence[tuple[int, Any]], start: int, function: Callable[..., R], *args: Any) -> R:
    """Call the function. What it takes from `draw` comes from these rows' streams, from `start` on."""
    token = _work.set((tickets, start))
    try:
        return function(*args)
    finally:
        _work.reset(token)


def draw(images: int, count: int) -> NDArray:
    """(images, count) numbers in [0, 1). Outside a pipeline they come from `numpy.random`."""
    tickets, start = _work.get()
    if not tickets:
        return np.random.random((images, count))
    keys, end = np.array([key for key, _ in tickets], np.uint64), start + images * count // len(tickets)
    _work.set((tickets, end))
    offsets = np.arange(start, end, dtype=np.uint64) * np.uint64(_GOLDEN)
    bits = _scrambled(_scrambled(keys)[:, None] + offsets)
    return (bits >> 11).reshape(images, count) * 2.0**-53


def _scrambled(bits: NDArray) -> NDArray:
    """The output function of SplitMix64."""
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> 31
