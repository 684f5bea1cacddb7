"""Chooses where a graph runs. One that touches a GPU runs there as a whole; any other runs on the CPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from graphcell.backend.executable import Executable, compile_graph
from graphcell.ir.graph import Graph
from graphcell.ir.places import Place, is_gpu, resolved
from graphcell.ir.primitive import Primitive
from graphcell.ir.primitives.messages import connection
from graphcell.ir.primitives.operators import recording
from graphcell.ir.types import TensorType
from graphcell.ir.values import Value

# Primitives of the layers above that run on a GPU in their own way: (*operands, **params) -> results.
GPU_RULES: dict[Primitive, Callable[..., Sequence[Value]]] = {}


def _places(graph: Graph) -> Counter[Place]:
    computed = [var for node in graph.walk() for var in node.outputs]
    return Counter(resolved(var.type.place) for var in (*graph.inputs, *computed))


def is_on_cpu(graph: Graph) -> bool:
    """Whether all of its values are, those in between too."""
    return all(place.kind == "cpu" for place in _places(graph))


def is_on_gpu(graph: Graph) -> bool:
    return any(is_gpu(var.type.place) for var in (*graph.inputs, *graph.outputs))


def takes_values(graph: Graph) -> bool:
    """Whether the graph's executable takes `Array`s too. They move to the GPU, or are sliced, and stay so."""
    return is_on_gpu(graph) or (recording.enabled and connection.communicator is not None)


def compile_for_places(graph: Graph, updates: Mapping[int, int] = MappingProxyType({})) -> Executable:
    """As `compile_graph`, except that each result whose place is a GPU is an `Array`."""
    if is_on_cpu(graph):
        return compile_graph(graph, updates)

    # Imported late, so that programs without a GPU never load them.
    from graphcell.backend.cuda.arrays import device_for
    from graphcell.backend.cuda.executable import compile_for_gpu

    places = _places(graph)
    busiest = max(places, key=lambda place: (place.kind == "gpu", place.kind != "cpu", places[place]))
    executable = compile_for_gpu(graph, updates, device_for(busiest))
    returned = [type for position, type in enumerate(graph.output_types) if position not in updates]
    if all(is_gpu(type.place) for type in returned):
        return executable
    run = executable.run
    return replace(executable, run=lambda *arguments: _unwrapped(run(*arguments), returned))


def _unwrapped(results: Iterable[Any], types: Iterable[TensorType]) -> tuple[Any, ...]:
    return tuple(x if is_gpu(type.place) else x.data for x, type in zip(results, types))
