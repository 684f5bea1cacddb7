"""What MNIST and CIFAR share: small images and their labels, read into memory from a few files."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from graphcell.dataset.downloads import to_location
from graphcell.dataset.source import Arrays, Source
from graphcell.ir.values import NDArray
from graphcell.nn import arguments

CLASSES = 10


class LabelledImages(Source):
    _class_names: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        dataset_dir: str | os.PathLike[str],
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        usage = "all" if usage is None else arguments.choice(self, "usage", usage, ("train", "test", "all"))
        images, labels = zip(*self._read(to_location(self, dataset_dir), usage))
        stage = Arrays(("image", "label"), [np.concatenate(images), np.concatenate(labels, dtype=np.uint32)])
        super().__init__(stage, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id)
        self._classes = {name: label for label, name in enumerate(self._class_names)}

    def _read(self, location: Path, usage: str) -> list[tuple[NDArray, NDArray]]:
        """The images and labels of each part."""
        raise NotImplementedError


def checked_labels(labels: NDArray) -> NDArray:
    if labels.max() >= CLASSES:
        raise ValueError(f"has the label {labels.max()}, but the classes are 0 to {CLASSES - 1}")
    return labels
