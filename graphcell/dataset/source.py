"""What all sources share: sampling, shuffling and sharding by their keywords."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphcell.dataset import samplers
from graphcell.dataset.columns import Column, to_workers
from graphcell.dataset.pipeline import Dataset, to_shard
from graphcell.dataset.stages import Shard, Slice, Stage, Ticket, keyed
from graphcell.ir.values import NDArray
from graphcell.nn import arguments


class Rows(Stage):
    """Rows that can be read in any order. A ticket carries an index."""

    sampler: samplers.Sampler

    def __init__(self, names: tuple[str, ...], length: int) -> None:
        self._names, self.length = names, length

    @property
    def names(self) -> tuple[str, ...]:
        return self._names

    def tickets(self, key: int) -> Iterator[Ticket]:
        chosen = self.sampler._pass(self.length, np.random.default_rng(key))
        limit = self.sampler.num_samples
        indices = (
            chosen[:limit] if isinstance(chosen, np.ndarray) else np.array([*itertools.islice(chosen, limit)])
        )
        if indices.size and (indices.ndim != 1 or indices.dtype.kind not in "iu"):
            raise TypeError(f"A sampler must give ints, got {indices[0]!r}.")
        if (outside := indices[(indices < 0) | (indices >= self.length)]).size:
            raise IndexError(f"The sampler gave the index {outside[0]}, and there are {self.length} rows.")
        return keyed(key, indices.tolist())

    def describe(self, ticket: Ticket) -> str:
        return f"row {ticket[1]}"


class Arrays(Rows):
    def __init__(self, names: tuple[str, ...], columns: Sequence[Column]) -> None:
        super().__init__(names, len(columns[0]))
        self.columns = columns

    def load(self, tickets: Sequence[Ticket]) -> list[Column]:
        indices: NDArray = np.array([index for _, index in tickets])
        return [
            column[indices] if isinstance(column, np.ndarray) else [column[index].copy() for index in indices]
            for column in self.columns
        ]


class Source(Dataset):
    """`shuffle=None` shuffles if it can. `num_samples` limits each pass of each shard."""

    def __init__(
        self,
        stage: Stage,
        num_samples: int | None,
        num_parallel_workers: int | None,
        shuffle: bool | None,
        sampler: Any,
        num_shards: int | None,
        shard_id: int | None,
    ) -> None:
        owner = type(self).__name__
        to_workers(self, num_parallel_workers)
        if sampler is not None and (shuffle or num_shards is not None or shard_id is not None):
            raise ValueError(
                f"{owner}: a 'sampler' decides the order, so leave out 'shuffle' and the shards."
            )
        if shuffle is not None:
            arguments.flag(self, "shuffle", shuffle)
        if isinstance(sampler, samplers.DistributedSampler) and not sampler._has_own_order:
            num_shards, shard_id, shuffle = sampler.num_shards, sampler.shard_id, sampler.shuffle
            limits = [limit for limit in (num_samples, sampler.num_samples) if limit]
            num_samples, sampler = min(limits, default=None), None
        if isinstance(stage, Rows):
            stage.sampler = _to_sampler(sampler, shuffle)
        elif shuffle or sampler is not None:
            raise ValueError(
                f"{owner}: 'shuffle' and 'sampler' need a source with __getitem__ and __len__. "
                "For a generator, call .shuffle(buffer_size) on the dataset."
            )
        if num_shards is not None or shard_id is not None:
            stage = Shard(stage, *to_shard(self, num_shards, shard_id), equal=True)
        if num_samples is not None and arguments.integer(self, "num_samples", num_samples, least=0):
            stage = Slice(stage, 0, num_samples)
        super().__init__(stage)


def _to_sampler(sampler: Any, shuffle: bool | None) -> samplers.Sampler:
    if sampler is None:
        return samplers.SequentialSampler() if shuffle is False else samplers.RandomSampler()
    return sampler if isinstance(sampler, samplers.Sampler) else samplers.SubsetSampler(sampler)
