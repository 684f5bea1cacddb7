"""Gathers what is to be saved, and picks the format."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphcell.ir.values import NDArray
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.parallel.job import current_job
from graphcell.parallel.slices import is_sliced
from graphcell.tensor.arguments import kind_of
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.tensor import Tensor
from graphcell.train.serialization.ckpt_file import write_ckpt
from graphcell.train.serialization.formats import FORMATS, STRINGS_KEY, to_path
from graphcell.train.serialization.matching import whole_array
from graphcell.train.serialization.safetensors_file import write_safetensors

_OWNER = "save_checkpoint"


def save_checkpoint(
    save_obj: Any,
    ckpt_file_name: str | os.PathLike[str],
    integrated_save: bool = True,
    async_save: bool = False,
    append_dict: Mapping[str, Any] | None = None,
    enc_key: None = None,
    enc_mode: str = "AES-GCM",
    choice_func: Callable[[str], bool] | None = None,
    crc_check: bool = False,
    format: str | None = None,
) -> None:
    """Write a Cell, a dict of tensors, or a list of Parameters or of `{"name": ..., "data": ...}`.

    `format` is "ckpt" or "safetensors". By default the name's suffix decides, and a name with neither
    suffix gets one. `append_dict` adds numbers, strings and tensors, and `choice_func(name)` says which
    tensors of `save_obj` to keep. `crc_check` adds a checksum to a `.ckpt`; safetensors always gets one.
    The file is complete when the call returns, whatever `async_save` says. `enc_key` is refused, so
    `enc_mode` is not used.

    If a plan has sliced the tensors, every rank must call this, and the file gets them whole.
    """
    path, format = _destination(ckpt_file_name, format)
    arguments.flag(_OWNER, "async_save", async_save)
    arguments.flag(_OWNER, "crc_check", crc_check)
    if not arguments.flag(_OWNER, "integrated_save", integrated_save):
        raise ValueError(f"{_OWNER}: integrated_save=False is not available. A file holds whole tensors.")
    if enc_key is not None:
        raise ValueError(f"{_OWNER}: encrypted checkpoints are not available, so 'enc_key' must be None.")
    chosen = [(name, data) for name, data in _named(save_obj) if choice_func is None or choice_func(name)]
    if append_dict is not None:
        chosen += arguments.instance(_OWNER, "append_dict", append_dict, Mapping, "a dict").items()
    values: dict[str, NDArray | str] = {}
    for name, data in chosen:
        if not isinstance(name, str):
            raise TypeError(f"{_OWNER}: a name must be a str, got {name!r}.")
        if name in values:
            raise ValueError(f"{_OWNER} got the name {name!r} twice.")
        values[name] = _storable(name, data)
    if not values:
        raise ValueError(f"{_OWNER} has nothing to save: it got no Parameters.")
    if not any(isinstance(data, Tensor) and is_sliced(data) for _, data in chosen):
        _write(path, format, values, crc_check)
        return
    job = current_job()
    if job.all_gather(os.path.abspath(path)).index(os.path.abspath(path)) == job.rank:
        _write(path, format, values, crc_check)
    job.barrier()


def _write(path: Path, format: str, values: Mapping[str, NDArray | str], checksum: bool) -> None:
    if format == "ckpt":
        write_ckpt(path, values, checksum)
    else:
        arrays = {name: value for name, value in values.items() if not isinstance(value, str)}
        strings = {name: value for name, value in values.items() if isinstance(value, str)}
        write_safetensors(path, arrays, {STRINGS_KEY: json.dumps(strings)} if strings else {})


def _destination(name: Any, format: str | None) -> tuple[Path, str]:
    path = to_path(_OWNER, name)
    suffix = path.suffix[1:].lower()
    if format is None:
        format = suffix if suffix in FORMATS else "ckpt"
    format = arguments.choice(_OWNER, "format", format, FORMATS)
    if path.is_dir() or os.fsdecode(name).endswith(os.sep):
        raise IsADirectoryError(f"{_OWNER} needs the name of a file, and {path} is a folder.")
    return path if suffix in FORMATS else path.with_name(f"{path.name}.{format}"), format


def _named(source: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(source, Cell):
        yield from source.parameters_dict().items()
    elif isinstance(source, Mapping):
        yield from source.items()
    elif isinstance(source, list | tuple):
        for item in source:
            match item:
                case Parameter():
                    yield item.name, item
                case {"name": name, "data": data}:
                    yield name, data
                case _:
                    raise TypeError(
                        f"{_OWNER}: a list must hold Parameters, or dicts of 'name' and 'data', "
                        f"not {kind_of(item)}."
                    )
    else:
        raise TypeError(f"{_OWNER}: 'save_obj' must be a Cell, a dict or a list, not {kind_of(source)}.")


def _storable(name: str, data: Any) -> NDArray | str:
    if isinstance(data, str):
        return data
    if not isinstance(data, Tensor | np.ndarray | np.generic | int | float):
        raise TypeError(f"{_OWNER}: {name!r} must be a tensor, a number or a str, not {kind_of(data)}.")
    return whole_array(data if isinstance(data, Tensor) else Tensor(data))
