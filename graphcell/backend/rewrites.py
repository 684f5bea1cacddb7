"""The rewrites that are meant for a CPU. They run on a simplified graph without composites."""

from __future__ import annotations

from graphcell.backend.attention.recognition import fuse_attention
from graphcell.backend.recomputation import save_less
from graphcell.ir.graph import Graph
from graphcell.ir.loops.hoisting import hoist_from_loops
from graphcell.ir.loops.unrolled import look_up_positions, merge_products, rejoin_pieces


def rewritten_for_cpu(graph: Graph) -> Graph:
    for rewrite in (
        rejoin_pieces,
        hoist_from_loops,
        merge_products,
        fuse_attention,
        save_less,
        look_up_positions,
    ):
        graph = rewrite(graph)
    return graph
