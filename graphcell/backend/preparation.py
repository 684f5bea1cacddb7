"""Brings a graph down to the primitives that have a lowering."""

from __future__ import annotations

from collections.abc import Sequence

from graphcell.backend.lowering.graphs import can_lower
from graphcell.ir.graph import Graph, Node, replay, rewrite, trace
from graphcell.ir.primitive import Params, Primitive, bind, state
from graphcell.ir.primitives import control
from graphcell.ir.simplify import simplify
from graphcell.ir.values import Value

_ADDRESSABLE_BYTES = 1 << 48


def expand(graph: Graph) -> Graph:
    """Replace composites by their decompositions, and share what those have in common with the rest."""
    if all(can_lower(node.primitive) for node in graph.walk()):
        return graph
    return simplify(rewrite(graph, _expand_node))


def _expand_node(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    if node.primitive is control.custom_vjp:
        return operands[: node.params["results"]]
    regions = {name: rewrite(region, _expand_node) for name, region in node.regions.items()}
    return _expand(node.primitive, operands, node.params | regions)


def _expand(primitive: Primitive, operands: Sequence[Value], params: Params) -> Sequence[Value]:
    if can_lower(primitive):
        return bind(primitive, operands, params)
    decompose = primitive.decompose
    if decompose is None:
        raise NotImplementedError(
            f"graphcell cannot compile the primitive {primitive.name}.\n  {state.origin}"
        )
    parts = trace(
        lambda *inputs: primitive.as_results(decompose(*inputs, **params)), [x.type for x in operands]
    )
    return replay(parts, operands, _expand_node)


def require_addressable(graph: Graph) -> None:
    """Even a value that is never stored must have positions that 64-bit arithmetic can count."""
    for node in graph.walk():
        for var in node.outputs:
            if var.type.nbytes >= _ADDRESSABLE_BYTES:
                raise MemoryError(
                    f"{node.primitive.name} gives {var.type}, which no memory can hold.\n  {node.origin}"
                )
