"""The passes between the frontend and a back end."""

from __future__ import annotations

import itertools
import os
from typing import Any

from graphcell.backend.executable import compile_graph
from graphcell.backend.placement import compile_for_places, is_on_cpu
from graphcell.context import _parallel, _settings
from graphcell.frontend.capture import Capture
from graphcell.ir.graph import Graph
from graphcell.ir.primitives.messages import connection
from graphcell.ir.primitives.operators import recording
from graphcell.ir.printer import format_graph
from graphcell.ir.simplify import simplify
from graphcell.ir.verifier import verify
from graphcell.transforms.steady_weights import compile_with_steady_weights, steady_inputs

_VERIFY = os.environ.get("GRAPHCELL_VERIFY") == "1"
_saved = itertools.count()


def build(capture: Capture) -> Any:
    """An executable for a captured graph. `capture.inputs` is empty for a graph that runs under a tape."""
    if _parallel.device_num > 1 or recording.enabled or connection.communicator is not None:
        from graphcell.transforms.distribution import distributed  # it loads the planner

        if (among_ranks := distributed(capture)) is not None:
            return among_ranks
    graph = _inspected(capture.graph, "parsed")
    if not is_on_cpu(graph):
        return compile_for_places(_simplified(graph), capture.updates)
    if steady := steady_inputs(capture):
        return compile_with_steady_weights(_simplified(graph), capture, steady)
    if _VERIFY or _settings.save_graphs:
        return compile_graph(_simplified(graph), capture.updates)
    return compile_graph(graph, capture.updates, simplify)  # which a cache hit spares


def _simplified(graph: Graph) -> Graph:
    return _inspected(simplify(graph), "simplified")


def _inspected(graph: Graph, stage: str) -> Graph:
    if _VERIFY:
        verify(graph)
    if _settings.save_graphs:
        os.makedirs(_settings.save_graphs_path, exist_ok=True)
        name = f"{os.getpid()}_{next(_saved):04}_{stage}.ir"
        with open(os.path.join(_settings.save_graphs_path, name), "w", encoding="utf-8") as file:
            file.write(format_graph(graph) + "\n")
    return graph
