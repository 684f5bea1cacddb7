"""Runs a pipeline: pass after pass, in the caller's thread or ahead of it."""

from __future__ import annotations

import itertools
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

from graphcell.dataset.columns import row_of
from graphcell.dataset.stages import Prefetch, Stage
from graphcell.ir.values import NDArray
from graphcell.nn import arguments
from graphcell.tensor.tensor import Tensor

Row = list[NDArray]
_SECONDS_TO_STOP = 5  # a source may be waiting for data that never comes


def one_pass(stage: Stage, key: int, skip: int) -> Iterator[Row]:
    rows = (row_of(stage.load([ticket]), 0) for ticket in itertools.islice(stage.tickets(key), skip, None))
    depths = [found.depth for found in stage.all_stages() if isinstance(found, Prefetch)]
    return _ahead(rows, max(depths)) if depths else rows


def _ahead(rows: Iterator[Row], depth: int) -> Iterator[Row]:
    ready: queue.SimpleQueue[Row | BaseException | None] = queue.SimpleQueue()
    room, abandoned = threading.Semaphore(depth), threading.Event()

    def produce() -> None:
        try:
            while room.acquire() and not abandoned.is_set() and (row := next(rows, None)) is not None:
                ready.put(row)
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    producer = threading.Thread(target=produce, name="graphcell-prefetch", daemon=True)
    producer.start()
    try:
        while (item := ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            room.release()
            yield item
    finally:
        abandoned.set()
        room.release()
        # It may be half way through a row, and the next pass must not enter the user's source meanwhile.
        if producer is not threading.current_thread() and not sys.is_finalizing():
            producer.join(_SECONDS_TO_STOP)


def as_tensors(row: Row) -> list[Any]:
    """Text stays in NumPy, because a Tensor cannot hold it."""
    return [array if array.dtype.kind in "SU" else Tensor(array) for array in row]


class EpochIterator:
    """Stops at the end of each pass, and can then be used again for the next."""

    def __init__(self, start_pass: Callable[[], Iterator[Any]], num_epochs: int) -> None:
        if arguments.integer("An iterator", "num_epochs", num_epochs, least=-1) == 0:
            raise ValueError("An iterator: 'num_epochs' must be positive, or -1 for any number.")
        self._start_pass, self._num_epochs, self._started = start_pass, num_epochs, 1
        self._items: Iterator[Any] | None = start_pass()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._items is None:
            if self._started == self._num_epochs:
                raise RuntimeError(f"This iterator has given all of its num_epochs={self._num_epochs}.")
            self._items, self._started = self._start_pass(), self._started + 1
        try:
            return next(self._items)
        except BaseException:
            self._items = None
            raise
