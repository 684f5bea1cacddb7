"""Checks that a graph is well formed. Tests run it between passes."""

from __future__ import annotations

from collections.abc import Iterable

from graphcell.ir.graph import Graph
from graphcell.ir.values import Var


class InvalidGraphError(Exception):
    """A pass or a rule has a bug."""


def verify(graph: Graph) -> None:
    """Each value is defined once, before its uses, and has the type that its primitive gives."""
    defined: set[Var] = set()

    def define(variables: Iterable[Var], by: object) -> None:
        for var in variables:
            if var in defined:
                raise InvalidGraphError(f"{by} defines {var} a second time")
            defined.add(var)

    def use(variables: Iterable[Var], by: object) -> None:
        for var in variables:
            if var not in defined:
                raise InvalidGraphError(f"{by} uses {var}, which is not defined before it")

    define(graph.inputs, "the signature")
    for node in graph.nodes:
        use(node.inputs, node.primitive)
        try:
            expected = list(node.primitive.result_types([var.type for var in node.inputs], node.params))
        except (TypeError, ValueError) as error:
            raise InvalidGraphError(f"{error}, at {node.origin}") from error
        if expected != [var.type for var in node.outputs]:
            raise InvalidGraphError(f"{node.primitive} gives {expected}, but its results are {node.outputs}")
        for region in node.regions.values():
            verify(region)
        define(node.outputs, node.primitive)
    use(graph.outputs, "the return")
