"""Splits off the part of a graph that need run only when its weights change."""

from __future__ import annotations

from collections.abc import Set

from graphcell.backend.cpu.target import Target
from graphcell.backend.hoisting import hoist
from graphcell.backend.packing import pack_weights
from graphcell.backend.preparation import expand
from graphcell.ir.graph import Graph

# Fewer elements are computed again sooner than a call can see that they are current.
_WORTH_KEEPING = 1 << 14


def split(graph: Graph, steady: Set[int], target: Target) -> tuple[Graph, Graph] | None:
    """A graph of the inputs at `steady`, and one that takes all the inputs and then the first's results.

    The first packs the weights of products and convolutions, and computes what else depends on weights alone,
    such as the scale of a batch norm. None if that would not save time.
    """
    derivation, rest = hoist(pack_weights(expand(graph), steady, target.lanes()), steady)
    return (derivation, rest) if sum(var.type.size for var in derivation.outputs) >= _WORTH_KEEPING else None
