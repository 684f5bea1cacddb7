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

    With a positive `sink_size` it gives that many batches instead, going on from where the last one stopped,
    and starting the dataset again when it ends. Batches always pass through Python, so `dataset_sink_mode`
    and `epoch_num` change nothing.
    """

    def __init__(self, dataset: Any, dataset_sink_mode: bool = True, sink_size: int = -1, epoch_num: int = 1):
        if not hasattr(dataset, "__iter__"):
            raise TypeError(f"The dataset must be an iterable of batches, not {type(dataset).__name__}.")
        arguments.flag(self, "dataset_sink_mode", dataset_sink_mode)
        if arguments.integer(self, "sink_size", sink_size, -1) == 0:
            raise ValueError("'sink_size' must be -1 or positive, not 0.")
        self._dataset = dataset
        self._steps = sink_size if sink_size > 0 else None
        if self._steps is None and length_of(dataset) is None and hasattr(dataset, "get_dataset_size"):
            self._steps = dataset.get_dataset_size()  # it repeats for ever
        self._stream: Iterator[Any] | None = None  # which goes on from pass to pass

    def __iter__(self) -> Iterator[list[Any]]:
        self._stream = self._stream or _cycled(self._dataset)
        batches = self._dataset if self._steps is None else itertools.islice(self._stream, self._steps)
        for batch in map(as_tensors, batches):
            columns = batch.values() if isinstance(batch, Mapping) else batch
            yield list(columns) if isinstance(batch, Mapping | tuple | list) else [batch]

    def __len__(self) -> int:
        return len(self._dataset) if self._steps is None else self._steps

    def _release(self) -> None:
        """Let go of a pass that is under way, and so of its threads."""
        self._stream = None

    def sink_size(self) -> int:
        """The batches in one pass."""
        return len(self)


def _cycled(dataset: Any) -> Iterator[Any]:
    while True:
        is_empty = True
        for batch in dataset:
            is_empty = False
            yield batch
        if is_empty:
            raise ValueError("The dataset has run out before the end of an epoch of `sink_size` steps.")


def connect_network_with_dataset(network: Any, dataset_helper: DatasetHelper) -> Any:
    """`network` itself, which takes each batch as its arguments."""
    return network
