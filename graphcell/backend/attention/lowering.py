"""Turns the body of an `attention` node into one kernel."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from graphcell.backend.attention.kernel import Attention, Mixture, Rows, Scores
from graphcell.backend.loops.expressions import Expr, Load
from graphcell.backend.loops.indices import Axis, flatten
from graphcell.backend.loops.kernels import Stage, Store
from graphcell.backend.lowering import formulas
from graphcell.backend.lowering.blocks import Block
from graphcell.backend.lowering.formulas import Formula
from graphcell.backend.schedule import Launch
from graphcell.ir import dtypes
from graphcell.ir.graph import Graph, Node
from graphcell.ir.primitives import elementwise, reductions, sources, views
from graphcell.ir.primitives.contractions import matmul

_VIEWS = {
    views.reshape: formulas.reshape,
    views.broadcast: formulas.broadcast,
    views.transpose: formulas.transpose,
    views.slice_: formulas.slice_,
}
_REDUCERS = {reductions.reduce_max: elementwise.maximum, reductions.reduce_sum: elementwise.add}


def lower_attention(block: Block, *operands: Formula, body: Graph, weights: Sequence[int]) -> list[Formula]:
    values = dict(zip(body.inputs, map(block.reusable, operands)))
    mixers = dict(zip(body.outputs, weights))
    parts = _Parts(next(node for node in body.nodes if node.primitive is matmul).outputs[0].shape)
    passes_before = dict.fromkeys(body.inputs, 0)
    masks = set(body.inputs)  # and all else that the scores have no part in
    for node in body.nodes:
        (result,), inputs = node.outputs, [values[var] for var in node.inputs]
        level = max((passes_before[var] for var in node.inputs), default=0)
        if result in mixers:
            values[result] = parts.mix(node, inputs, mixers[result])
        elif node.primitive is matmul:
            values[result] = parts.score(node, *inputs)
        elif node.primitive in _REDUCERS:
            values[result] = parts.reduce(node, inputs[0], level)
        else:
            x = values[result] = _formula(node, inputs)
            if masks.issuperset(node.inputs):
                masks.add(result)
                values[result] = block.store(x) if x.is_tangled else x
        passes_before[result] = level + (node.primitive in _REDUCERS)
    block.add_step(Launch(parts.kernel(), block.site))
    return [values[var] for var in body.outputs]


def _formula(node: Node, operands: Sequence[Formula]) -> Formula:
    (result,), params = node.outputs, node.params
    if node.primitive is sources.full:
        return formulas.constant(result.dtype, result.shape, params["value"])
    if node.primitive is sources.iota:
        return formulas.iota(result.dtype, result.shape, params["axis"])
    if node.primitive in _VIEWS:
        return _VIEWS[node.primitive](*operands, **params)  # type: ignore[operator]
    return formulas.apply(node.primitive, *operands, result=result.dtype, **params)


def _swapped(x: Formula, swap: bool) -> Formula:
    rank = len(x.shape)
    return formulas.transpose(x, (*range(rank - 2), rank - 1, rank - 2)) if swap else x


class _Parts:
    def __init__(self, shape: Sequence[int]) -> None:
        """`shape` is that of the scores."""
        self.batch = Axis("b", math.prod(shape[:-2]))
        self.query, self.key = Axis("i", shape[-2]), Axis("j", shape[-1])
        self._scores: list[Scores] = []
        self._passes: defaultdict[int, list[Store]] = defaultdict(list)
        self._mixtures: list[Mixture] = []
        self._operands: dict[tuple[Expr, Axis, Axis], Rows] = {}

    def _element(self, x: Formula, *axes: Axis) -> Expr:
        axes = (self.batch, *axes)
        return x.flat(flatten(tuple(axis.position for axis in axes), tuple(axis.extent for axis in axes)))

    def _place(self, x: Formula, *axes: Axis) -> Load:
        element = self._element(x, *axes)
        assert isinstance(element, Load)
        return element

    def _rows(self, x: Formula, along: Axis) -> Rows:
        feature = Axis(f"k{x.shape[-1]}", x.shape[-1])
        key = self._element(x, along, feature), along, feature  # one element may be repeated to any width
        widened = self._element(formulas.cast(x, dtypes.accumulator(x.dtype)), along, feature)
        return self._operands.setdefault(key, Rows(widened, along, feature))

    def score(self, node: Node, a: Formula, b: Formula) -> Formula:
        queries = self._rows(_swapped(a, node.params["transpose_a"]), self.query)
        keys = self._rows(_swapped(b, not node.params["transpose_b"]), self.key)
        result = formulas.allocated(queries.element.dtype, node.outputs[0].shape)
        self._scores.append(Scores(queries, keys, self._place(result, self.query, self.key)))
        return formulas.cast(result, a.dtype)

    def reduce(self, node: Node, x: Formula, level: int) -> Formula:
        wide = formulas.cast(x, dtypes.accumulator(x.dtype))
        result = formulas.allocated(wide.dtype, node.outputs[0].shape)
        place, term = self._place(result, self.query), self._element(wide, self.query, self.key)
        self._passes[level].append(formulas.assignment(place, term, _REDUCERS[node.primitive]))
        return formulas.cast(result, x.dtype)

    def mix(self, node: Node, operands: Sequence[Formula], ours: int) -> Formula:
        """With the weights on the right, the product is the transpose of one that has them on the left."""
        flipped = [node.params[flag] != bool(ours) for flag in ("transpose_a", "transpose_b")]
        summed, kept = (self.query, self.key) if flipped[ours] else (self.key, self.query)
        other = _swapped(operands[1 - ours], flipped[1 - ours])
        rows, last = self._rows(other, summed), len(other.shape) - 1
        # Heads that were split off the features by a transposition can then be joined again without one.
        order = [*[axis for axis in formulas.storage_order(other) if axis != last], last]
        wide = rows.element.dtype
        result = formulas.allocated(wide, (*other.shape[:-2], kept.extent, other.shape[-1]), order)
        weights = self._element(formulas.cast(operands[ours], wide), self.query, self.key)
        self._mixtures.append(Mixture(weights, rows, self._place(result, kept, rows.feature)))
        return formulas.cast(_swapped(result, bool(ours)), other.dtype)

    def kernel(self) -> Attention:
        passes = tuple(Stage(tuple(self._passes[level]), sweeps=True) for level in sorted(self._passes))
        return Attention(self.batch, self.query, self.key, tuple(self._scores), passes, tuple(self._mixtures))
