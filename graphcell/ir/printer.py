"""Graphs as text."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from graphcell.ir.graph import Graph, Node
from graphcell.ir.values import Var


def format_graph(graph: Graph, origins: bool = True) -> str:
    """One line per node, with the user's line beside it if `origins`."""
    return "\n".join(_Printer(origins).graph(graph, "graph", ""))


class _Printer:
    def __init__(self, origins: bool) -> None:
        self.origins = origins
        self.numbers: dict[Var, int] = {}

    def name(self, var: Var) -> str:
        return f"%{self.numbers.setdefault(var, len(self.numbers))}"

    def typed(self, variables: tuple[Var, ...]) -> str:
        return ", ".join(f"{self.name(var)}: {var.type}" for var in variables)

    def graph(self, graph: Graph, title: str, indent: str) -> list[str]:
        lines = [f"{indent}{title}({self.typed(graph.inputs)}):"]
        for node in graph.nodes:
            lines += self.node(node, indent + "  ")
        return [*lines, f"{indent}  return {', '.join(map(self.name, graph.outputs))}".rstrip()]

    def node(self, node: Node, indent: str) -> list[str]:
        regions = node.regions
        arguments = [self.name(var) for var in node.inputs] + [
            f"{name}={_parameter(value)}"
            for name, value in node.params.items()
            if name not in (*regions, "type")
        ]
        results = f"{self.typed(node.outputs)} = " if node.outputs else ""
        line = f"{indent}{results}{node.primitive.name}({', '.join(arguments)})"
        if self.origins and node.origin.file:
            line += f"  # {os.path.basename(node.origin.file)}:{node.origin.line}"
            line += " backward" * node.origin.backward
        nested = [self.graph(region, name, indent + "  ") for name, region in regions.items()]
        return [line, *[text for region in nested for text in region]]


def _parameter(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return np.array2string(
            value.reshape(-1), threshold=6, edgeitems=2, separator=", ", max_line_width=200
        )
    return getattr(value, "__name__", None) or repr(value)
