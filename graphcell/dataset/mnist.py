"""MNIST and Fashion-MNIST, from their IDX files."""

from __future__ import annotations

import math
import struct
from pathlib import Path
from typing import IO

import numpy as np

from graphcell.dataset.downloads import DatasetError, MissingDataError, Reader, read_files, read_up_to
from graphcell.dataset.labelled_images import LabelledImages, checked_labels
from graphcell.ir.values import NDArray

__all__ = ["FashionMnistDataset", "MnistDataset"]

MAX_ROWS = 10_000_000
_SIDE = 28
_PARTS = {"train": ["train"], "test": ["t10k"], "all": ["t10k", "train"]}


class MnistDataset(LabelledImages):
    """Columns "image", uint8 (28, 28, 1), and "label", uint32. `usage` is "train", "test" or "all"."""

    _class_names = tuple("0123456789")

    def _read(self, location: Path, usage: str) -> list[tuple[NDArray, NDArray]]:
        pairs = [(f"{part}-images-idx3-ubyte", f"{part}-labels-idx1-ubyte") for part in _PARTS[usage]]
        readers: dict[str, Reader] = {}
        for images_name, labels_name in pairs:
            readers |= {images_name: _read_images, labels_name: _read_labels}
        found, parts = read_files(location, readers, "mnist"), []
        for pair in [pair for pair in pairs if found.keys() & pair] or pairs[-1:]:
            for name in pair:
                if name not in found:
                    raise MissingDataError(f"There is no {name} or {name}.gz in {location}.")
            images, labels = (found[name] for name in pair)
            if len(images.contents) != len(labels.contents):
                raise DatasetError(
                    f"{images.path} has {len(images.contents)} images, "
                    f"but {labels.path} has {len(labels.contents)} labels."
                )
            parts.append((images.contents, labels.contents))
        return parts


class FashionMnistDataset(MnistDataset):
    """Pictures of clothes, in the files and columns of `MnistDataset`."""

    _class_names = (
        "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag",
        "Ankle boot",
    )  # fmt: skip


def _read_images(stream: IO[bytes]) -> NDArray:
    return _read_idx(stream, (_SIDE, _SIDE))[..., None]


def _read_labels(stream: IO[bytes]) -> NDArray:
    return checked_labels(_read_idx(stream, ()))


def _read_idx(stream: IO[bytes], row_shape: tuple[int, ...]) -> NDArray:
    """The header is two zeros, 8 for unsigned bytes, the rank, and each size as a big-endian uint32."""
    rank = 1 + len(row_shape)
    layout = struct.Struct(f">4x{rank}I")
    header = bytes(read_up_to(stream, layout.size))
    if not bytes([0, 0, 8, rank]).startswith(header[:4]):
        raise ValueError(f"is not a {rank}-D IDX file of bytes: it starts with {header!r}")
    if len(header) < layout.size:
        raise ValueError(
            f"is truncated: it has {len(header)} bytes, and its header alone needs {layout.size}"
        )
    shape = layout.unpack(header)
    if shape[1:] != row_shape:
        raise ValueError(f"must hold images of {_SIDE}x{_SIDE}, but has the shape {shape}")
    if not 0 < shape[0] <= MAX_ROWS:
        raise ValueError(f"claims {shape[0]:,} rows, and must have from 1 to {MAX_ROWS:,}")
    data = read_up_to(stream, (needed := math.prod(shape)) + 1)
    if len(data) < needed:
        raise ValueError(
            f"is truncated: it has {len(data)} bytes of data, and the shape {shape} needs {needed}"
        )
    if len(data) > needed:
        raise ValueError(f"has extra bytes after the {needed} that the shape {shape} needs")
    return np.frombuffer(data, np.uint8).reshape(shape)
