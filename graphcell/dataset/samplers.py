"""Samplers: which rows of an indexable source make a pass, and in what order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from graphcell.dataset.pipeline import to_shard
from graphcell.ir.values import NDArray
from graphcell.nn import arguments

__all__ = [
    "DistributedSampler", "RandomSampler", "Sampler", "SequentialSampler", "SubsetRandomSampler",
    "SubsetSampler", "WeightedRandomSampler",
]  # fmt: skip


class Sampler:
    """Subclass it and define `__iter__`, which gives indices below `self.dataset_size`.

    A pass ends after `num_samples` of them.
    """

    num_samples: int | None = None
    dataset_size = 0

    def __init__(self, num_samples: int | None = None) -> None:
        self.num_samples = (
            None if num_samples is None else arguments.integer(self, "num_samples", num_samples)
        )

    def __iter__(self) -> Iterator[int]:
        raise NotImplementedError(f"{type(self).__name__} gives indices only to the dataset that has it.")

    @property
    def _has_own_order(self) -> bool:
        return type(self).__iter__ is not Sampler.__iter__

    def _pass(self, size: int, generator: np.random.Generator) -> Iterable[Any]:
        self.dataset_size = size
        return iter(self) if self._has_own_order else self._indices(size, generator)

    def _indices(self, size: int, generator: np.random.Generator) -> Iterable[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")


class SequentialSampler(Sampler):
    """The rows in order, from `start_index`."""

    def __init__(self, start_index: int | None = None, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.start_index = arguments.integer(self, "start_index", start_index or 0, least=0)

    def _indices(self, size: int, generator: np.random.Generator) -> Iterable[Any]:
        return np.arange(self.start_index, size)


class RandomSampler(Sampler):
    """The rows in a new order each epoch. With `replacement`, each is drawn from all of them."""

    def __init__(self, replacement: bool = False, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.replacement = arguments.flag(self, "replacement", replacement)

    def _indices(self, size: int, generator: np.random.Generator) -> Iterable[Any]:
        if self.replacement and size:
            return generator.integers(size, size=self.num_samples or size)
        return generator.permutation(size)


class DistributedSampler(Sampler):
    """The same as a source's `num_shards` and `shard_id`."""

    def __init__(
        self, num_shards: int, shard_id: int, shuffle: bool = True, num_samples: int | None = None
    ) -> None:
        super().__init__(num_samples)
        self.num_shards, self.shard_id = to_shard(self, num_shards, shard_id)
        self.shuffle = arguments.flag(self, "shuffle", shuffle)


class SubsetSampler(Sampler):
    """These rows, in this order. A list of indices, given as a sampler, means the same."""

    def __init__(self, indices: Iterable[int], num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.indices = arguments.instance(self, "indices", indices, Iterable, "an iterable of ints")
        if isinstance(indices, Iterator):
            self.indices = list(indices)

    def _indices(self, size: int, generator: np.random.Generator) -> Iterable[Any]:
        return self.indices


class SubsetRandomSampler(SubsetSampler):
    """These rows, in a new order each epoch."""

    def _indices(self, size: int, generator: np.random.Generator) -> Iterable[Any]:
        return generator.permutation(list(self.indices))


class WeightedRandomSampler(Sampler):
    """Draws each row with a chance in proportion to its weight."""

    def __init__(
        self, weights: Sequence[float], num_samples: int | None = None, replacement: bool = True
    ) -> None:
        super().__init__(num_samples)
        self.weights: NDArray = np.array(weights, np.float64)
        self.replacement = arguments.flag(self, "replacement", replacement)
        if self.weights.ndim != 1 or (self.weights < 0).any() or not 0 < self.weights.sum() < np.inf:
            raise ValueError(
                "WeightedRandomSampler needs a list of finite weights from 0 up, not all of them 0."
            )

    def _indices(self, size: int, generator: np.random.Generator) -> Iterable[Any]:
        if len(self.weights) != size:
            raise ValueError(f"WeightedRandomSampler has {len(self.weights)} weights for {size} rows.")
        count = self.num_samples or size
        if not self.replacement:
            count = min(count, int(np.count_nonzero(self.weights)))
        return generator.choice(size, count, self.replacement, self.weights / self.weights.sum())
