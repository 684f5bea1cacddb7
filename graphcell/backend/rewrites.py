"""The rewrites that are meant for a CPU. They run on a simplified graph without composites."""

from __future__ import annotations

from graphcell.backend.attention.recognition import fuse_attention
from graphcell.backend.packing import pack_weights
from graphcell.backend.recomputation import save_less
from graphcell.ir.graph import Graph
from graphcell.ir.loops.hoisting import hoist_from_loops
from graphcell.ir.loops.unrolled import look_up_positions, merge_products, rejoin_pieces


def rewritten_for_cpu(graph: Graph, lanes: int) -> Graph:
    graph = merge_products(hoist_from_loops(rejoin_pieces(graph)))
    # Those passes simplify, which would undo or could not follow the rest.
    graph = look_up_positions(save_less(fuse_attention(graph)))
    return pack_weights(graph, set(), lanes)
