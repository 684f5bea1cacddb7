"""`plan`: parses a call, and hands its graph to the planner."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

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
from graphcell.transforms.shares import as_tensors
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
    shards, threshold = enable_parallel_optimizer, parallel_optimizer_threshold
    _require("net", net, "a Cell or a function", callable(net))
    _require("devices", devices, "an int", _is_a(devices, Integral))
    _require("memory_limit", memory_limit, "a number", _is_a(memory_limit, Real | None))
    _require("cluster", cluster, "a Cluster or a preset's name", _is_a(cluster, Cluster | str | None))
    _require("enable_parallel_optimizer", shards, "a bool", isinstance(shards, bool))
    _require("parallel_optimizer_threshold", threshold, "an int", _is_a(threshold, Integral))
    _require("strategy_file", strategy_file, "a path", _is_a(strategy_file, str | os.PathLike | None))
    if not _is_a(dataset_strategy, str | None):
        _require(
            "dataset_strategy", dataset_strategy, "a str or tuples of ints", is_strategy(dataset_strategy)
        )
    elif dataset_strategy not in (None, "data_parallel", "full_batch"):
        raise ValueError(
            f"There is no dataset_strategy {dataset_strategy!r}. Use data_parallel or full_batch."
        )
    if not 1 <= devices <= _MOST_DEVICES:
        raise ValueError(f"plan needs from 1 to {_MOST_DEVICES} devices, got {devices}.")
    if mode not in MODES:
        raise ValueError(f"The mode of a plan must be one of {', '.join(MODES)}, got {mode!r}.")
    if memory_limit is not None and not memory_limit > 0:
        raise ValueError(f"memory_limit must be a positive number of bytes, got {memory_limit}.")
    if threshold < 0:
        raise ValueError(f"parallel_optimizer_threshold cannot be negative, got {threshold}.")
    if strategy_file is not None and mode == "data_parallel":
        raise ValueError("data_parallel mode reads no strategies, so it cannot use a strategy_file.")
    cluster = Cluster.preset(cluster) if isinstance(cluster, str) else cluster
    options = Options(
        int(devices),
        mode,
        cluster or Cluster(),
        cluster.memory if memory_limit is None and cluster is not None else memory_limit,
        dataset_strategy=dataset_strategy,
        optimizer_shards=int(devices) if shards else 1,
        optimizer_threshold=threshold * 1024,
        strategy_file=strategy_file,
    )
    with without_collection():
        return make_plan(traced(net, inputs), options)


def _is_a(value: Any, kind: Any) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _require(name: str, value: Any, expected: str, holds: bool) -> None:
    if not holds:
        raise TypeError(f"plan needs {expected} for `{name}`, got {value!r}.")


def traced(net: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> Program:
    """The call as the planner needs it. All of it has to compile."""
    seen: set[int] = set()

    def distinct(tensor: Tensor) -> Tensor:  # one placeholder may stand for several inputs
        is_repeated = id(tensor) in seen and not isinstance(tensor, Parameter)
        seen.add(id(tensor))
        return Tensor(tensor) if is_repeated else tensor

    args, kwargs = map_tensors(distinct, as_tensors((tuple(args), kwargs or {})))
    with whole_parameters(net), recording_operators():
        found = capture(net, args, kwargs)
    given = tensors_in((args, kwargs))

    def read(inputs: Sequence[Any]) -> list[NDArray]:
        if not inputs and any(getattr(tensor._value, "make", None) for tensor in given):
            raise ValueError("The plan was made from shapes alone. Give `verify` inputs with data.")
        fed = as_tensors(tuple(inputs)) if inputs else args
        expected, offered = (map_tensors(lambda tensor: tensor._value.type, each) for each in (args, fed))
        if offered != expected:
            raise ValueError(f"The plan was made for inputs of {expected}, and cannot run on {offered}.")
        arrays = {id(old): contents(new._value) for old, new in zip(given, tensors_in(fed))}
        with whole_parameters(net):
            return [
                arrays[id(each.tensor)] if id(each.tensor) in arrays else each.read() for each in found.inputs
            ]

    return as_program(found, given, read)


def as_program(
    found: Capture, fed: Sequence[Tensor], read: Callable[[Sequence[Any]], list[NDArray]] | None = None
) -> Program:
    """`fed` has the tensors that the caller passed."""
    columns = [tensor for tensor in fed if tensor.ndim]
    places = {id(tensor): place for place, tensor in enumerate(columns)}
    names: Counter[str] = Counter()
    inputs = []
    for each in found.inputs:
        if isinstance(each.tensor, Parameter) and not each.argument:
            name = each.tensor.name
            names[name] += 1  # a function may use several nets, whose Parameters have the same names
            name = name if names[name] == 1 else f"{name}#{names[name]}"
            is_shardable = each.tensor.requires_grad and each.tensor.parallel_optimizer
            inputs.append(Input(name, is_parameter=True, is_shardable=is_shardable))
        else:
            name = found.parameter_names.get(each.label, each.label)
            inputs.append(Input(name, is_argument=each.argument, column=places.get(id(each.tensor))))
    # A graph that runs under a tape has only anonymous inputs.
    inputs += [Input(f"input {position}") for position in range(len(inputs), len(found.graph.inputs))]
    return Program(found.graph, inputs, found.updates, [tensor._value.type for tensor in columns], read)
