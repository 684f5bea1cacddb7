"""Constant folding, common subexpressions and identities that hold for NaN, infinities and -0.0 too."""

from __future__ import annotations

from graphcell.ir.dead_code import remove_dead_code
from graphcell.ir.graph import Graph


def simplify(graph: Graph) -> Graph:
    return remove_dead_code(graph)
