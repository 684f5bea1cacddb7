"""Puts Parameters together from the ranks' slices, under MindSpore's names.

Slices come from `local_slice`, or from a net that was compiled with `auto_parallel_mode`. A job's own
checkpoints hold whole tensors, which these functions pass on.
"""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphcell.context import _parallel
from graphcell.ir.values import NDArray
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.parallel import strategy_file
from graphcell.parallel.device_matrix import mapped_layout, matrix_and_maps
from graphcell.parallel.slices import whole_array
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.tensor import Tensor
from graphcell.train.serialization.loading import load_checkpoint
from graphcell.train.serialization.matching import load_param_into_net
from graphcell.transforms.parameter_slices import restore

PathLike = str | os.PathLike[str]


def build_searched_strategy(strategy_filename: PathLike) -> dict[str, tuple[Any, ...]]:
    """The layout of each Parameter in a strategy file, in the form of `Cell.parameter_layout_dict`."""
    arguments.instance(
        "build_searched_strategy", "strategy_filename", strategy_filename, str | os.PathLike, "a path"
    )
    contents, found = strategy_file.read(strategy_filename), {}
    for name, (shape, layout) in contents.layouts.items():
        matrix, (tensor_map,) = matrix_and_maps([layout], contents.devices)
        found[name] = (matrix, tensor_map, [dim // n for dim, n in zip(shape, layout.counts)], 0, True, "")
    return found


def merge_sliced_parameter(
    sliced_parameters: Sequence[Parameter], strategy: Mapping[str, tuple[Any, ...]] | None = None
) -> Parameter:
    """The whole Parameter, from every rank's slice of it, in the order of the ranks.

    `strategy` comes from `build_searched_strategy`. Without it, the slices are joined along dimension 0.
    """
    owner = "merge_sliced_parameter"
    for each in arguments.instance(owner, "sliced_parameters", sliced_parameters, list | tuple, "a list"):
        arguments.instance(owner, "sliced_parameters", each, Parameter, "a list of Parameters")
    arguments.instance(owner, "strategy", strategy, Mapping | None, "a dict")
    kinds = {(each.name, each.dtype.name) for each in sliced_parameters}
    if len(kinds) != 1:
        raise ValueError(f"{owner} needs slices that have one name and dtype, got {sorted(kinds)}.")
    first, parts = sliced_parameters[0], [whole_array(each) for each in sliced_parameters]
    if strategy is not None and first.name not in strategy:
        raise KeyError(f"The strategy has no layout for the Parameter {first.name!r}.")
    whole = np.concatenate(parts) if strategy is None else _merged(first.name, parts, strategy[first.name])
    return Parameter(Tensor(whole), first.name, first.requires_grad, first.layerwise_parallel)


def _merged(name: str, parts: Sequence[NDArray], described: tuple[Any, ...]) -> NDArray:
    matrix, tensor_map, slice_shape, *_ = described
    layout, devices = mapped_layout(matrix, tensor_map), math.prod(matrix)
    shape = tuple(dim * count for dim, count in zip(slice_shape, layout.counts, strict=True))
    shapes = sorted({part.shape for part in parts})
    if shapes == [shape]:
        return parts[0]
    if shapes != [tuple(slice_shape)] or len(parts) != devices:
        raise ValueError(
            f"The layout of {name!r} needs {devices} slices of the shape {tuple(slice_shape)}, "
            f"got {len(parts)} of {' and '.join(map(str, shapes))}."
        )
    return layout.assemble(parts)


def load_distributed_checkpoint(
    network: Cell,
    checkpoint_filenames: Sequence[PathLike],
    predict_strategy: Mapping[str, Any] | None = None,
    train_strategy_filename: PathLike | None = None,
    strict_load: bool = False,
    dec_key: None = None,
    dec_mode: str = "AES-GCM",
) -> None:
    """Merge the ranks' checkpoints, which are given in order, and load the whole tensors into `network`.

    The strategy file defaults to the context's `strategy_ckpt_load_file`. A tensor without a layout there
    comes from the first checkpoint. `predict_strategy` is not needed: a sharded call slices the net anew.
    """
    owner = "load_distributed_checkpoint"
    arguments.instance(owner, "network", network, Cell, "a Cell")
    arguments.instance(owner, "predict_strategy", predict_strategy, Mapping | None, "a dict")
    if not arguments.instance(owner, "checkpoint_filenames", checkpoint_filenames, list | tuple, "a list"):
        raise ValueError(f"{owner} needs at least one checkpoint.")
    path = train_strategy_filename or _parallel.strategy_ckpt_load_file
    strategy = build_searched_strategy(path) if path else {}
    ranks = [load_checkpoint(name, dec_key=dec_key, dec_mode=dec_mode) for name in checkpoint_filenames]
    wholes = {
        name: merge_sliced_parameter([each[name] for each in ranks if name in each], strategy)
        for name in ranks[0]
        if name in strategy
    }
    restore(network)
    load_param_into_net(network, ranks[0] | wholes, strict_load)
