"""Translates a graph node by node."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphcell.exchange.onnx import control, elementwise, idioms, indexing, networks, reductions, views
from graphcell.exchange.onnx.scope import Rule, Scope, refusal
from graphcell.exchange.onnx.writer import Term, Writer
from graphcell.ir.graph import Graph, Node

RULES: dict[str, Rule] = {
    name: rule
    for family in (control, elementwise, indexing, networks, reductions, views)
    for name, rule in family.RULES.items()
}
_REASONS = {
    "print": "it has no way to print",
    "opaque": "this operator is Python code, and not made of tensor operations",
}


def translate(writer: Writer, graph: Graph, operands: Sequence[Term]) -> list[Term]:
    """The terms of the graph's results, each of its full shape."""
    scope = Scope(writer, graph, translate)
    scope.terms.update(zip(graph.inputs, operands, strict=True))
    for node in graph.nodes:
        scope.terms.update(zip(node.outputs, _translated(scope, node)))
    return [scope.whole(var) for var in graph.outputs]


def _translated(scope: Scope, node: Node) -> Sequence[Term]:
    name = node.primitive.name
    if any(var.dtype.kind == "complex" for var in (*node.inputs, *node.outputs)):
        raise refusal("its operators do not take complex numbers", node.origin)
    if not node.primitive.multiple and not (result := node.outputs[0]).type.size:
        return [scope.writer.constant(np.empty(result.shape), result.dtype)]
    found = idioms.recognised(scope, node)
    if found is None and name in RULES:
        found = RULES[name](scope, node, **node.params)
    if found is not None:
        return [found] if isinstance(found, Term) else found
    if node.primitive.decompose is not None:
        return scope.through(node.primitive.decompose, node)
    raise refusal(_REASONS.get(name, f"it has no operator for {name}"), node.origin)
