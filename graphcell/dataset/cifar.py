"""CIFAR-10, from its binary version or its Python version."""

from __future__ import annotations

import pickletools
import warnings
from collections import defaultdict
from pathlib import Path
from typing import IO, Any

import numpy as np

from graphcell import log
from graphcell.dataset.downloads import MissingDataError, Reader, read_files, read_up_to
from graphcell.dataset.labelled_images import CLASSES, LabelledImages, checked_labels
from graphcell.ir.values import NDArray

__all__ = ["Cifar10Dataset"]

MAX_FILE_BYTES = 2**28  # the published files have 31 MB each
_PIXELS = 3 * 32 * 32
_TRAIN, _TEST = [f"data_batch_{number}" for number in range(1, 6)], ["test_batch"]
_PARTS = {"train": _TRAIN, "test": _TEST, "all": _TRAIN + _TEST}
_PICKLED_KEYS = ("batch_label", "data", "filenames", "labels")


class Cifar10Dataset(LabelledImages):
    """Columns "image", uint8 (32, 32, 3), and "label", uint32. `usage` is "train", "test" or "all"."""

    _class_names = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")

    def _read(self, location: Path, usage: str) -> list[tuple[NDArray, NDArray]]:
        names = _PARTS[usage]
        readers: dict[str, Reader] = {f"{name}.bin": _read_binary for name in names}
        found = read_files(location, readers | dict.fromkeys(names, _read_pickled), "cifar-10-")
        parts = {name: found.get(f"{name}.bin") or found.get(name) for name in names}
        if not found:
            raise MissingDataError(f"There is no {names[0]}.bin, or archive that holds it, in {location}.")
        if missing := [name for name, part in parts.items() if part is None]:
            log.warning(f"Cifar10Dataset: {location} lacks {', '.join(missing)}, so some images are missing.")
        return [part.contents for part in parts.values() if part is not None]


def _read_binary(stream: IO[bytes]) -> tuple[NDArray, NDArray]:
    """Each record is a label, and then the red, green and blue planes."""
    data = _contents(stream)
    if not data or len(data) % (1 + _PIXELS):
        raise ValueError(
            f"is truncated, or is not CIFAR-10: its {len(data)} bytes are not records of {1 + _PIXELS} each"
        )
    records = np.frombuffer(data, np.uint8).reshape(-1, 1 + _PIXELS)
    return _images(records[:, 1:]), checked_labels(records[:, 0])


def _read_pickled(stream: IO[bytes]) -> tuple[NDArray, NDArray]:
    """Picks the labels and the pixels out of the pickle's literals. It is never run."""
    literals = _literals_by_key(_contents(stream))
    labels = literals["labels"]
    pixels = max((item for item in literals["data"] if isinstance(item, str)), key=len, default="")
    is_plain_array = "u1" in literals["data"] and "F" not in literals["data"]
    if not (labels and is_plain_array and len(pixels) == len(labels) * _PIXELS):
        raise ValueError(
            f"is not a batch of CIFAR-10, with a list of 'labels' and {_PIXELS} bytes of 'data' each"
        )
    for label in labels:
        if not isinstance(label, int) or not 0 <= label < CLASSES:
            raise ValueError(f"has the label {label!r:.20}, but the classes are 0 to {CLASSES - 1}")
    return _images(np.frombuffer(pixels.encode("latin-1"), np.uint8)), np.array(labels, np.uint8)


def _literals_by_key(pickled: bytearray) -> dict[str, list[Any]]:
    """The numbers and strings that follow each of the dict's keys. Python 2 wrote bytes as strings."""
    literals: dict[str, list[Any]] = defaultdict(list)
    key, previous = "", ""
    try:
        with warnings.catch_warnings(action="ignore"):  # of bad escapes in a damaged file
            for opcode, value, _ in pickletools.genops(bytes(pickled)):
                value = value.decode("latin-1") if isinstance(value, bytes | bytearray) else value
                if value in _PICKLED_KEYS:
                    key = value
                elif value is not None and opcode.stack_after and "GET" not in opcode.name:
                    # An array's flag for Fortran order comes just before its bytes.
                    literals[key] += (
                        ["F", value] if previous == "NEWTRUE" and isinstance(value, str) else [value]
                    )
                previous = opcode.name
    except ValueError as error:
        raise ValueError(f"is truncated, or is not a batch of CIFAR-10 ({error!s:.100})") from None
    return literals


def _contents(stream: IO[bytes]) -> bytearray:
    if len(data := read_up_to(stream, MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise ValueError(f"has more than {MAX_FILE_BYTES:,} bytes, the limit for a file of CIFAR-10")
    return data


def _images(planes: NDArray) -> NDArray:
    return np.ascontiguousarray(planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
