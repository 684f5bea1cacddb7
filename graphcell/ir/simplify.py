"""Constant folding, common subexpressions and `identities`, in one pass over a differentiated graph.

The graph is replayed into a builder that records only what it cannot simplify. Rules bind their
replacements in that same builder, so those are simplified in turn.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphcell.ir.cotangents import discarding, only_if
from graphcell.ir.dead_code import remove_dead_code
from graphcell.ir.graph import Builder, Graph, OpenRegion, close, replay
from graphcell.ir.identities import IDENTITIES, Definition, fill_of, swaps_matrix_axes
from graphcell.ir.primitive import EAGER, Params, Primitive, contents, state
from graphcell.ir.primitives import (
    composites,
    contractions,
    elementwise,
    indexing,
    random,
    reductions,
    sources,
    stacks,
    views,
)
from graphcell.ir.primitives.control import cond, custom_vjp, while_
from graphcell.ir.primitives.effects import check
from graphcell.ir.types import TensorType
from graphcell.ir.values import Array, NDArray, Value, Var

_FOLD_LIMIT = 256  # elements; a larger tensor is never made at compile time

# Anything else, such as a collective or a user's primitive, is neither evaluated nor merged.
_PURE_FAMILIES = (composites, contractions, elementwise, indexing, random, reductions, sources, stacks, views)
_PURE = frozenset(
    member for family in _PURE_FAMILIES for member in vars(family).values() if isinstance(member, Primitive)
)
_SOURCES = (sources.full, sources.constant, sources.iota)
_KEEP_A_FILL = (views.reshape, views.broadcast, views.transpose, views.reverse, views.slice_, views.windows)


def is_pure(primitive: Primitive) -> bool:
    """Whether its nodes may be evaluated anywhere, and merged."""
    return primitive in _PURE


def simplify(graph: Graph) -> Graph:
    """An equivalent graph with the same signature. It can no longer be differentiated.

    A result may now be one of the inputs, or the same value as another result.
    """
    builder, outputs = _simplified(graph, {}, len(graph.inputs), ())
    return _transpose_products(remove_dead_code(builder.finish(outputs)))


def _simplified(graph: Graph, known: dict[Value, Definition], own: int, outer: Sequence[Value]) -> OpenRegion:
    """The first `own` inputs stay inputs; the rest are the `outer` values, with all that is known of them."""
    builder = _Simplifier(known)
    with builder.active():
        return builder, replay(graph, [*map(builder.add_input, graph.input_types[:own]), *outer])


class _Simplifier(Builder):
    def __init__(self, known: dict[Value, Definition]) -> None:
        super().__init__()
        self._known = known  # shared with the enclosing graphs
        self._computed: dict[Hashable, Sequence[Var]] = {}
        self._checked: set[Value] = set()

    def apply(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Sequence[Any]:
        # Lifting gives equal fills one identity, whichever graph they come from.
        operands = [x if fill_of(x) is None else self.lift(x) for x in operands]
        if primitive in _PURE:
            return self._pure(primitive, operands, params)
        if primitive is custom_vjp:
            return operands[: params["results"]]
        if primitive is only_if:
            return [discarding(*operands)]
        if primitive is cond:
            return self._cond(*operands, **params)
        if primitive is while_:
            return self._while(operands, params)
        if primitive is check:
            if fill_of(operands[0]) or not operands[0].type.size or operands[0] in self._checked:
                return ()
            self._checked.add(operands[0])
        return super().apply(primitive, operands, params)

    def _pure(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Sequence[Value]:
        settings = [(name, _hashable(params[name])) for name in sorted(params)] if params else ()
        key = (primitive, *operands, *settings)
        if key in self._computed:
            return self._computed[key]
        shorter = IDENTITIES[primitive](self._known, *operands, **params) if primitive in IDENTITIES else None
        if shorter is None and operands and all(self._is_constant(x) for x in operands):
            shorter = self._fold(primitive, operands, params)
        if shorter is not None:
            return (shorter,)
        outputs = self._computed[key] = super().apply(primitive, operands, params)
        if not primitive.multiple:
            self._known[outputs[0]] = Definition(primitive, operands, params, state.origin)
        return outputs

    def _is_constant(self, x: Value) -> bool:
        return x in self._known and self._known[x].primitive in _SOURCES and x.dtype.kind != "stack"

    def _fold(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Value | None:
        if primitive.multiple:
            return None
        (result,) = primitive.result_types([x.type for x in operands], params)
        if all(fill_of(x) is not None for x in operands):
            if primitive in _KEEP_A_FILL:
                return sources.filled(result, fill_of(operands[0]))
            if primitive.scalar is not None:  # one element stands for all, however many there are
                elements = [Array(np.array(fill_of(x), x.dtype.numpy)) for x in operands]
                return _literal(_evaluate(primitive, elements, params), result)
        if max(result.size, *[x.type.size for x in operands]) > _FOLD_LIMIT:
            return None
        made = [self._known[x] for x in operands]
        arrays = [EAGER.apply(source.primitive, (), source.params)[0] for source in made]
        return _literal(_evaluate(primitive, arrays, params), result)

    def _cond(self, condition: Value, *operands: Value, then: Graph, otherwise: Graph) -> Sequence[Value]:
        if fill_of(condition) is not None:
            return replay(then if fill_of(condition) else otherwise, operands)
        sides = [_simplified(region, self._known, 0, operands) for region in (then, otherwise)]
        (then, otherwise), captured = close(sides)
        outputs = super().apply(cond, [condition, *captured], {"then": then, "otherwise": otherwise})
        (_, ours), (_, theirs) = sides
        return [a if _equal(a, b) else output for a, b, output in zip(ours, theirs, outputs)]

    def _while(self, operands: Sequence[Value], params: Params) -> Sequence[Value]:
        count = len(params["body"].outputs)
        regions = [
            _simplified(params[name], self._known, count, operands[count:]) for name in ("test", "body")
        ]
        (test, body), captured = close(regions)
        operands, (_, results) = [*operands[:count], *captured], regions[1]
        carried = [i for i, x in enumerate(results) if x is not body.inputs[i] and not _equal(x, operands[i])]
        order = [*carried, *sorted(set(range(len(operands))) - set(carried))]
        reordered = {
            "test": Graph(tuple(test.inputs[i] for i in order), test.nodes, test.outputs),
            "body": Graph(
                tuple(body.inputs[i] for i in order), body.nodes, tuple(body.outputs[i] for i in carried)
            ),
        }
        final = dict(zip(carried, super().apply(while_, [operands[i] for i in order], params | reordered)))
        if test.outputs[0] in test.inputs:
            starts = operands[test.inputs.index(test.outputs[0])]
            for i in _set_alike({i: results[i] for i in carried}, starts):
                final[i] = elementwise.select(starts, self.lift(results[i]), operands[i])
        return [final.get(i, operands[i]) for i in range(count)]


def _set_alike(results: dict[int, Value], starts: Value) -> list[int]:
    """The integers, such as a tensor's identity, that every trip sets alike. They need not be carried.

    There are none if only flags would be left: that loop may be endless, and would be taken for dead code.
    """
    if all(fill_of(x) is not None or x.dtype.kind == "bool" for x in results.values()):
        return []
    constants = {i: x for i, x in results.items() if fill_of(x) is not None and x.dtype.is_integer}
    return [i for i, x in constants.items() if x.type.with_dtype(starts.dtype) is starts.type]


def _hashable(parameter: Any) -> Hashable:
    if isinstance(parameter, np.ndarray):
        return parameter.tobytes() if parameter.size <= _FOLD_LIMIT else id(parameter)
    return repr(parameter) if isinstance(parameter, float | complex) else parameter  # 0.0 is not -0.0


def _equal(a: Value, b: Value) -> bool:
    """Of two values of one type, which may belong to different graphs."""
    return a is b or (fill_of(a) is not None and _hashable(fill_of(a)) == _hashable(fill_of(b)))


def _evaluate(primitive: Primitive, arrays: Sequence[Value], params: Params) -> NDArray:
    return contents(EAGER.apply(primitive, arrays, params)[0])


def _literal(array: NDArray, type: TensorType) -> Value | None:
    if type.dtype.kind == "stack":
        return None
    first = array.reshape(-1)[:1]
    if array.tobytes() == first.tobytes() * array.size:
        return sources.filled(type, first[0] if array.size else 0)
    return sources.literal(array, type.place)


def _transpose_products(graph: Graph) -> Graph:
    """(a b)ᵀ becomes bᵀ aᵀ. Only where nothing else reads a b, which is known once dead code is gone."""
    uses = Counter([*graph.outputs, *[var for node in graph.nodes for var in node.inputs]])
    transposes = {
        node.inputs[0]: node
        for node in graph.nodes
        if node.primitive is views.transpose and swaps_matrix_axes(node.params["perm"])
    }
    nodes, absorbed = [], set()
    for node in graph.nodes:
        if node.primitive is contractions.matmul and uses[out := node.outputs[0]] == 1 and out in transposes:
            absorbed.add(transposes[out])
            flags = {
                "transpose_a": not node.params["transpose_b"],
                "transpose_b": not node.params["transpose_a"],
            }
            node = replace(node, inputs=node.inputs[::-1], params=flags, outputs=transposes[out].outputs)
        elif node.primitive in (cond, while_):
            regions = {name: _transpose_products(region) for name, region in node.regions.items()}
            node = replace(node, params=node.params | regions)
        if node not in absorbed:
            nodes.append(node)
    return Graph(graph.inputs, tuple(nodes), graph.outputs)
