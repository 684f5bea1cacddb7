"""The rewrites that are meant for a CPU. They run on a simplified graph without composites."""

from __future__ import annotations

from graphcell.backend.attention.recognition import fuse_attention
from graphcell.ir.graph import Graph


def rewritten_for_cpu(graph: Graph) -> Graph:
    return fuse_attention(graph)
