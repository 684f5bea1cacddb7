"""Makes Parameters of what a checkpoint holds."""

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
from graphcell.train.serialization.errors import CheckpointError, unreadable
from graphcell.train.serialization.formats import (
    FORMATS,
    STRINGS_KEY,
    TRAINER_PREFIX,
    TRAINER_VERSION_KEY,
    find,
    format_of,
    to_path,
)
from graphcell.train.serialization.matching import load_param_into_net
from graphcell.train.serialization.safetensors_file import read_safetensors

_OWNER = "load_checkpoint"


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
    does. The contents tell the format; `format` demands one. `dec_key` is refused, so `dec_mode` is not used.
    """
    if format is not None:
        format = arguments.choice(_OWNER, "format", format, FORMATS)
    if dec_key is not None:
        raise ValueError(f"{_OWNER}: encrypted checkpoints are not available, so 'dec_key' must be None.")
    dropped = _prefixes("filter_prefix", filter_prefix)
    wanted = _prefixes("specify_prefix", specify_prefix) or ("",)
    path = find(to_path(_OWNER, ckpt_file_name), format)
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


def _read(path: Path, wanted_format: str | None, need_checksum: bool) -> dict[str, NDArray | str]:
    format = format_of(path)
    if wanted_format not in (None, format):
        raise unreadable(path, f"format={wanted_format!r}, but it is a {format} file")
    if format == "ckpt":
        return read_ckpt(path, need_checksum)
    arrays, metadata = read_safetensors(path, need_checksum)
    try:
        strings = {name: str(text) for name, text in json.loads(metadata.get(STRINGS_KEY, "{}")).items()}
    except (ValueError, AttributeError, RecursionError):
        raise unreadable(path, f"{STRINGS_KEY!r} in its metadata is not a JSON object") from None
    if TRAINER_VERSION_KEY in metadata:
        arrays = {name: array for name, array in arrays.items() if not name.startswith(TRAINER_PREFIX)}
    return {**arrays, **strings}


def _parameter(name: str, array: NDArray) -> Parameter:
    if array.dtype == bool:
        array = array.view("u1").astype(bool)  # native code relies on 0 and 1
    parameter = Parameter._wrap(Array(array))  # nothing else holds the array, so it needs no copy
    parameter.name, parameter.requires_grad = name, True
    return parameter
