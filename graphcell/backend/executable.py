"""Compiles a graph to something that Python can call, unless an equal one has been compiled before."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType

from graphcell.backend import disk_cache
from graphcell.backend.cpu.image import Image
from graphcell.backend.cpu.program import Program
from graphcell.backend.cpu.runtime import make_callable
from graphcell.backend.cpu.target import Target, host_target
from graphcell.backend.fingerprints import fingerprint, role
from graphcell.backend.locking import compiler_lock
from graphcell.backend.measuring import KernelReport
from graphcell.backend.recent import Recent
from graphcell.ir.graph import Graph, Node
from graphcell.ir.origin import Origin
from graphcell.ir.primitives.messages import connection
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


class _Effects:
    def __init__(self, nodes: Mapping[int, Node]) -> None:
        self._nodes = {site: node for site, node in nodes.items() if node.primitive.effect}

    def failure(self, site: int) -> Exception:
        return CheckFailed(self._nodes[site])

    def logged_types(self, site: int) -> list[TensorType]:
        return [var.type for var in self._nodes[site].inputs]

    def emit(self, site: int, arrays: Sequence[NDArray]) -> None:
        self._nodes[site].params["emit"](*arrays)


_KIB = 1024
_compiled: Recent[Program] = Recent(16 * _KIB * _KIB)  # bytes, roughly


def compile_graph(
    graph: Graph,
    updates: Mapping[int, int] = MappingProxyType({}),
    first_pass: Callable[[Graph], Graph] = lambda graph: graph,
) -> Executable:
    """`updates` maps the position of an output to that of the input whose storage receives it.

    `first_pass` must be one of `graphcell.ir`. It is spared, like all the others, if the code is in a cache.
    """
    require_valid(graph, updates)
    target, given = host_target(), list(graph.walk())
    roles: dict[Hashable, int] = {}  # the position of the first node that has each
    pattern = [roles.setdefault(role(node), position) for position, node in enumerate(given)]
    key = _key(graph, pattern, updates, first_pass, target)
    with compiler_lock:
        program = key and (_compiled.get(key) or _stored(key, graph, updates, target))
        if program:
            nodes = {site: given[position] for site, position in program.image.sources.items()}
        else:
            from graphcell.backend.cpu.compilation import compile_image

            prepared, image = compile_image(first_pass(graph), updates, target)
            nodes = dict(enumerate(prepared.walk()))
            sources = _sources(image, nodes, given, roles)
            program = _loaded(replace(image, sources=sources or {}), graph, updates, target)
            if key and sources is not None:
                _remember(key, program)
                disk_cache.store(key, program.image)
    kernels = tuple(
        KernelReport(text, nodes[site].origin if site in nodes else Origin(), *costs)
        for text, site, *costs in program.image.launches
    )
    return Executable(make_callable(program, _Effects(nodes), kernels), kernels, program.image.arena_bytes)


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


def _key(
    graph: Graph,
    pattern: Sequence[int],
    updates: Mapping[int, int],
    first_pass: Callable[[Graph], Graph],
    target: Target,
) -> str | None:
    """`pattern` says which nodes have the same role, so that one graph's `sources` suit the other."""
    structure, job = fingerprint(graph), connection.communicator
    rank = job and (job.rank, job.size)  # a collective's decomposition depends on it
    parts = structure, pattern, sorted(updates.items()), first_pass.__qualname__, rank, target.identity
    return structure and hashlib.sha256(repr(parts).encode()).hexdigest()


def _sources(
    image: Image, prepared: Mapping[int, Node], given: Sequence[Node], roles: Mapping[Hashable, int]
) -> dict[int, int] | None:
    """For each site that the image names, the position of a node of the given graph that can stand for it.

    None if a pass has made an effect of its own, which then exists only in the prepared graph.
    """
    origins = {given[position].origin: position for position in roles.values()}
    sources = {
        site: origins[prepared[site].origin]
        for _, site, *_ in image.launches
        if site in prepared and prepared[site].origin in origins
    }
    for site, node in prepared.items():
        if node.primitive.effect:
            position = roles.get(role(node))
            if position is None or _input_types(given[position]) != _input_types(node):
                return None
            sources[site] = position
    return sources


def _input_types(node: Node) -> list[TensorType]:
    return [var.type for var in node.inputs]


def _loaded(image: Image, graph: Graph, updates: Mapping[int, int], target: Target) -> Program:
    returned = [type for position, type in enumerate(graph.output_types) if position not in updates]
    return Program(image, graph.input_types, returned, target)


def _stored(key: str, graph: Graph, updates: Mapping[int, int], target: Target) -> Program | None:
    image = disk_cache.load(key)
    return image and _remember(key, _loaded(image, graph, updates, target))


def _remember(key: str, program: Program) -> Program:
    constants = sum(array.nbytes for array in program.image.constants.values())
    _compiled.put(key, program, weight=constants + 8 * _KIB * (8 + len(program.image.launches)))
    return program
