"""Recognises a checkpoint's format by its contents, and makes Parameters of what it holds."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from graphcell.ir.values import Array, NDArray
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.tensor.parameter import Parameter
from graphcell.train.serialization.ckpt_file import read_ckpt
from graphcell.train.serialization.errors import CheckpointError, MissingCheckpointError, unreadable
from graphcell.train.serialization.matching import load_param_into_net
from graphcell.train.serialization.safetensors_file import read_safetensors
from graphcell.train.serialization.saving import FORMATS, STRINGS_KEY, to_path

_OWNER = "load_checkpoint"
_TRAINER_STATE = "trainer/"
_PICKLE = "a pickle, such as PyTorch writes, which could run code. Save its tensors as safetensors"
_OTHER_FILES = {
    b"PK\x03\x04": f"a zip archive. Unpack it, unless it is {_PICKLE}",
    b"\x80": _PICKLE,
    b"\x1f\x8b": "gzipped. Unpack it first",
    b"\x89HDF": "an HDF5 file",
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
    b"<": "a web page. Download the file again",
}


def load_checkpoint(
    ckpt_file_name: str | os.PathLike[str],
    net: Cell | None = None,
    strict_load: bool = False,
    filter_prefix: str | Sequence[str] | None = None,
    dec_key: None = None,
    dec_mode: str = "AES-GCM",
    specify_prefix: str | Sequence[str] | None = None,
    choice_func: Callable[[str], bool] | None = None,
    crc_check: bool = False,
    format: str | None = None,
) -> dict[str, Any]:
    """Read a safetensors or `.ckpt` file into `{name: Parameter}`, and into `net` if one is given.

    Saved strings come back as `str`. A name is kept if it has no `filter_prefix`, has a `specify_prefix`
    and passes `choice_func`. A checksum is verified if the file has one, and `crc_check` demands that it
    does. The contents tell the format; `format` demands one.
    """
    if format is not None:
        format = arguments.choice(_OWNER, "format", format, FORMATS)
    if dec_key is not None:
        raise ValueError(f"{_OWNER}: encrypted checkpoints are not available, so 'dec_key' must be None.")
    dropped = _prefixes("filter_prefix", filter_prefix)
    wanted = _prefixes("specify_prefix", specify_prefix) or ("",)
    path = _find(to_path(_OWNER, ckpt_file_name), format)
    loaded = {
        name: value if isinstance(value, str) else _parameter(name, value)
        for name, value in _read(path, format, arguments.flag(_OWNER, "crc_check", crc_check)).items()
        if name.startswith(wanted)
        and not name.startswith(dropped)
        and (choice_func is None or choice_func(name))
    }
    if not loaded:
        raise unreadable(path, "it has no tensor that passes filter_prefix, specify_prefix and choice_func")
    if net is not None:
        try:
            missing, unused = load_param_into_net(net, loaded, strict_load)
        except CheckpointError as error:
            raise CheckpointError(f"{path}: {error}") from None
        if missing and len(unused) == len(loaded):
            raise unreadable(
                path, f"it is for another net. It has names like {unused[0]!r}, and the net {missing[0]!r}"
            )
    return loaded


def _prefixes(name: str, given: Any) -> tuple[str, ...]:
    prefixes = () if given is None else tuple(given) if isinstance(given, list | tuple) else (given,)
    for prefix in prefixes:
        if not arguments.instance(_OWNER, name, prefix, str, "a str or a list of them"):
            raise ValueError(f"{_OWNER}: {name!r} cannot be an empty string.")
    return prefixes


def _find(path: Path, format: str | None) -> Path:
    """`save_checkpoint` may have added a suffix to the name."""
    for candidate in path, *(Path(f"{path}.{suffix}") for suffix in ([format] if format else FORMATS)):
        if candidate.is_file():
            return candidate
    if path.exists():
        raise unreadable(path, "it is a folder" if path.is_dir() else "it is not a regular file")
    raise MissingCheckpointError(f"The checkpoint {path} does not exist.")


def _read(path: Path, wanted_format: str | None, need_checksum: bool) -> dict[str, NDArray | str]:
    format = _format_of(path)
    if wanted_format not in (None, format):
        raise unreadable(path, f"format={wanted_format!r}, but it is a {format} file")
    if format == "ckpt":
        return read_ckpt(path, need_checksum)
    arrays, metadata = read_safetensors(path, need_checksum)
    try:
        strings = {name: str(text) for name, text in json.loads(metadata.get(STRINGS_KEY, "{}")).items()}
    except (ValueError, AttributeError, RecursionError):
        raise unreadable(path, f"{STRINGS_KEY!r} in its metadata is not a JSON object") from None
    return {name: array for name, array in arrays.items() if not name.startswith(_TRAINER_STATE)} | strings


def _format_of(path: Path) -> str:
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


def _parameter(name: str, array: NDArray) -> Parameter:
    if array.dtype == bool:
        array = array.view("u1").astype(bool)  # native code relies on 0 and 1
    parameter = Parameter._wrap(Array(array))  # nothing else holds the array, so it needs no copy
    parameter.name, parameter.requires_grad = name, True
    return parameter
