"""Runs a net that is meant for several devices: every rank, in this process, on the same data."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphcell.backend.executable import Executable
from graphcell.backend.placement import is_on_gpu
from graphcell.context import _parallel
from graphcell.frontend.capture import Capture
from graphcell.ir.graph import Graph
from graphcell.ir.primitives.collectives import REFERENCES
from graphcell.ir.primitives.operators import opaque, port, recording
from graphcell.ir.primitives.views import concat
from graphcell.ir.values import NDArray
from graphcell.parallel.layout import Layout
from graphcell.parallel.plans import Plan
from graphcell.parallel.simulator import assemble, scatter, simulate
from graphcell.tensor.tensor import Tensor
from graphcell.transforms.executor import plan_in_context
from graphcell.transforms.planning import as_program
from graphcell.transforms.trees import map_tensors, tensors_in


def plan_for(capture: Capture) -> Plan | None:
    """None for a graph that is not to be partitioned."""
    if not recording.enabled and (
        _parallel.device_num == 1
        or not any(node.primitive in (port, opaque) for node in capture.graph.walk())
    ):
        return None
    # After a fallback, a graph's arguments are local variables, and no dataset.
    is_whole_call = all(
        re.fullmatch(r"\w+(\[[^\]]+\])+", each.label) for each in capture.inputs if each.argument
    )
    return plan_in_context(as_program(capture), feeds_dataset=is_whole_call and bool(capture.inputs))


def simulated(capture: Capture) -> Executable | None:
    """An executable that runs all ranks, or None for a graph that is meant for one device."""
    graph, plan = capture.graph, plan_for(capture)
    if plan is None and (
        _parallel.device_num == 1 or not any(node.primitive in REFERENCES for node in graph.walk())
    ):
        return None
    if is_on_gpu(graph):
        raise NotImplementedError("The simulator runs only on the CPU. Start a job to use several GPUs.")
    if plan is not None:
        graphs = [plan._partition(rank).graph for rank in range(plan.devices)]
        return _partitioned(capture, graphs, plan._own.inputs, plan._own.outputs)
    ranks, own, updates = _parallel.device_num, _parallel.global_rank, capture.updates

    def run(*arrays: NDArray) -> tuple[NDArray, ...]:
        results = simulate([graph] * ranks, [arrays] * ranks)[own]
        return returned([result.copy() for result in results], arrays, updates)

    return Executable(run, kernels=(), arena_bytes=0)


def _partitioned(
    capture: Capture, graphs: Sequence[Graph], inputs: Sequence[Layout], outputs: Sequence[Layout]
) -> Executable:
    types, updates = capture.graph.output_types, capture.updates

    def run(*arrays: NDArray) -> tuple[NDArray, ...]:
        parts = [
            [scatter(array, layout, rank) for array, layout in zip(arrays, inputs)]
            for rank in range(len(graphs))
        ]
        return returned(list(map(assemble, zip(*simulate(graphs, parts)), outputs, types)), arrays, updates)

    return Executable(run, kernels=(), arena_bytes=0)


def returned(
    results: Sequence[NDArray], inputs: Sequence[NDArray], updates: Mapping[int, int]
) -> tuple[NDArray, ...]:
    """Apply the updates, and give the other results."""
    for output, input in updates.items():
        np.copyto(inputs[input], results[output])
    return tuple(result for position, result in enumerate(results) if position not in updates)


def share_counts(arguments: Any) -> list[tuple[int, ...]]:
    """For each tensor that a rank feeds, how many such shares make up each dimension of the whole input."""
    strategy, devices, tensors = _parallel.dataset_strategy, _parallel.device_num, tensors_in(arguments)
    shapes = [tensor.shape for tensor in tensors if tensor.ndim]
    if isinstance(strategy, str):
        rows = [(1 if strategy == "full_batch" else devices,)] * len(shapes)
    else:
        rows = [row for row in strategy if row]
    if len(rows) != len(shapes) or any(
        len(row) > len(shape) or min(row) < 1 or devices % math.prod(row) for row, shape in zip(rows, shapes)
    ):
        raise RuntimeError(
            f"The dataset strategy {strategy} does not fit inputs of {shapes} on {devices} devices."
        )
    remaining = iter(rows)
    return [(*next(remaining), *[1] * x.ndim)[: x.ndim] if x.ndim else () for x in tensors]


def whole_batch(arguments: Any) -> Any:
    """The inputs that result when every rank feeds `arguments` as its share."""
    remaining = iter(share_counts(arguments))

    def tiled(share: Tensor) -> Tensor:
        value = share._value
        for axis, count in enumerate(next(remaining)):
            value = concat(*[value] * count, axis=axis) if count > 1 else value
        return share if value is share._value else Tensor._wrap(value)

    return map_tensors(tiled, arguments)
