"""Lays out weights that are read again and again in the order in which a CPU's tiles read them.

A product otherwise does that to each block of its right operand, every time that it runs.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import replace
from typing import Any

from graphcell.backend.hoisting import hoist, invariants
from graphcell.backend.lowering import winograd
from graphcell.backend.lowering.convolutions import takes_packed_kernels
from graphcell.backend.lowering.packed import PANEL, packed_conv, packed_matmul, stored
from graphcell.integers import ceil_div
from graphcell.ir import dtypes
from graphcell.ir.graph import Graph, Node, replay, rewrite
from graphcell.ir.primitive import bind
from graphcell.ir.primitives import sources, views
from graphcell.ir.primitives.composites import pad_last
from graphcell.ir.primitives.contractions import conv, matmul
from graphcell.ir.primitives.control import while_
from graphcell.ir.primitives.elementwise import cast
from graphcell.ir.values import Value, Var

_SMALLEST = 1 << 12  # elements of a weight
_SHARERS = 4  # products of one graph that read the same weight, as the steps of an unrolled loop do
# Fewer rows only wait for memory, whatever the layout. More rows make packing a negligible part of the work.
_ROWS = range(4, 1024)


def pack_weights(graph: Graph, steady: Set[int], lanes: int) -> Graph:
    """Packs the weights that a loop or several products read, and those from the inputs at `steady`.

    The packing is left in the graph, outside its loops.
    """
    invariant = invariants(graph, steady) if steady else set()
    candidates = [node for node in graph.nodes if _gains(node, lanes)]
    sharers = Counter(_weight(node) for node in candidates)
    chosen = {
        node
        for node in candidates
        if node.inputs[0] not in invariant
        and (node.inputs[1] in invariant or sharers[_weight(node)] >= _SHARERS)
    }
    inside = (inner for node in graph.nodes for region in node.regions.values() for inner in region.walk())
    if not chosen and not any(_gains(node, lanes) for node in inside):
        return graph
    pack_matrix, pack_kernels = functools.cache(_pack_matrix), functools.cache(_pack_kernels)

    def visit(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        params = node.params
        if node.primitive is while_:
            return _packed_before(operands, lanes, **params)
        if node not in chosen:
            regions = {name: pack_weights(region, set(), lanes) for name, region in node.regions.items()}
            return bind(node.primitive, operands, params | regions)
        x, w = operands
        if node.primitive is matmul:
            x = views.transpose(x, perm=(1, 0)) if params["transpose_a"] else x
            return [packed_matmul(x, pack_matrix(w, params["transpose_b"]), columns=node.outputs[0].shape[1])]
        side = winograd.prepared_side(x.dtype, x.shape, w.shape, params["geometry"])
        return [packed_conv(x, pack_kernels(w, side), shape=w.shape, geometry=params["geometry"])]

    return rewrite(graph, visit)


def _packed_before(
    operands: Sequence[Value], lanes: int, test: Graph, body: Graph, **params: Any
) -> Sequence[Value]:
    """A `while` loop, after the packing that it needs."""
    carried = len(body.outputs)
    fixed = set(range(carried, len(operands)))
    packing, body = hoist(pack_weights(body, fixed, lanes), fixed)
    test = replace(test, inputs=(*test.inputs, *packing.outputs))
    return while_(*operands, *replay(packing, operands[carried:]), test=test, body=body, **params)


def _weight(node: Node) -> tuple[Var, bool | None]:
    return node.inputs[1], node.params.get("transpose_b")


def _gains(node: Node, lanes: int) -> bool:
    if node.primitive not in (matmul, conv):
        return False
    (x, w), (result,) = node.inputs, node.outputs
    if w.dtype.kind != "float" or w.type.size < _SMALLEST or result.type.size == 0:
        return False
    if node.primitive is conv:
        return takes_packed_kernels(x.shape, w.shape, node.params["geometry"], lanes)
    return len(w.shape) == 2 and result.shape[0] in _ROWS and result.shape[1] >= PANEL


def _in_panels(x: Value) -> Value:
    """[..., depth, column] as [..., panel, depth, column in the panel]."""
    *outer, depth, columns = x.shape
    padded, rank = pad_last(x, ((0, -columns % PANEL),), 0), len(outer)
    split = views.reshaped(padded, (*outer, depth, ceil_div(columns, PANEL), PANEL))
    panels = views.transpose(split, perm=(*range(rank), rank + 1, rank, rank + 2))
    return stored(cast(panels, dtypes.accumulator(x.dtype)))


def _pack_matrix(w: Value, is_transposed: bool) -> Value:
    return _in_panels(views.transpose(w, perm=(1, 0)) if is_transposed else w)


def _pack_kernels(w: Value, side: int | None) -> Value:
    """With the `side` of Winograd's tiles, they are transformed for those."""
    (outputs, inputs), by_tap = w.shape[:2], views.transpose(w, perm=(2, 3, 1, 0))
    if side is None:
        return _in_panels(views.reshaped(by_tap, (w.type.size // outputs, outputs)))
    matrix = sources.literal(winograd.kernel_transform(side), w.type.place)
    by_tap = stored(views.reshaped(by_tap, (matrix.shape[1], inputs * outputs)))
    points = matmul(matrix, by_tap, transpose_a=False, transpose_b=False)
    return _in_panels(views.reshaped(points, (matrix.shape[0], inputs, outputs)))
