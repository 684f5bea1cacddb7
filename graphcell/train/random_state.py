"""The random generators that a run depends on, and their states."""

from __future__ import annotations

import random
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphcell.nn.cell import Cell
from graphcell.tensor.primitive import Primitive
from graphcell.tensor.random import _global_stream
from graphcell.tensor.tensor import Tensor

Generators = dict[str, Any]  # by a name that is the same in another process
_RANK_STRIDE = 2**48  # a stream counts its draws, and none makes this many


def of_libraries() -> Generators:
    found: Generators = {"python": random, "numpy": np.random}
    if torch := sys.modules.get("torch"):
        found["torch"] = torch.default_generator
    return found


def of_process() -> Generators:
    return of_libraries() | {"graphcell": _global_stream}


def held_by(owner: Any, path: str) -> Generators:
    """Those among the attributes of `owner`, and the streams of its operators that have their own seed."""
    kinds = (np.random.Generator, np.random.RandomState, random.Random)
    torch = sys.modules.get("torch")
    found = {}
    for name, value in getattr(owner, "__dict__", {}).items():
        if isinstance(value, Primitive) and (stream := getattr(value, "_stream", None)) is not None:
            found[f"{path}.{name}"] = stream
        elif isinstance(value, kinds) or (torch and isinstance(value, torch.Generator)):
            found[f"{path}.{name}"] = value
    return {name: value for name, value in found.items() if not isinstance(value, random.SystemRandom)}


def of_model(model: Cell) -> Generators:
    cells = model.cells_and_names("model")
    return {name: generator for path, cell in cells for name, generator in held_by(cell, path).items()}


def states(generators: Generators) -> dict[str, Any]:
    return {name: _state(generator) for name, generator in generators.items()}


def restore(generators: Generators, saved: Mapping[str, Any]) -> None:
    for name in generators.keys() & saved.keys():
        _set_state(generators[name], saved[name])


def branch_stream(first_ranks_key: int, rank: int) -> None:
    """Give this rank draws of its own, for Dropout say, that follow from rank 0's seed."""
    _set_state(_global_stream, (first_ranks_key + rank * _RANK_STRIDE) % 2**64)


def stream_key() -> int:
    return _state(_global_stream)


def _state(generator: Any) -> Any:
    if isinstance(generator, Tensor):
        return int(generator)
    if generator is random or isinstance(generator, random.Random):
        version, words, gauss = generator.getstate()
        return version, np.array(words, np.uint32), gauss
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.get_state().numpy()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, Tensor):
        generator.assign_value(Tensor(np.uint64(state)))
    elif generator is random or isinstance(generator, random.Random):
        version, words, gauss = state
        generator.setstate((version, tuple(words.tolist()), gauss))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif generator is np.random or isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.set_state(sys.modules["torch"].from_numpy(state.copy()))
