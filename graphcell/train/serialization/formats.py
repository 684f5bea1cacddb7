"""Finds a checkpoint's file, and tells its format from its contents."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from graphcell.nn import arguments
from graphcell.train.serialization.errors import MissingCheckpointError, unreadable

FORMATS = ("ckpt", "safetensors")
STRINGS_KEY = "graphcell.strings"  # in safetensors' metadata, since its tensors cannot hold text
TRAINER_VERSION_KEY = "trainer_version"  # in the metadata of a Trainer's file
TRAINER_PREFIX = "trainer/"  # of the tensors in it that are not weights
_PICKLE = "a pickle, such as PyTorch writes, which could run code. Save its tensors as safetensors"
_OTHER_FILES = {
    b"PK\x03\x04": f"a zip archive. Unpack it, unless it is {_PICKLE}",
    b"\x80": _PICKLE,
    b"\x1f\x8b": "gzipped. Unpack it first",
    b"\x89HDF": "an HDF5 file",
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
    b"<": "a web page. Download the file again",
}


def to_path(owner: str, name: Any, argument: str = "ckpt_file_name") -> Path:
    arguments.instance(owner, argument, name, str | os.PathLike, "a path")
    return Path(os.path.expanduser(os.fsdecode(name)))


def find(path: Path, format: str | None = None) -> Path:
    """`save_checkpoint` may have added a suffix to the name."""
    for candidate in path, *(Path(f"{path}.{suffix}") for suffix in ([format] if format else FORMATS)):
        if candidate.is_file():
            return candidate
    if path.exists():
        raise unreadable(path, "it is a folder" if path.is_dir() else "it is not a regular file")
    raise MissingCheckpointError(f"The checkpoint {path} does not exist.")


def format_of(path: Path) -> str:
    with open(path, "rb") as file:
        start = file.read(32)
    if start[4:9] == b"\0\0\0\0{":  # the high half of the header's length, and the header
        return "safetensors"
    if start.startswith(b"\n"):  # the tag of an entry
        return "ckpt"
    for magic, kind in _OTHER_FILES.items():
        if start.startswith(magic):
            raise unreadable(path, f"it is {kind}")
    if not start:
        raise unreadable(path, "it is empty")
    raise unreadable(path, f"it is neither safetensors nor MindSpore's format: it starts with {start[:16]!r}")
