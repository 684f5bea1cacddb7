"""Runs a net that is meant for several devices: every rank, in this process, on the same data."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcell.backend.executable import Executable
from graphcell.context import _parallel
from graphcell.frontend.capture import Capture
from graphcell.ir.graph import Graph
from graphcell.ir.primitives.collectives import REFERENCES
from graphcell.ir.primitives.operators import opaque, port, recording
from graphcell.ir.primitives.views import concat
from graphcell.ir.values import NDArray
from graphcell.parallel.layout import Layout, replicated
from graphcell.parallel.simulator import assemble, scatter, simulate
from graphcell.tensor.tensor import Tensor
from graphcell.transforms.executor import plan_in_context
from graphcell.transforms.planning import as_program
from graphcell.transforms.trees import map_tensors, tensors_in


def simulated(capture: Capture) -> Executable | None:
    """An executable that runs all ranks, or None for a graph that is meant for one device."""
    if _parallel.device_num == 1 and not recording.enabled:
        return None
    primitives = {node.primitive for node in capture.graph.walk()}
    if recording.enabled or port in primitives or opaque in primitives:
        # After a fallback, a graph's arguments are local variables, and no dataset.
        is_whole_call = all(
            re.fullmatch(r"\w+(\[[^\]]+\])+", each.label) for each in capture.inputs if each.argument
        )
        plan = plan_in_context(as_program(capture), feeds_dataset=is_whole_call and bool(capture.inputs))
        graphs = [plan._partition(rank).graph for rank in range(plan.devices)]
        return _executable(capture, graphs, plan._own.inputs, plan._own.outputs)
    if primitives.isdisjoint(REFERENCES):
        return None
    whole = [[replicated(var.ndim) for var in side] for side in (capture.graph.inputs, capture.graph.outputs)]
    return _executable(capture, [capture.graph] * _parallel.device_num, *whole)


def _executable(
    capture: Capture, graphs: Sequence[Graph], inputs: Sequence[Layout], outputs: Sequence[Layout]
) -> Executable:
    types, updates = capture.graph.output_types, capture.updates

    def run(*arrays: NDArray) -> tuple[NDArray, ...]:
        parts = [
            [scatter(array, layout, rank) for array, layout in zip(arrays, inputs)]
            for rank in range(len(graphs))
        ]
        results = list(map(assemble, zip(*simulate(graphs, parts)), outputs, types))
        for output, input in updates.items():
            np.copyto(arrays[input], results[output])
        return tuple(result for position, result in enumerate(results) if position not in updates)

    return Executable(run, kernels=(), arena_bytes=0)


def whole_batch(arguments: Any) -> Any:
    """The inputs that result when every rank feeds `arguments` as its share."""
    strategy, tensors = (
        _parallel.dataset_strategy,
        [tensor for tensor in tensors_in(arguments) if tensor.ndim],
    )
    if strategy == "full_batch":
        return arguments
    rows = (
        [(_parallel.device_num,)] * len(tensors)
        if strategy == "data_parallel"
        else [row for row in strategy if row]
    )
    if len(rows) != len(tensors) or any(
        len(row) > tensor.ndim or min(row) < 1 for row, tensor in zip(rows, tensors)
    ):
        shapes = [tensor.shape for tensor in tensors]
        raise RuntimeError(f"The dataset strategy {strategy} does not fit inputs of the shapes {shapes}.")
    remaining = iter(rows)

    def tiled(share: Tensor) -> Tensor:
        value = share._value
        for axis, count in enumerate(next(remaining) if share.ndim else ()):
            value = concat(*[value] * count, axis=axis) if count > 1 else value
        return share if value is share._value else Tensor._wrap(value)

    return map_tensors(tiled, arguments)
