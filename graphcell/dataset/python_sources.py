"""Datasets over Python's own objects: arrays, sequences and generators."""

from __future__ import annotations

import inspect
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from graphcell.dataset.columns import Column, copied_columns, to_array, to_names
from graphcell.dataset.randomness import for_rows
from graphcell.dataset.source import Arrays, Rows, Source
from graphcell.dataset.stages import Stage, Ticket, keyed
from graphcell.ir.values import NDArray
from graphcell.nn import arguments
from graphcell.tensor.arguments import kind_of

__all__ = ["GeneratorDataset", "NumpySlicesDataset"]

MAX_REPLAYED_BYTES = 2**28
_USED_UP = (
    "GeneratorDataset: the source is used up. For several passes, give a function that makes the "
    "generator, and not the generator itself."
)


class NumpySlicesDataset(Source):
    """Slices along the first axis. A tuple or a dict gives a column for each item, and anything else one."""

    def __init__(
        self,
        data: Any,
        column_names: str | Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        owner = type(self).__name__
        names = to_names(
            owner, "column_names", _default_names(data) if column_names is None else column_names
        )
        if isinstance(data, Mapping):
            data = tuple(data[name] for name in (names if set(names) == set(data) else data))
        columns = [_to_column(item) for item in (data if isinstance(data, tuple) else (data,))]
        if len(columns) != len(names):
            raise ValueError(
                f"{owner} got {len(columns)} column(s) for the names {list(names)}. Pass several as a tuple."
            )
        if len(set(lengths := [len(column) for column in columns])) > 1:
            raise ValueError(f"{owner}: the columns {list(names)} have the unequal lengths {lengths}.")
        stage = Arrays(names, columns)
        super().__init__(stage, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id)


class GeneratorDataset(Source):
    """Rows from an object with `__getitem__` and `__len__`, an iterable, or a function that returns one.

    A row is a tuple with a value for each column, a dict by their names, or the one column's value.
    The source is read in order in one thread: `num_parallel_workers`, `python_multiprocessing` and
    `max_rowsize` have no effect.
    """

    def __init__(
        self,
        source: Any,
        column_names: str | Sequence[str] | None = None,
        *,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        python_multiprocessing: bool = True,
        max_rowsize: int | None = None,
    ) -> None:
        owner = type(self).__name__
        arguments.flag(self, "python_multiprocessing", python_multiprocessing)
        indexable = hasattr(source, "__getitem__") and isinstance(source, Sized)
        if isinstance(source, str | type) or not (
            indexable or callable(source) or isinstance(source, Iterable)
        ):
            raise TypeError(
                f"{owner} needs a sequence, an iterable or a generator function, got {source!r:.80}."
            )
        if column_names is None and not (indexable and len(source)):
            raise ValueError(f"{owner} needs 'column_names' for this source.")
        given = _default_names(source[0]) if column_names is None else column_names
        names = to_names(owner, "column_names", given)
        # A user's own iterator may start again in its `__iter__`. Python's never do.
        runs_once = isinstance(source, Iterator) and not inspect.isfunction(type(source).__iter__)
        stage = (_Items if indexable else _Replayed if runs_once else _Stream)(names, source)
        super().__init__(stage, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id)


class _Items(Rows):
    def __init__(self, names: tuple[str, ...], source: Any) -> None:
        super().__init__(names, len(source))
        self.source = source

    def load(self, tickets: Sequence[Ticket]) -> list[Column]:
        get = self.source.__getitem__
        rows = [_to_row(for_rows([ticket], 0, get, ticket[1]), self.names) for ticket in tickets]
        return [list(column) for column in zip(*rows)]


class _Stream(Stage):
    """Rows that come only in order. A ticket carries the row itself."""

    def __init__(self, names: tuple[str, ...], source: Any) -> None:
        self._names, self.source, self.has_given_rows = names, source, False

    @property
    def names(self) -> tuple[str, ...]:
        return self._names

    def tickets(self, key: int) -> Iterator[Ticket]:
        return keyed(key, self._rows())

    def _rows(self) -> Iterator[list[NDArray]]:
        is_empty = True
        for item in self.source if isinstance(self.source, Iterable) else self.source():
            self.has_given_rows, is_empty = True, False
            yield _to_row(item, self.names)
        if is_empty and self.has_given_rows:
            raise RuntimeError(_USED_UP)

    def load(self, tickets: Sequence[Ticket]) -> list[Column]:
        return copied_columns([row for _, row in tickets])

    def size(self, forever: float) -> float:
        return len(self.source) if isinstance(self.source, Sized) else self._counted

    def is_streamed(self) -> bool:
        return not isinstance(self.source, Sized)


class _Replayed(_Stream):
    """An iterator cannot start again, so its rows are kept for later passes, unless they grow too many."""

    def __init__(self, names: tuple[str, ...], source: Iterator[Any]) -> None:
        super().__init__(names, source)
        self.kept: list[list[NDArray]] = []
        self.rows_read = self.bytes_read = 0

    def _rows(self) -> Iterator[list[NDArray]]:
        for position in itertools.count():
            if position < len(self.kept):
                yield self.kept[position]
            elif position < self.rows_read:
                raise RuntimeError(_USED_UP)
            elif (item := next(self.source, self)) is self:
                return
            else:
                yield self._noted(_to_row(item, self.names))

    def _noted(self, row: list[NDArray]) -> list[NDArray]:
        self.rows_read += 1
        self.bytes_read += sum(map(sys.getsizeof, row))
        self.kept.append(row)
        if self.bytes_read > MAX_REPLAYED_BYTES:
            self.kept.clear()
        return row


def _default_names(data: Any) -> list[str]:
    if isinstance(data, Mapping):
        return list(data)
    return [f"column_{number}" for number in range(len(data) if isinstance(data, tuple) else 1)]


def _to_row(item: Any, names: tuple[str, ...]) -> list[NDArray]:
    if isinstance(item, Mapping):
        if not item.keys() >= set(names):
            raise ValueError(f"GeneratorDataset got a row with the keys {list(item)} for {list(names)}.")
        item = tuple(item[name] for name in names)
    values = item if isinstance(item, tuple) or (isinstance(item, list) and len(names) > 1) else (item,)
    if len(values) != len(names):
        raise ValueError(f"GeneratorDataset got a row of {len(values)} value(s) for {list(names)}.")
    return [to_array(value) for value in values]


def _to_column(data: Any) -> Column:
    try:
        array = np.asarray(data)
    except ValueError:  # the rows differ in shape
        return [to_array(row) for row in data]
    if not array.ndim:
        raise TypeError(f"NumpySlicesDataset needs arrays or lists to slice, not {kind_of(data)}.")
    return [to_array(row) for row in array] if array.dtype == object else array
