"""Splits a graph into what depends only on some of its inputs and is worth keeping, and the rest."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from graphcell.backend.lowering.packed import stored
from graphcell.ir.dead_code import remove_dead_code
from graphcell.ir.graph import Graph, Node
from graphcell.ir.primitives import contractions, reductions
from graphcell.ir.simplify import is_pure
from graphcell.ir.values import Var

_SMALL = 1 << 12  # elements
_COSTLY = (contractions.matmul, reductions.reduce_sum, reductions.reduce_max)


def invariants(graph: Graph, positions: Set[int]) -> set[Var]:
    """The values that depend on no inputs but those at `positions`."""
    found = {graph.inputs[position] for position in positions}
    for node in graph.nodes:
        if (is_pure(node.primitive) or node.primitive is stored) and found.issuperset(node.inputs):
            found.update(node.outputs)
    return found


def hoist(graph: Graph, positions: Set[int]) -> tuple[Graph, Graph]:
    """A graph of the inputs at `positions`, and one of all the inputs and then the first's results."""
    invariant = invariants(graph, positions)
    kept = dict.fromkeys(
        node.outputs[0]
        for node in graph.nodes
        if invariant.intersection(node.outputs) and _is_worth_keeping(node)
    )
    others = tuple(node for node in graph.nodes if not any(var in kept for var in node.outputs))
    rest = remove_dead_code(replace(graph, nodes=others))
    read = {*rest.outputs, *[var for node in rest.nodes for var in node.inputs]}
    results = tuple(var for var in kept if var in read)
    nodes = tuple(node for node in graph.nodes if invariant.intersection(node.outputs))
    first = Graph(tuple(graph.inputs[position] for position in sorted(positions)), nodes, results)
    return remove_dead_code(first), replace(rest, inputs=(*graph.inputs, *results))


def _is_worth_keeping(node: Node) -> bool:
    """Views and large maps vanish into their consumers, so keeping them would only take memory."""
    size = node.outputs[0].type.size
    if node.primitive in _COSTLY:
        return size <= sum(var.type.size for var in node.inputs)
    return node.primitive is stored or (node.primitive.scalar is not None and size <= _SMALL)
