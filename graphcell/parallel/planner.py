"""From a program and options to a plan: check, group, choose, partition."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphcell.ir.primitives.collectives import Axis, extent
from graphcell.parallel import saved_strategies
from graphcell.parallel.groups import Choice, Choices, Grouping
from graphcell.parallel.layout import Layout, joined, replicated, unused
from graphcell.parallel.operators import Operator, find_operators
from graphcell.parallel.plans import Plan
from graphcell.parallel.program import Options, Program
from graphcell.parallel.propagation import propagate, split_batch
from graphcell.parallel.redistribution import Router
from graphcell.parallel.report import format_bytes
from graphcell.parallel.search import Search
from graphcell.parallel.sites import Flow, Network
from graphcell.parallel.strategies import Pins, pin, pin_batch, tensor_layout


def make_plan(program: Program, options: Options) -> Plan:
    """Raises `RuntimeError` if a strategy is invalid, or the plan does not fit the memory limit."""
    network = Network(program.graph, program.arguments, program.updates)
    operators = find_operators(network)
    pins = _pin_arguments(program, network, options)
    if options.mode != "data_parallel":
        pins |= _pin_operators(program, network, operators, options)
    grouping = Grouping(network, operators, pins)
    router = Router(options.cluster, options.devices)
    kept = [
        (input, site.outputs[0])
        for input, site in zip(program.inputs, network.inputs)
        if not input.is_argument
    ]
    weights = {grouping.group_of[flow.site] for _, flow in kept}
    weights = {group for group in weights if group.batch is None and group.pinned is None}
    shardable = {
        grouping.group_of[flow.site]: flow
        for input, flow in kept
        if input.is_shardable and options.optimizer_shards > 1 and grouping.group_of[flow.site] in weights
        if flow.type.ndim and flow.type.nbytes >= options.optimizer_threshold
    }

    def finish(choices: Choices) -> Plan:
        sharded = {group: _shard_state(flow, grouping, choices, options) for group, flow in shardable.items()}
        return Plan(program, options, grouping, operators, choices, sharded, router)

    given: Choices = {}
    if options.mode in ("data_parallel", "auto_parallel"):
        given = split_batch(grouping.groups, options.devices)
    if options.mode == "data_parallel":
        given |= {group: group.unsplit for group in weights}
    choices = propagate(grouping, router, given, weights)
    if options.mode == "auto_parallel":
        search = Search(grouping, router, choices, followers=weights - set(shardable))
        plan = search.best_plan(finish, options.memory_limit)
    else:
        plan = finish(choices)
    if options.memory_limit is not None and plan.peak_memory > options.memory_limit:
        which = "the leanest plan found" if options.mode == "auto_parallel" else f"the {options.mode} plan"
        raise RuntimeError(
            f"The step does not fit in {format_bytes(options.memory_limit)} of memory per device: on "
            f"{options.devices} devices, {which} needs {format_bytes(plan.peak_memory)} ({plan.peak_memory} "
            "bytes). Allow that much memory, use more devices or a smaller batch, or shard the optimizer."
        )
    return plan


def _pin_arguments(program: Program, network: Network, options: Options) -> Pins:
    layouts = _dataset_layouts(program, options)
    fed = [(site, input.column) for site, input in zip(network.inputs, program.inputs)]
    return {site: layouts[column] for site, column in fed if layouts and column is not None}


def _dataset_layouts(program: Program, options: Options) -> list[Layout]:
    """One for each column, or none if the planner may choose."""
    strategy, devices, types = options.dataset_strategy, options.devices, program.columns
    if options.mode == "data_parallel":
        if strategy not in (None, "data_parallel"):
            raise RuntimeError(
                f"data_parallel mode splits the batch, so it cannot use the dataset strategy {strategy!r}."
            )
        if types and all(type.shape[0] % devices for type in types):
            raise RuntimeError(
                f"data_parallel mode cannot split the batch of {types[0]} over {devices} devices."
            )
        strategy = "data_parallel"
    if strategy is None:
        return []
    if strategy == "full_batch":
        return [replicated(type.ndim) for type in types]
    if isinstance(strategy, str):
        rows = [(1 if type.shape[0] % devices else devices, *[1] * (type.ndim - 1)) for type in types]
    else:
        rows = [row for row in strategy if row]
    if len(rows) != len(types):
        inputs = " and ".join(map(str, types)) or "no tensors"
        raise RuntimeError(f"The dataset strategy {strategy} needs one tuple for each input, of {inputs}.")
    names = {input.column: input.name for input in program.inputs}
    return [
        tensor_layout(row, type, devices, f"The dataset strategy of {names.get(column, 'an unused input')}:")
        for column, (row, type) in enumerate(zip(rows, types))
    ]


def _pin_operators(
    program: Program, network: Network, operators: Sequence[Operator], options: Options
) -> Pins:
    path, devices = options.strategy_file, options.devices
    loaded = {} if path is None else saved_strategies.load(path, program, network, operators, devices)
    pins: Pins = {}
    sharded_cells = 0  # inside one, its boundary's layouts spread
    for operator in operators:
        application = operator.application
        sharded_cells += application.boundary
        operator.in_strategy, operator.out_strategy = application.in_strategy, application.out_strategy
        if operator.in_strategy is not None:
            pins |= pin(operator, operator.in_strategy, operator.out_strategy, devices)
        elif entry := loaded.get(operator):
            operator.in_strategy, operator.out_strategy = entry.strategy, entry.out_strategy
            operator.placement = entry.placement
            try:
                pins |= pin(operator, entry.strategy, entry.out_strategy, devices, entry.placement)
            except RuntimeError as error:
                error.add_note(f"The strategy comes from the file {path}.")
                raise
        elif options.mode == "semi_auto_parallel" and not sharded_cells:
            if not (operator.is_reshape or application.origin.backward):
                pins |= pin_batch(operator, devices)
    return pins


def _shard_state(weight: Flow, grouping: Grouping, choices: Choices, options: Options) -> Choice:
    """Split the first dimension of a weight and its state again among the nearest replicas, if it divides."""
    choice, (first, _) = choices[grouping.group_of[weight.site]], grouping.view(weight).dims[0]
    left = options.optimizer_shards
    nearest: list[Axis] = []
    for stride, size in reversed(unused(tuple(axis for axes in choice for axis in axes), options.devices)):
        nearest.insert(0, Axis(stride, math.gcd(size, left)))
        left //= nearest[0].size
    if first < 0 or weight.type.shape[0] % extent((*choice[first], *nearest)):
        return choice
    return tuple(joined((*axes, *nearest)) if number == first else axes for number, axes in enumerate(choice))
