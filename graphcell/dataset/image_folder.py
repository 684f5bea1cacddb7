"""Image files, in a folder for each class."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphcell.dataset.columns import Column, for_each, to_workers
from graphcell.dataset.downloads import DatasetError, MissingDataError, to_location
from graphcell.dataset.source import Rows, Source
from graphcell.dataset.stages import Ticket
from graphcell.dataset.vision.decoding import EXTENSIONS, Decode
from graphcell.ir.values import NDArray
from graphcell.nn import arguments

__all__ = ["ImageFolderDataset"]


class ImageFolderDataset(Source):
    """Columns "image", a file's bytes or with `decode` its RGB pixels, and "label", int32.

    Labels count the folders in sorted order, unless `class_indexing` picks folders and gives their labels.
    Hidden files, and those without one of the `extensions` of images, are left out.
    `num_parallel_workers` threads read and decode.
    """

    def __init__(
        self,
        dataset_dir: str | os.PathLike[str],
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        extensions: Sequence[str] | None = None,
        class_indexing: Mapping[str, int] | None = None,
        decode: bool = False,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        root = to_location(self, dataset_dir).absolute()
        if not root.is_dir():
            raise DatasetError(f"{root} is not a folder. If it is an archive, unpack it first.")
        if extensions is not None:
            arguments.instance(self, "extensions", extensions, list | tuple | set, 'a list, such as [".jpg"]')
        endings = tuple(ending.lower() for ending in extensions or EXTENSIONS)
        classes = self._find_classes(root, class_indexing)
        files = [(path, label) for name, label in classes.items() for path in _files(root / name, endings)]
        if not files:
            raise MissingDataError(
                f"{root} must have a folder for each class, with files that end in {endings}."
            )
        stage = _Files(files, arguments.flag(self, "decode", decode), to_workers(self, num_parallel_workers))
        super().__init__(stage, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id)
        self._classes = classes

    def _find_classes(self, root: Path, class_indexing: Mapping[str, int] | None) -> dict[str, int]:
        folders = [entry.name for entry in _visible(root) if entry.is_dir()]
        if not class_indexing:
            return {name: label for label, name in enumerate(folders)}
        arguments.instance(self, "class_indexing", class_indexing, Mapping, "a dict")
        if unknown := [name for name in class_indexing if name not in folders]:
            raise MissingDataError(f"{root} has no folder {unknown[0]!r}. It has {folders}.")
        chosen = [name for name in folders if name in class_indexing]
        return {
            name: arguments.integer(self, "class_indexing", class_indexing[name], None) for name in chosen
        }


class _Files(Rows):
    def __init__(self, files: list[tuple[str, int]], decode: bool, workers: int) -> None:
        super().__init__(("image", "label"), len(files))
        self.files, self.decode, self.workers = files, decode, workers

    def load(self, tickets: Sequence[Ticket]) -> list[Column]:
        paths, labels = zip(*(self.files[index] for _, index in tickets))
        return [for_each(self._read, paths, self.workers), np.array(labels, np.int32)]

    def _read(self, path: str) -> NDArray:
        data = np.fromfile(path, np.uint8)
        try:
            return Decode()(data) if self.decode else data
        except ValueError as error:
            raise DatasetError(f"{path}: {error}") from None

    def describe(self, ticket: Ticket) -> str:
        return self.files[ticket[1]][0]


def _visible(folder: str | Path) -> list[os.DirEntry[str]]:
    entries = [entry for entry in os.scandir(folder) if not entry.name.startswith((".", "__MACOSX"))]
    return sorted(entries, key=lambda entry: entry.name)


def _files(folder: str | Path, endings: tuple[str, ...]) -> Iterator[str]:
    for entry in _visible(folder):
        if entry.is_dir(follow_symlinks=False):
            yield from _files(entry.path, endings)
        elif entry.name.lower().endswith(endings):
            yield entry.path
