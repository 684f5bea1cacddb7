"""The Trainer's checkpoint as a safetensors file.

Weights are stored under their own names, so that `load_checkpoint` reads them. All else is one JSON document
in the metadata, whose arrays are the tensors named "trainer/0", "trainer/1" and so on.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphcell.ir.values import NDArray
from graphcell.tensor.tensor import Tensor
from graphcell.train.serialization import CheckpointError
from graphcell.train.serialization.safetensors_file import read_safetensors, write_safetensors

VERSION = 1
_VERSION_KEY, _STATE_KEY, _PREFIX = "trainer_version", "trainer_state", "trainer/"
_SEQUENCES = {"tuple": tuple, "set": set}


def write(path: str | os.PathLike[str], checkpoint: Mapping[str, Any]) -> None:
    arrays: dict[str, NDArray] = {}
    state = {key: _encoded(value, arrays, key) for key, value in checkpoint.items() if key != "state_dict"}
    weights = {name: np.asarray(value) for name, value in checkpoint["state_dict"].items()}
    write_safetensors(path, weights | arrays, {_VERSION_KEY: str(VERSION), _STATE_KEY: json.dumps(state)})


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Any other safetensors file is read as weights alone."""
    arrays, metadata = read_safetensors(path)
    if (version := metadata.get(_VERSION_KEY, str(VERSION))) != str(VERSION):
        raise CheckpointError(
            f"{path} is a Trainer checkpoint of version {version}, but this graphcell reads {VERSION}."
        )
    try:
        state = {
            key: _decoded(value, arrays) for key, value in json.loads(metadata.get(_STATE_KEY, "{}")).items()
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CheckpointError(f"The Trainer's state in {path} is corrupt: {error!r}.") from None
    return state | {"state_dict": {name: a for name, a in arrays.items() if not name.startswith(_PREFIX)}}


def is_storable(value: Any) -> bool:
    try:
        _encoded(value, {}, "")
    except (TypeError, RecursionError):
        return False
    return True


def _encoded(value: Any, arrays: dict[str, NDArray], where: str) -> Any:
    """JSON's scalars and lists stand for themselves. Anything else is an object of one key, its kind."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encoded(item, arrays, where) for item in value]
    if isinstance(value, tuple | set):
        return {"set" if isinstance(value, set) else "tuple": _encoded(list(value), arrays, where)}
    if isinstance(value, Mapping):
        items = [
            [_encoded(k, arrays, where), _encoded(v, arrays, f"{where}[{k!r}]")] for k, v in value.items()
        ]
        return {"dict": items}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return _encoded(value.item(), arrays, where)
    if hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind not in "OSUMm":
        name = f"{_PREFIX}{len(arrays)}"
        arrays[name] = array
        return {"tensor" if isinstance(value, Tensor) else "array": name}
    raise TypeError(
        f"A checkpoint cannot hold {where}, a {type(value).__name__}. Nothing is pickled: "
        "use numbers, strings, tensors, arrays, lists, tuples, sets and dicts."
    )


def _decoded(value: Any, arrays: Mapping[str, NDArray]) -> Any:
    if isinstance(value, list):
        return [_decoded(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return np.array(arrays[content])
    if kind == "tensor":
        return Tensor(arrays[content])
    return dict(_decoded(content, arrays)) if kind == "dict" else _SEQUENCES[kind](_decoded(content, arrays))
