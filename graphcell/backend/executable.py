"""Compiles a graph to something that Python can call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from graphcell.backend.arena import plan_memory
from graphcell.backend.cpu import jit
from graphcell.backend.cpu.program import Program
from graphcell.backend.cpu.runtime import make_callable
from graphcell.backend.cpu.target import Target, host_target
from graphcell.backend.loops.costs import operations, traffic
from graphcell.backend.loops.listing import summary
from graphcell.backend.lowering.graphs import lower
from graphcell.backend.measuring import KernelReport
from graphcell.backend.preparation import expand, fingerprint, require_addressable
from graphcell.backend.recent import Recent
from graphcell.backend.rewrites import rewritten_for_cpu
from graphcell.backend.schedule import Launch, Loop, Step, nested
from graphcell.ir.graph import Graph, Node
from graphcell.ir.origin import Origin
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray

__all__ = ["CheckFailed", "Executable", "KernelReport", "compile_graph"]


class CheckFailed(Exception):
    """A `check` stopped the call, which has changed nothing."""

    def __init__(self, node: Node) -> None:
        super().__init__(node.params["message"])
        self.node = node


@dataclass(frozen=True)
class Executable:
    # Takes an aligned, C-contiguous array for each input, and gives a new array for each output that is
    # not an update. An updated input must share its storage with no other.
    run: Callable[..., tuple[NDArray, ...]]
    kernels: tuple[KernelReport, ...]
    arena_bytes: int


@dataclass(frozen=True)
class _Compiled:
    """What equal graphs share."""

    program: Program
    kernels: tuple[tuple[str, int, int, int], ...]  # the summary, site, operations and bytes of each
    arena_bytes: int


class _Effects:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = {site: node for site, node in enumerate(nodes) if node.primitive.effect}

    def failure(self, site: int) -> Exception:
        return CheckFailed(self._nodes[site])

    def logged_types(self, site: int) -> list[TensorType]:
        return [var.type for var in self._nodes[site].inputs]

    def emit(self, site: int, arrays: Sequence[NDArray]) -> None:
        self._nodes[site].params["emit"](*arrays)


_KIB = 1024
_compiled: Recent[_Compiled] = Recent(16 * _KIB * _KIB)  # bytes, roughly


def compile_graph(graph: Graph, updates: Mapping[int, int] = MappingProxyType({})) -> Executable:
    """`updates` maps the position of an output to that of the input whose storage receives it."""
    require_valid(graph, updates)
    graph, target = rewritten_for_cpu(expand(graph)), host_target()
    nodes, key = list(graph.walk()), (fingerprint(graph), frozenset(updates.items()), target)
    with jit.lock:
        compiled = _compiled.get(key)
        if compiled is None:
            compiled = _compile(graph, updates, target)
            constants = sum(
                node.outputs[0].type.nbytes for node in nodes if node.primitive.name == "constant"
            )
            _compiled.put(key, compiled, weight=constants + 8 * _KIB * (8 + len(compiled.kernels)))
    kernels = tuple(
        KernelReport(text, nodes[site].origin if nodes else Origin(), *costs)
        for text, site, *costs in compiled.kernels
    )
    return Executable(
        make_callable(compiled.program, _Effects(nodes), kernels), kernels, compiled.arena_bytes
    )


def require_valid(graph: Graph, updates: Mapping[int, int]) -> None:
    if len(set(updates.values())) < len(updates):
        raise ValueError(f"two outputs cannot update the same input, got {dict(updates)}")
    for output, input in updates.items():
        new, old = graph.outputs[output].type, graph.inputs[input].type
        if new is not old:
            raise ValueError(f"output {output} is {new}, so it cannot update input {input}, which is {old}")
    for var in (*graph.inputs, *graph.outputs):
        if var.dtype.kind == "stack":
            raise ValueError(f"a stack cannot enter or leave a compiled graph, got {var.type}")


def _launches(steps: Sequence[Step]) -> Iterator[Launch]:
    """In the order of a program's table."""
    for step in steps:
        if isinstance(step, Launch):
            yield step
        yield from _launches([*step.body, *step.test] if isinstance(step, Loop) else nested(step))


def _compile(graph: Graph, updates: Mapping[int, int], target: Target) -> _Compiled:
    require_addressable(graph)
    schedule = lower(graph, updates, target.lanes())
    plan = plan_memory(schedule)
    returned = [type for position, type in enumerate(graph.output_types) if position not in updates]
    kernels = [
        (summary(step.kernel), step.site, operations(step.kernel), traffic(step.kernel))
        for step in _launches(schedule.steps)
    ]
    return _Compiled(
        Program(schedule, plan, (graph.input_types, returned), target), tuple(kernels), plan.nbytes
    )
