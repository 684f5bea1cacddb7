"""The safetensors format, through its own library. Our files add a version and a checksum as metadata."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from graphcell.atomic import replacing
from graphcell.ir import dtypes
from graphcell.ir.values import NDArray
from graphcell.train.serialization.errors import other_version, unreadable

VERSION = "1"
_VERSION_KEY, _CHECKSUM_KEY = "graphcell.version", "graphcell.crc32"
_DTYPES = ("BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "BF16", "F16", "F32", "F64", "C64")


def write_safetensors(
    path: str | os.PathLike[str], arrays: Mapping[str, NDArray], metadata: Mapping[str, str] | None = None
) -> None:
    for name, array in arrays.items():
        if array.dtype.name == "complex128":
            raise TypeError(f"safetensors cannot hold {name!r}, which is complex128. Use format='ckpt'.")
        if name == "__metadata__":
            raise ValueError(f"safetensors keeps the name {name!r} for itself.")
    # The library reads an array's memory as it lies, whatever its strides are.
    dense = {name: np.asarray(a, a.dtype.newbyteorder("="), order="C") for name, a in arrays.items()}
    notes = dict(metadata or {})
    notes |= {_VERSION_KEY: VERSION, _CHECKSUM_KEY: _checksum(dense, notes)}
    with replacing(path) as draft:
        try:
            safetensors.numpy.save_file(dense, draft, notes)
        except safetensors.SafetensorError as error:
            raise OSError(f"Cannot write the checkpoint {os.fspath(path)}: {error}.") from None


def read_safetensors(
    path: str | os.PathLike[str], need_checksum: bool = False
) -> tuple[dict[str, NDArray], dict[str, str]]:
    """The arrays, and the metadata that the writer gave."""
    try:
        # Opening checks each shape against its offsets, and those against the length of the file.
        with safetensors.safe_open(os.fspath(path), "np") as file:
            metadata = dict(file.metadata() or {})
            if (version := metadata.pop(_VERSION_KEY, VERSION)) != VERSION:
                raise ValueError(other_version(version, VERSION))
            arrays = {}
            for name in file.keys():
                if (dtype := file.get_slice(name).get_dtype()) not in _DTYPES:
                    raise ValueError(f"{name!r} has the type {dtype}, which a Tensor cannot hold")
                arrays[name] = tensor_in(file, name)
    except safetensors.SafetensorError as error:
        raise unreadable(path, f"it is a truncated or damaged safetensors file ({error})") from None
    except (ValueError, OverflowError) as error:
        raise unreadable(path, error) from None
    checksum = metadata.pop(_CHECKSUM_KEY, None)
    if checksum is None and need_checksum:
        raise unreadable(path, "crc_check=True, but it was saved without a checksum")
    if checksum is not None and checksum != _checksum(arrays, metadata):
        raise unreadable(path, f"its contents do not match their checksum, {_CHECKSUM_KEY!r} in its metadata")
    return arrays, metadata


def read_metadata(path: str | os.PathLike[str]) -> dict[str, str] | None:
    """Unchecked, and without the tensors. None if the file cannot be opened."""
    try:
        with safetensors.safe_open(os.fspath(path), "np") as file:
            return dict(file.metadata() or {})
    except (safetensors.SafetensorError, OSError):
        return None


def _checksum(arrays: Mapping[str, NDArray], metadata: Mapping[str, str]) -> str:
    names = sorted(arrays)
    types = [(name, arrays[name].dtype.name, arrays[name].shape) for name in names]
    crc = zlib.crc32(json.dumps([types, sorted(metadata.items())]).encode())
    for name in names:
        crc = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


def tensor_in(file: Any, name: str) -> NDArray:
    if file.get_slice(name).get_dtype() == "BF16":
        _ = dtypes.bfloat16.numpy  # safetensors asks NumPy for it by name, which works only after this
    return file.get_tensor(name)
