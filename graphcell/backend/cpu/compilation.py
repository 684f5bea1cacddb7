"""The passes from a graph to an image. A process that finds all its code in the cache never imports them."""

from __future__ import annotations

from collections.abc import Mapping

from graphcell.backend import disk_cache
from graphcell.backend.arena import plan_memory
from graphcell.backend.cpu.assembly import assemble
from graphcell.backend.cpu.image import Image
from graphcell.backend.cpu.target import Target
from graphcell.backend.lowering.graphs import lower
from graphcell.backend.preparation import expand, require_addressable
from graphcell.backend.rewrites import rewritten_for_cpu
from graphcell.backend.tight_loops import fuse_tight_loops
from graphcell.ir.graph import Graph

disk_cache.look_at_source_again()  # the imports above may come long after the first look


def compile_image(graph: Graph, updates: Mapping[int, int], target: Target) -> tuple[Graph, Image]:
    """The graph that was lowered, whose nodes the image's sites count, and the image."""
    graph = rewritten_for_cpu(expand(graph), target.lanes())
    require_addressable(graph)
    schedule = lower(graph, updates, target.lanes())
    plan = plan_memory(schedule)
    return graph, assemble(fuse_tight_loops(schedule, plan), plan, target)
