"""A model's Parameters as arrays by attribute path, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphcell.ir.values import NDArray
from graphcell.nn.cell import Cell
from graphcell.tensor.parameter import Parameter
from graphcell.train.serialization import CheckpointError
from graphcell.train.serialization.matching import assign, whole_array


def arrays_of(model: Cell) -> dict[str, NDArray]:
    return {path: np.array(whole_array(parameter)) for path, parameter in model.parameters_and_names()}


def matched(model: Cell, arrays: Mapping[str, Any], strict: bool = True) -> list[tuple[Parameter, NDArray]]:
    parameters = dict(model.parameters_and_names())
    missing = sorted(parameters.keys() - arrays.keys())
    extra = _without_optimizers(sorted(arrays.keys() - parameters.keys()))
    if strict and (missing or extra):
        raise CheckpointError(
            f"The weights do not fit {type(model).__name__}. "
            f"Missing: {', '.join(missing) or 'none'}. Unexpected: {', '.join(extra) or 'none'}."
        )
    return [(parameter, np.asarray(arrays[path])) for path, parameter in parameters.items() if path in arrays]


def _without_optimizers(paths: list[str]) -> list[str]:
    """One that `configure_optimizers` keeps as an attribute is saved, but a new model does not have it."""
    counting = [path.removesuffix("global_step") for path in paths if path.endswith(".global_step")]
    optimizers = [own for own in counting if any(path.startswith(f"{own}learning_rate") for path in paths)]
    return [path for path in paths if not path.startswith(tuple(optimizers))]


def load(model: Cell, arrays: Mapping[str, Any], strict: bool = True) -> None:
    assign(matched(model, arrays, strict))
