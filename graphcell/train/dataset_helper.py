"""MindSpore's way to iterate over a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from graphcell.nn import arguments
from graphcell.train.batches import as_tensors
from graphcell.train.loaders import length_of

__all__ = ["DatasetHelper", "connect_network_with_dataset"]


class DatasetHelper:
    """Each iteration is one pass over `dataset`, and gives each batch as a list of Tensors.

    Batches always pass through Python, as on MindSpore's CPU target, so the other arguments change nothing.
    """

    def __init__(self, dataset: Any, dataset_sink_mode: bool = True, sink_size: int = -1, epoch_num: int = 1):
        if not hasattr(dataset, "__iter__"):
            raise TypeError(f"The dataset must be an iterable of batches, not {type(dataset).__name__}.")
        arguments.flag(self, "dataset_sink_mode", dataset_sink_mode)
        if arguments.integer(self, "sink_size", sink_size, -1) == 0:
            raise ValueError("'sink_size' must be -1 or positive, not 0.")
        self._dataset = dataset
        self._endless = length_of(dataset) is None and hasattr(dataset, "get_dataset_size")
        self._stream: Iterator[Any] | None = None  # which goes on from pass to pass, if it is endless

    def __iter__(self) -> Iterator[list[Any]]:
        if self._stream is None or not self._endless:
            self._stream = iter(self._dataset)
        for batch in map(as_tensors, itertools.islice(self._stream, len(self) if self._endless else None)):
            columns = batch.values() if isinstance(batch, Mapping) else batch
            yield list(columns) if isinstance(batch, Mapping | tuple | list) else [batch]

    def __len__(self) -> int:
        return self._dataset.get_dataset_size() if self._endless else len(self._dataset)

    def sink_size(self) -> int:
        """The batches in one pass."""
        return len(self)


def connect_network_with_dataset(network: Any, dataset_helper: DatasetHelper) -> Any:
    """`network` itself, which takes each batch as its arguments."""
    return network
