"""Passes over the steps of a loop that the frontend has unrolled."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.graph import Graph, Node, Uses, rebind, replay, rewrite, trace
from graphcell.ir.loops import products
from graphcell.ir.primitives.contractions import matmul
from graphcell.ir.primitives.elementwise import add
from graphcell.ir.primitives.sources import constant
from graphcell.ir.primitives.storage import barrier, put, take, unset
from graphcell.ir.primitives.views import concat, reshape, reshaped, slice_, slice_axis
from graphcell.ir.simplify import simplify
from graphcell.ir.types import TensorType
from graphcell.ir.values import Value, Var

_FEWEST_STEPS = 6
_SMALLEST_STEP = 256  # elements; smaller ones fuse into one kernel anyway


class _Piece(NamedTuple):
    """One of the equal pieces into which `whole` can be cut along `axis`."""

    whole: Var
    axis: int
    size: int
    position: int


def _as_piece(node: Node | None) -> _Piece | None:
    if node is None or node.primitive is not slice_ or not node.outputs[0].type.size:
        return None
    whole, sizes = node.inputs[0], node.params["sizes"]
    cut = [axis for axis, dim in enumerate(whole.shape) if sizes[axis] != dim]
    if len(cut) != 1 or node.params["steps"][cut[0]] != 1:
        return None
    size, start = sizes[cut[0]], node.params["starts"][cut[0]]
    return None if start % size or whole.shape[cut[0]] % size else _Piece(whole, cut[0], size, start // size)


def _pieces(x: Value, piece: _Piece, first: int = 0, count: int | None = None) -> Value:
    """The sequence of such pieces of `x`."""
    total = x.shape[piece.axis] // piece.size
    cut = reshaped(x, (*x.shape[: piece.axis], total, piece.size, *x.shape[piece.axis + 1 :]))
    return products.steps_of(cut, piece.axis, first, count or total)


def _numerous(pairs: Iterable[tuple[Hashable, Node]]) -> list[list[Node]]:
    groups: defaultdict[Hashable, list[Node]] = defaultdict(list)
    for key, node in pairs:
        groups[key].append(node)
    return [group for group in groups.values() if len(group) >= _FEWEST_STEPS]


def _reshaped_piece(var: Var, uses: Uses) -> _Piece | None:
    view = uses.made_by(reshape, var)
    return _as_piece(uses.makers.get(view.inputs[0] if view else var))


def _rewritten(graph: Graph, replacement: Callable[[Node, Mapping[Var, Value]], Value | None]) -> Graph:
    """`replacement` sees the new value of all that comes before the node, and not only of its operands."""
    values: dict[Var, Value] = {}

    def visit(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        found = replacement(node, values)
        results = rebind(node, operands) if found is None else [found]
        values.update(zip(node.outputs, results))
        return results

    def function(*inputs: Value) -> Sequence[Value]:
        values.update(zip(graph.inputs, inputs))
        return replay(graph, inputs, visit)

    return simplify(trace(function, graph.input_types))


# ---------------------------------------------------------------- stacking


def rejoin_pieces(graph: Graph) -> Graph:
    """Consecutive pieces of one tensor that are stacked again become a view of it."""
    joins = [node for node in graph.nodes if node.primitive is concat and len(node.inputs) >= _FEWEST_STEPS]
    if not joins:
        return graph
    uses = Uses(graph)
    runs = {node: found for node in joins if len(found := _runs(node.inputs, uses)) < len(node.inputs)}

    def replacement(node: Node, values: Mapping[Var, Value]) -> Value | None:
        if node not in runs:
            return None
        parts, axis = [], node.params["axis"]
        for run in runs[node]:
            part, shape = values[run[0]], run[0].shape
            if len(run) > 1 and (piece := _reshaped_piece(run[0], uses)):
                sequence = _pieces(values[piece.whole], piece, piece.position, len(run))
                part = _joined(reshaped(sequence, (len(run), *shape)), axis)
            parts.append(part)
        return concat(*parts, axis=axis)

    return _rewritten(graph, replacement) if runs else graph


def _runs(parts: Sequence[Var], uses: Uses) -> list[list[Var]]:
    runs: list[list[Var]] = []
    expected = None
    for part in parts:
        piece = _reshaped_piece(part, uses)
        if piece and (piece, part.type) == expected:
            runs[-1].append(part)
        else:
            runs.append([part])
        expected = piece and (piece._replace(position=piece.position + 1), part.type)
    return runs


def _joined(sequence: Value, axis: int) -> Value:
    """The concatenation of its steps along their `axis`."""
    count, *shape = sequence.shape
    shape[axis] *= count
    return reshaped(products.along(sequence, axis), shape)


# ---------------------------------------------------------------- products


def merge_products(graph: Graph) -> Graph:
    """Products of one weight with consecutive rows become one, and so do the terms of a weight's gradient."""
    nodes = [
        node for node in graph.nodes if products.is_worth_merging(node, 1, is_summed=node.origin.backward)
    ]
    if len(nodes) < _FEWEST_STEPS or any(node.primitive is barrier for node in graph.nodes):
        return graph
    uses = Uses(graph)
    rows, sums = _consecutive_rows(nodes, uses), _long_sums(graph, uses)
    merged: dict[Node, Value] = {}

    def replacement(node: Node, values: Mapping[Var, Value]) -> Value | None:
        if node in sums:
            groups, others = sums[node]
            terms = [products.summed(group[0], *_operands(group, values)) for group in groups]
            return functools.reduce(operator.add, [*[values[var] for var in others], *terms])
        if node not in rows:
            return None
        (left, weight), (group, piece, first) = node.inputs, rows[node]
        if group[0] not in merged:
            lefts = reshaped(
                _pieces(values[piece.whole], piece, first, len(group)), (len(group), *left.shape)
            )
            merged[group[0]] = products.each_times(node, lefts, values[weight])
        step = piece.position - first
        return reshaped(slice_axis(merged[group[0]], 0, step, step + 1), node.outputs[0].shape)

    return _rewritten(graph, replacement) if rows or sums else graph


def _consecutive_rows(nodes: Sequence[Node], uses: Uses) -> dict[Node, tuple[list[Node], _Piece, int]]:
    """For a product: its group, its left operand as a piece, and the group's first position."""
    pieces = {node: piece for node in nodes if (piece := _reshaped_piece(node.inputs[0], uses))}
    keyed = (
        ((p[:3], n.inputs[0].type, n.inputs[1], *sorted(n.params.items())), n) for n, p in pieces.items()
    )
    found: dict[Node, tuple[list[Node], _Piece, int]] = {}
    for group in _numerous(keyed):
        positions = sorted(pieces[node].position for node in group)
        is_consecutive = positions == list(range(positions[0], positions[0] + len(group)))
        if is_consecutive and products.is_worth_merging(group[0], len(group)):
            found |= {node: (group, pieces[node], positions[0]) for node in group}
    return found


def _long_sums(graph: Graph, uses: Uses) -> dict[Node, tuple[list[list[Node]], list[Var]]]:
    """For the last node of a backward pass's sum: the groups of like products in it, and its other terms."""

    def is_sum(node: Node | None) -> bool:
        return node is not None and node.primitive is add and node.origin.backward

    found = {}
    for node in graph.nodes:
        if is_sum(node) and not is_sum(uses.only_user(node.outputs[0])):
            terms = products.terms_of(node.inputs, uses)
            makers = [maker for var in terms if uses.only_user(var) and (maker := uses.made_by(matmul, var))]
            groups = _numerous(((n.inputs[0].type, *sorted(n.params.items())), n) for n in makers)
            groups = [group for group in groups if products.is_worth_merging(group[0], len(group), True)]
            absorbed = {product.outputs[0] for group in groups for product in group}
            if groups:
                found[node] = groups, [var for var in terms if var not in absorbed]
    return found


def _operands(group: Sequence[Node], values: Mapping[Var, Value]) -> list[Value]:
    """The sequences of the left operands and of the right ones."""
    sides = [[values[node.inputs[side]] for node in group] for side in (0, 1)]
    return [reshaped(concat(*parts, axis=0), (len(parts), *parts[0].shape)) for parts in sides]


# ---------------------------------------------------------------- positions


def look_up_positions(graph: Graph) -> Graph:
    """Steps that read or write their piece of a tensor get its position as data, and so share their kernels.

    The result must not be simplified.
    """
    large = [node for node in graph.nodes if node.primitive in (slice_, concat)]
    large = [
        node for node in large if min(x.type.size for x in (*node.inputs, *node.outputs)) >= _SMALLEST_STEP
    ]
    pieces = {node: piece for node in large if (piece := _as_piece(node))}
    reads = {
        node for group in _numerous((piece[:3], node) for node, piece in pieces.items()) for node in group
    }
    joins = {
        n: None for n in large if len(n.inputs) >= _FEWEST_STEPS and len({x.type for x in n.inputs}) == 1
    }
    if not reads and not joins:
        return graph
    places: defaultdict[Var, list[tuple[Node, int]]] = defaultdict(list)
    for node in joins:
        for position, var in enumerate(node.inputs):
            places[var].append((node, position))
    sequences: dict[Node, Value] = {}

    def put_in_place(variables: Sequence[Var], values: Sequence[Value]) -> None:
        for var, x in zip(variables, values):
            for join, position in places.pop(var, ()):
                if join not in sequences:
                    sequences[join] = unset(type=x.type.with_shape((len(join.inputs), *x.shape)))
                sequences[join] = put(sequences[join], x, _position(position))

    def visit(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node in reads:
            results = [take(_pieces(operands[0], pieces[node]), _position(pieces[node].position))]
        elif node in joins:
            put_in_place(node.inputs, operands)
            results = [_joined(sequences[node], node.params["axis"])]
        else:
            results = list(rebind(node, operands))
        put_in_place(node.outputs, results)
        return results

    return rewrite(graph, visit)


def _position(number: int) -> Value:
    return constant(value=np.array(number, np.int64), type=TensorType(dtypes.int64))
