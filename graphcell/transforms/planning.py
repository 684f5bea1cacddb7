"""`plan`: parses a call, and hands its graph to the planner."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from graphcell.frontend.cache import without_collection
from graphcell.frontend.capture import Capture, capture
from graphcell.ir.primitive import contents
from graphcell.ir.primitives.operators import Strategy, recording_operators
from graphcell.ir.values import NDArray
from graphcell.parallel.cluster import Cluster
from graphcell.parallel.planner import make_plan
from graphcell.parallel.plans import Plan
from graphcell.parallel.program import MODES, Input, Options, Program
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.primitive import is_strategy
from graphcell.tensor.tensor import Tensor
from graphcell.transforms.parameter_slices import whole_parameters
from graphcell.transforms.trees import map_tensors, tensors_in

_MOST_DEVICES = 4096


def plan(
    net: Callable[..., Any],
    *inputs: Any,
    devices: int = 8,
    mode: str = "auto_parallel",
    memory_limit: float | None = None,
    cluster: Cluster | str | None = None,
    enable_parallel_optimizer: bool = False,
    parallel_optimizer_threshold: int = 64,
    dataset_strategy: Strategy | str | None = None,
    strategy_file: str | os.PathLike[str] | None = None,
) -> Plan:
    """Plan `net(*inputs)` on `devices`. Nothing runs, the net stays as it is, and no context is read.

    `memory_limit` is in bytes per device. It defaults to the memory of `cluster`, if one is given.
    Without a `dataset_strategy`, each device loads the part of each input that it needs. The threshold
    is in KiB. `strategy_file` supplies strategies for the operators that have none.
    """
    _require(callable(net), "net", "a Cell or a function", net)
    _require(_is_a(devices, Integral), "devices", "an int", devices)
    _require(memory_limit is None or _is_a(memory_limit, Real), "memory_limit", "a number", memory_limit)
    _require(isinstance(cluster, Cluster | str | None), "cluster", "a Cluster or a preset's name", cluster)
    _require(
        isinstance(enable_parallel_optimizer, bool),
        "enable_parallel_optimizer",
        "a bool",
        enable_parallel_optimizer,
    )
    _require(
        _is_a(parallel_optimizer_threshold, Integral),
        "parallel_optimizer_threshold",
        "an int",
        parallel_optimizer_threshold,
    )
    is_known = dataset_strategy in (None, "data_parallel", "full_batch") or is_strategy(dataset_strategy)
    _require(
        is_known, "dataset_strategy", "'data_parallel', 'full_batch' or tuples of ints", dataset_strategy
    )
    _require(isinstance(strategy_file, str | os.PathLike | None), "strategy_file", "a path", strategy_file)
    if not 1 <= devices <= _MOST_DEVICES:
        raise ValueError(f"plan needs from 1 to {_MOST_DEVICES} devices, got {devices}.")
    if mode not in MODES:
        raise ValueError(f"The mode of a plan must be one of {', '.join(MODES)}, got {mode!r}.")
    if memory_limit is not None and not memory_limit > 0:
        raise ValueError(f"memory_limit must be a positive number of bytes, got {memory_limit}.")
    if parallel_optimizer_threshold < 0:
        raise ValueError(
            f"parallel_optimizer_threshold cannot be negative, got {parallel_optimizer_threshold}."
        )
    if strategy_file is not None and mode == "data_parallel":
        raise ValueError("data_parallel mode reads no strategies, so it cannot use a strategy_file.")
    cluster = Cluster.preset(cluster) if isinstance(cluster, str) else cluster
    options = Options(
        int(devices),
        mode,
        cluster or Cluster(),
        cluster.memory if memory_limit is None and cluster is not None else memory_limit,
        dataset_strategy=dataset_strategy,
        optimizer_shards=int(devices) if enable_parallel_optimizer else 1,
        optimizer_threshold=parallel_optimizer_threshold * 1024,
        strategy_file=strategy_file,
    )
    with without_collection():
        return make_plan(traced(net, inputs), options)


def _is_a(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _require(holds: bool, name: str, expected: str, value: Any) -> None:
    if not holds:
        raise TypeError(f"plan needs {expected} for `{name}`, got {value!r}.")


def traced(net: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> Program:
    """The call as the planner needs it. All of it has to compile."""
    seen: set[int] = set()

    def distinct(tensor: Tensor) -> Tensor:  # one placeholder may stand for several inputs
        is_repeated = id(tensor) in seen and not isinstance(tensor, Parameter)
        seen.add(id(tensor))
        return Tensor(tensor) if is_repeated else tensor

    args, kwargs = map_tensors(distinct, (_as_tensors(args), kwargs or {}))
    with whole_parameters(net), recording_operators():
        found = capture(net, args, kwargs)
    given = tensors_in((args, kwargs))

    def read(inputs: Sequence[Any]) -> list[NDArray]:
        if not inputs and any(getattr(tensor._value, "make", None) for tensor in given):
            raise ValueError("The plan was made from shapes alone. Give `verify` inputs with data.")
        fed = tensors_in(_as_tensors(inputs)) if inputs else given
        expected, types = ([tensor._value.type for tensor in tensors] for tensors in (given, fed))
        if types != expected:
            raise ValueError(f"The plan was made for inputs of {expected}, and cannot run on {types}.")
        arrays = {id(old): contents(new._value) for old, new in zip(given, fed)}
        with whole_parameters(net):
            return [
                arrays[id(each.tensor)] if id(each.tensor) in arrays else each.read() for each in found.inputs
            ]

    return as_program(found, read)


def _as_tensors(inputs: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(Tensor(input) if isinstance(input, np.ndarray) else input for input in inputs)


def as_program(found: Capture, read: Callable[[Sequence[Any]], list[NDArray]] | None = None) -> Program:
    inputs = []
    for each in found.inputs:
        if isinstance(each.tensor, Parameter) and not each.argument:
            is_shardable = each.tensor.requires_grad and each.tensor.parallel_optimizer
            inputs.append(Input(each.tensor.name, is_parameter=True, is_shardable=is_shardable))
        else:
            inputs.append(Input(found.parameter_names.get(each.label, each.label), is_argument=each.argument))
    # A graph that runs under a tape has only anonymous inputs.
    inputs += [Input(f"input {position}") for position in range(len(inputs), len(found.graph.inputs))]
    return Program(found.graph, inputs, found.updates, read)
