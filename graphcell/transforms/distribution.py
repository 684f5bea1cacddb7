"""Compiles a graph for this rank of a job: its part of a plan, or the user's own program with collectives."""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from graphcell.backend.executable import CheckFailed, Executable
from graphcell.backend.placement import compile_for_places, is_on_gpu
from graphcell.context import _parallel
from graphcell.frontend.capture import Capture
from graphcell.ir.graph import Graph, Node, rebind, replay, rewrite, trace
from graphcell.ir.origin import calling_line
from graphcell.ir.primitive import EAGER, contents
from graphcell.ir.primitives import messages
from graphcell.ir.primitives.collectives import REFERENCES
from graphcell.ir.primitives.effects import check
from graphcell.ir.primitives.operators import opaque, recording
from graphcell.ir.primitives.reductions import reduce_min
from graphcell.ir.simplify import simplify
from graphcell.ir.values import Array, NDArray, Value
from graphcell.parallel.job import current_job
from graphcell.parallel.layout import Layout, local_type
from graphcell.parallel.partition import DeviceProgram
from graphcell.parallel.plans import Plan
from graphcell.parallel.slices import Slices, gathered, is_sliced, slices_of
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.rank_sums import broadcast_parameters, was_broadcast
from graphcell.tensor.tensor import Tensor
from graphcell.transforms import simulation


def distributed(capture: Capture) -> Executable | None:
    """None for a graph that is meant for one device. Without a job, the simulator runs all the ranks."""
    if _parallel.is_automatic and _parallel.device_num > 1 and not recording.enabled:
        _warn_if_it_trains_alone(capture)
    if messages.connection.communicator is None:
        return simulation.simulated(capture)
    if (plan := simulation.plan_for(capture)) is not None:
        return _sharded(capture, _agreed_program(plan))
    if any(node.primitive in REFERENCES for node in capture.graph.walk()):
        return _communicating(capture.graph, capture.updates, fails_together=False)
    return None


def _warn_if_it_trains_alone(capture: Capture) -> None:
    nodes = list(capture.graph.walk())
    has_weights = any(isinstance(each.tensor, Parameter) for each in capture.inputs)
    has_gradients = any(node.origin.backward for node in nodes)
    if has_weights and has_gradients and not any(node.primitive in REFERENCES for node in nodes):
        line = calling_line()
        message = (
            f"No plan runs this call in {_parallel.parallel_mode} mode, so its strategies are ignored and "
            "each rank keeps its own gradients. Make the whole step a Cell, and call its set_auto_parallel()."
        )
        warnings.warn_explicit(message, UserWarning, line.file, line.line)


def _communicating(graph: Graph, updates: dict[int, int], fails_together: bool) -> Executable:
    executable, communicator = compile_for_places(simplify(graph), updates), messages.connected()
    native = executable.run

    def run(*arguments: Any) -> Any:
        before = communicator.exchanges
        try:
            return native(*arguments)
        except CheckFailed as failure:
            node = failure.node
            communicator.require_in_step(node.params["message"])
            if fails_together or communicator.exchanges == before:
                raise  # Python repeats the call, and makes the collectives that the others wait for
            raise node.params["error"](
                f"{node.params['message']}\n  {node.origin}\nThe call has changed nothing. It had already "
                "communicated with other ranks, so Python could not repeat it to handle the error."
            ) from None

    return replace(executable, run=run)


# ---------------------------------------------------------------- plans


def _agreed_program(plan: Plan) -> DeviceProgram:
    """Every rank has planned. Where a search had equally good choices, those of rank 0 hold."""
    job, groups = current_job(), plan._grouping.groups
    outline = repr((plan._program.graph.input_types, [group.limits for group in groups]))
    job.barrier(f"planning the step {zlib.crc32(outline.encode()):08x}")
    own = [plan._choices[group] for group in groups]
    if (first := job.broadcast(own)) == own:
        return plan._own
    plan._choices = dict(zip(groups, first))
    return plan._partition(job.rank)


def agree_on(tensors: Iterable[Tensor]) -> None:
    """A plan stands for one process. So weights start as those of rank 0, and random state follows it."""
    broadcast_parameters(
        tensor
        for tensor in dict.fromkeys(tensors)
        if not (is_sliced(tensor) or (isinstance(tensor, Parameter) and was_broadcast(tensor)))
    )


def _sharded(capture: Capture, program: DeviceProgram) -> Executable:
    updates, layouts = capture.updates, program.inputs
    written = set(updates.values())
    assert all(program.outputs[output] == layouts[input] for output, input in updates.items())
    weights = {k for k, each in enumerate(capture.inputs) if isinstance(each.tensor, Parameter)}
    state = [each.tensor for k, each in enumerate(capture.inputs) if k in written and not each.argument]
    agree_on([*[capture.inputs[k].tensor for k in sorted(weights)], *state])
    kept = written | weights

    def step(*parts: Value) -> list[Value]:
        results = zip(replay(program.graph, parts, _failing_together), program.outputs)
        return [x if k in updates else gathered(x, layout) for k, (x, layout) in enumerate(results)]

    graph = trace(step, program.graph.input_types)
    if any(node.primitive is opaque for node in graph.walk()):
        executable = _interpreted(graph, updates)
    else:
        executable = _communicating(graph, updates, fails_together=True)
    native, takes_values = executable.run, is_on_gpu(graph)

    def run(*values: Array | NDArray) -> Any:
        wholes = [value if isinstance(value, Array) else Array(value) for value in values]
        parts = [_own_part(x, layout, k in kept) for k, (x, layout) in enumerate(zip(wholes, layouts))]
        results = native(*(parts if takes_values else [part.data for part in parts]))
        for k in written:
            if wholes[k].shared and parts[k] is not wholes[k]:
                wholes[k].data[...] = Slices(parts[k], layouts[k]).read(wholes[k].type)
        return results

    return replace(executable, run=run)


def _own_part(whole: Array, layout: Layout, keep: bool) -> Array:
    """With `keep`, the value forgets its other parts, unless NumPy sees them."""
    if layout.slices == 1:
        return whole
    held = slices_of(whole)
    if held is not None and held.layout == layout:
        return held.own
    own = Array(layout.cut(whole.data, current_job().rank), local_type(whole.type, layout))
    if keep and not whole.shared:
        whole.move_to_device(Slices(own, layout))
    return own


def _failing_together(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    """A rank checks only its slice. If one fails, all do, and all repeat the call in Python."""
    if node.primitive is check and operands[0].type.size:
        return rebind(node, [messages.votes(reduce_min(operands[0], axes=tuple(range(operands[0].ndim))))])
    regions = {name: rewrite(region, _failing_together) for name, region in node.regions.items()}
    return rebind(replace(node, params=node.params | regions), operands)


def _interpreted(graph: Graph, updates: dict[int, int]) -> Executable:
    """For a step with a user's primitive, whose kernel is Python code."""
    if is_on_gpu(graph):
        raise NotImplementedError("A sharded step with a user's primitive runs only on the CPU.")

    def run(*arrays: NDArray) -> tuple[NDArray, ...]:
        with EAGER.active():
            values = replay(graph, [Array(array, type) for array, type in zip(arrays, graph.input_types)])
        return simulation.returned([contents(value).copy() for value in values], arrays, updates)

    return Executable(run, kernels=(), arena_bytes=0)
