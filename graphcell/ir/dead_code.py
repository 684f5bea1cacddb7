"""Removes what neither a result nor an effect needs, inside branches and loops too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from graphcell.ir.graph import Graph, Node
from graphcell.ir.primitives.control import cond, while_
from graphcell.ir.values import Var

T = TypeVar("T")


def remove_dead_code(graph: Graph) -> Graph:
    """The graph keeps its signature."""
    return _prune(graph, graph.outputs)[0]


def _pick(items: Sequence[T], positions: Sequence[int]) -> tuple[T, ...]:
    return tuple(items[position] for position in positions)


def _prune(graph: Graph, outputs: tuple[Var, ...]) -> tuple[Graph, set[int]]:
    """The part of `graph` that computes `outputs`, and the positions of the inputs that it reads."""
    live, kept = set(outputs), []
    for node in reversed(graph.nodes):
        used = [i for i, var in enumerate(node.outputs) if var in live]
        if not used and not node.has_effect:
            continue
        if node.primitive is cond:
            node = _prune_cond(node, used)
        elif node.primitive is while_:
            node = _prune_while(node, set(used))
        live.update(node.inputs)
        kept.append(node)
    read = {i for i, var in enumerate(graph.inputs) if var in live}
    return Graph(graph.inputs, tuple(reversed(kept)), outputs), read


def _with_regions(node: Node, regions: dict[str, Graph], read: Sequence[int]) -> dict[str, object]:
    return node.params | {
        name: replace(graph, inputs=_pick(graph.inputs, read)) for name, graph in regions.items()
    }


def _prune_cond(node: Node, used: Sequence[int]) -> Node:
    pruned = {name: _prune(region, _pick(region.outputs, used)) for name, region in node.regions.items()}
    read = sorted({position for _, positions in pruned.values() for position in positions})
    params = _with_regions(node, {name: graph for name, (graph, _) in pruned.items()}, read)
    inputs = (node.inputs[0], *_pick(node.inputs[1:], read))
    return replace(node, inputs=inputs, params=params, outputs=_pick(node.outputs, used))


def _prune_while(node: Node, live: set[int]) -> Node:
    whole_body, count = node.params["body"], len(node.outputs)
    test, read = _prune(node.params["test"], node.params["test"].outputs)
    live |= read
    while True:
        carried = sorted(position for position in live if position < count)
        body, read = _prune(whole_body, _pick(whole_body.outputs, carried))
        grew = any(position < count for position in read - live)
        live |= read
        if not grew:
            break
    params = _with_regions(node, {"test": test, "body": body}, sorted(live))
    return replace(
        node, inputs=_pick(node.inputs, sorted(live)), params=params, outputs=_pick(node.outputs, carried)
    )
