"""The Trainer's checkpoint as a safetensors file.

Weights are stored under their own names, so that `load_checkpoint` reads them. All else is one JSON document
in the metadata, whose arrays are the tensors named "trainer/0", "trainer/1" and so on.
"""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.values import NDArray
from graphcell.tensor.tensor import Tensor
from graphcell.train.serialization import CheckpointError
from graphcell.train.serialization.ckpt_file import read_ckpt
from graphcell.train.serialization.errors import other_version, unreadable
from graphcell.train.serialization.formats import TRAINER_PREFIX, TRAINER_VERSION_KEY, find, format_of
from graphcell.train.serialization.safetensors_file import read_metadata, read_safetensors, write_safetensors

VERSION = "1"
_STATE_KEY = "trainer_state"
_STORABLE_DTYPES = {dtype.name for dtype in dtypes.ALL} - {"complex128"}
# How each kind is made: from the tensor that it names, or from its decoded content.
_FROM_ARRAY: dict[str, Callable[[NDArray], Any]] = {
    "array": np.array,
    "tensor": Tensor,
    "scalar": lambda array: array[()],
    "bytes": lambda array: array.tobytes(),
}
_FROM_CONTENT: dict[str, Callable[[Any], Any]] = {
    "dict": dict,
    "tuple": tuple,
    "set": set,
    "path": Path,
    "dtype": dtypes.from_name,
    "namespace": lambda items: argparse.Namespace(**items),
}


def write(path: Path, checkpoint: Mapping[str, Any]) -> None:
    arrays: dict[str, NDArray] = {}
    state = {key: _encoded(value, arrays, key) for key, value in checkpoint.items() if key != "state_dict"}
    weights = {name: np.asarray(value) for name, value in checkpoint["state_dict"].items()}
    write_safetensors(path, weights | arrays, {TRAINER_VERSION_KEY: VERSION, _STATE_KEY: json.dumps(state)})


def read(path: Path) -> dict[str, Any]:
    """A file that no Trainer wrote is read as weights alone."""
    path = find(path)
    if format_of(path) == "ckpt":
        return {"state_dict": {name: x for name, x in read_ckpt(path).items() if not isinstance(x, str)}}
    arrays, metadata = read_safetensors(path)
    if (version := metadata.get(TRAINER_VERSION_KEY, VERSION)) != VERSION:
        raise unreadable(path, other_version(version, VERSION))
    try:
        document = json.loads(metadata.get(_STATE_KEY, "{}"))
        state = {key: _decoded(value, arrays) for key, value in document.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CheckpointError(f"The Trainer's state in {path} is corrupt: {error!r}.") from None
    weights = {name: array for name, array in arrays.items() if not name.startswith(TRAINER_PREFIX)}
    return state | {"state_dict": weights}


def has_weights_only(path: Path) -> bool:
    """From its header. False for a damaged file or a later version, which `read` then reports."""
    try:
        if format_of(path) == "ckpt":
            return True
        metadata = read_metadata(path)
        if metadata is None or metadata.get(TRAINER_VERSION_KEY, VERSION) != VERSION:
            return False
        return "optimizer_states" not in json.loads(metadata.get(_STATE_KEY, "{}"))
    except (ValueError, TypeError, RecursionError):
        return False


def is_storable(value: Any) -> bool:
    try:
        _encoded(value, {}, "")
    except (TypeError, RecursionError):
        return False
    return True


def _encoded(value: Any, arrays: dict[str, NDArray], where: str) -> Any:
    """JSON's scalars and lists stand for themselves. Anything else is an object of one key, its kind."""
    match value:
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [_encoded(item, arrays, where) for item in value]
        case tuple() | set():
            return {"set" if isinstance(value, set) else "tuple": _encoded(list(value), arrays, where)}
        case Mapping():
            pairs = [(key, item, f"{where}[{key!r}]") for key, item in value.items()]
            return {"dict": [_encoded([key, item], arrays, place) for key, item, place in pairs]}
        case argparse.Namespace():
            return {"namespace": _encoded(vars(value), arrays, where)}
        case os.PathLike():
            return {"path": os.fsdecode(value)}
        case dtypes.DType():
            return {"dtype": value.name}
        case bytes():
            return {"bytes": _stored(np.frombuffer(value, np.uint8), arrays)}
    if hasattr(type(value), "__array__") and (array := np.asarray(value)).dtype.name in _STORABLE_DTYPES:
        kind = (
            "tensor" if isinstance(value, Tensor) else "scalar" if isinstance(value, np.generic) else "array"
        )
        return {kind: _stored(array, arrays)}
    raise TypeError(
        f"A checkpoint cannot hold {where}, a {type(value).__name__}. Nothing is pickled: "
        "use numbers, strings, bytes, paths, tensors, arrays, lists, tuples, sets and dicts."
    )


def _stored(array: NDArray, arrays: dict[str, NDArray]) -> str:
    name = f"{TRAINER_PREFIX}{len(arrays)}"
    arrays[name] = array
    return name


def _decoded(value: Any, arrays: Mapping[str, NDArray]) -> Any:
    if isinstance(value, list):
        return [_decoded(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in _FROM_ARRAY:
        return _FROM_ARRAY[kind](arrays[content])
    return _FROM_CONTENT[kind](_decoded(content, arrays))
