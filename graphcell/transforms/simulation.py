"""Runs a net that is meant for several devices: every rank, in this process, on the same data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from graphcell.backend.executable import Executable
from graphcell.backend.placement import is_on_gpu
from graphcell.context import _parallel
from graphcell.frontend.capture import Capture
from graphcell.ir.primitives.collectives import REFERENCES
from graphcell.ir.primitives.operators import opaque, port, recording
from graphcell.ir.values import NDArray
from graphcell.parallel.plans import Plan
from graphcell.parallel.simulator import simulate
from graphcell.transforms.executor import plan_in_context
from graphcell.transforms.planning import as_program
from graphcell.transforms.shares import feeding


def plan_for(capture: Capture) -> Plan | None:
    """None for a graph that is not to be partitioned."""
    if not recording.enabled and (
        _parallel.device_num == 1
        or not any(node.primitive in (port, opaque) for node in capture.graph.walk())
    ):
        return None
    return plan_in_context(as_program(capture, feeding.tensors))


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
        return _partitioned(capture, plan)
    ranks, own, updates = _parallel.device_num, _parallel.global_rank, capture.updates

    def run(*arrays: NDArray) -> tuple[NDArray, ...]:
        results = simulate([graph] * ranks, [arrays] * ranks)[own]
        return returned([result.copy() for result in results], arrays, updates)

    return Executable(run, kernels=(), arena_bytes=0)


def _partitioned(capture: Capture, plan: Plan) -> Executable:
    graphs, inputs, outputs = [each.graph for each in plan._all_ranks()], plan._own.inputs, plan._own.outputs

    def run(*arrays: NDArray) -> tuple[NDArray, ...]:
        parts = [
            [layout.cut(array, rank) for array, layout in zip(arrays, inputs)] for rank in range(len(graphs))
        ]
        results = [layout.assemble(found) for layout, found in zip(outputs, zip(*simulate(graphs, parts)))]
        return returned(results, arrays, capture.updates)

    return Executable(run, kernels=(), arena_bytes=0)


def returned(
    results: Sequence[NDArray], inputs: Sequence[NDArray], updates: Mapping[int, int]
) -> tuple[NDArray, ...]:
    """Apply the updates, and give the other results."""
    for output, input in updates.items():
        np.copyto(inputs[input], results[output])
    return tuple(result for position, result in enumerate(results) if position not in updates)
