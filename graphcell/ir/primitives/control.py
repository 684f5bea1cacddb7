"""Primitives that hold regions: branches, loops and users' gradients.

A backward pass runs a region's forward pass again rather than save all its intermediate values. A branch
saves nothing, and a loop the values that each iteration starts from and the results of its products.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.autodiff import pull_back_flagged, varying
from graphcell.ir.cotangents import Cotangent, Flagged, add_cotangents, add_values, flag_of, or_zeros
from graphcell.ir.graph import Builder, Graph, OpenRegion, Uses, close, open_region, replay
from graphcell.ir.places import Place
from graphcell.ir.primitive import EAGER, Cotangents, Primitive, Pullback, Step, contents
from graphcell.ir.primitives.contractions import conv, matmul
from graphcell.ir.primitives.elementwise import add, exp, sigmoid, sub, tanh
from graphcell.ir.primitives.sources import zeros
from graphcell.ir.primitives.stacks import is_empty, popped, push
from graphcell.ir.primitives.typing_rules import require
from graphcell.ir.primitives.views import reshape, slice_, transpose
from graphcell.ir.types import TensorType, stack_of
from graphcell.ir.values import Array, NDArray, Value, Var


def _run(region: Graph, arrays: Sequence[NDArray]) -> list[NDArray]:
    with EAGER.active():
        results = replay(region, [Array(array, var.type) for array, var in zip(arrays, region.inputs)])
    return [contents(result) for result in results]


def _is_flag(type: TensorType) -> bool:
    return type.dtype is dtypes.bool_ and not type.shape


def _with_flags(values: Mapping[int, Value], flags: Mapping[int, Value]) -> dict[int, Cotangent]:
    return {i: Flagged(x, flags[i], is_zero_otherwise=True) if i in flags else x for i, x in values.items()}


def _placed(count: int, found: Mapping[int, Cotangent]) -> list[Cotangent]:
    return [found.get(position) for position in range(count)]


# ---------------------------------------------------------------- cond


def branch(condition: Value, then: OpenRegion, otherwise: OpenRegion) -> Sequence[Value]:
    """Bind a `cond` over two regions that have no inputs of their own."""
    (then_graph, otherwise_graph), captured = close([then, otherwise])
    return cond(condition, *captured, then=then_graph, otherwise=otherwise_graph)


def _cond_type(condition: TensorType, *operands: TensorType, then: Graph, otherwise: Graph) -> Any:
    require(_is_flag(condition), "cond", "needs a bool scalar", condition)
    takes_operands = then.input_types == otherwise.input_types == list(operands)
    require(takes_operands, "cond", "needs branches that take its operands", *operands)
    agree = then.output_types == otherwise.output_types
    require(
        agree, "cond", "needs branches with the same results", *then.output_types, *otherwise.output_types
    )
    return then.output_types


def _cond_gradient(step: Step, cotangents: Sequence[Cotangent]) -> list[Cotangent]:
    condition, *operands = step.inputs
    builders, sides = (Builder(), Builder()), []
    for builder, name in zip(builders, ("then", "otherwise")):
        with builder.active():
            sides.append(pull_back_flagged(step.params[name], operands, step.needed[1:], cotangents))
    reached = [i for i in range(len(operands)) if any(found[i] is not None for found in sides)]
    uncertain = [i for i in reached if any(isinstance(found[i], Flagged) for found in sides)]
    regions = []
    for builder, found in zip(builders, sides):
        with builder.active():
            values = [or_zeros(found[i], operands[i]) for i in reached]
            regions.append((builder, values + [flag_of(found[i], condition.type.place) for i in uncertain]))
    results, is_false = branch(condition, *regions), ~condition
    flags = {i: is_false for i in reached if sides[0][i] is None}
    flags |= {i: condition for i in reached if sides[1][i] is None}
    flags |= dict(zip(uncertain, results[len(reached) :]))
    return [None, *_placed(len(operands), _with_flags(dict(zip(reached, results)), flags))]


cond: Primitive = Primitive(
    "cond",
    _cond_type,
    lambda condition, *operands, then, otherwise: _run(then if condition else otherwise, operands),
    _cond_gradient,
    takes_flags=True,
    multiple=True,
)

# ---------------------------------------------------------------- while


def loop(
    initial: Sequence[Value],
    test: Callable[..., Value],
    body: Callable[..., Sequence[Value]],
    trips: int | None = None,
) -> Sequence[Value]:
    """Bind a `while` from two functions of the carried values."""
    types = [value.type for value in initial]
    return close_loop(
        initial, open_region(lambda *carried: [test(*carried)], types), open_region(body, types), trips
    )


def close_loop(
    initial: Sequence[Value], test: OpenRegion, body: OpenRegion, trips: int | None
) -> Sequence[Value]:
    (test_graph, body_graph), captured = close([test, body])
    return while_(*initial, *captured, test=test_graph, body=body_graph, trips=trips)


def _while_type(*operands: TensorType, test: Graph, body: Graph, trips: int | None) -> Any:
    takes_operands = test.input_types == body.input_types == list(operands)
    require(takes_operands, "while", "needs regions that take its operands", *operands)
    require(len(test.outputs) == 1 and _is_flag(test.outputs[0].type), "while", "needs a bool scalar test")
    carried = body.output_types
    require(carried == list(operands[: len(carried)]), "while", "needs a body that keeps its types", *carried)
    return carried


def _while(*operands: NDArray, test: Graph, body: Graph, trips: int | None) -> list[NDArray]:
    values, count = list(operands), len(body.outputs)
    while _run(test, values)[0]:
        values[:count] = _run(body, values)
    return [value.copy() for value in values[:count]]


@dataclass(frozen=True)
class _Layout:
    """How a backward loop carries the cotangents of the forward loop's `inputs`: values, and then flags."""

    inputs: Sequence[Value]
    reached: Sequence[int]
    uncertain: Sequence[int]
    place: Place  # of the flags

    def packed(self, cotangents: Sequence[Cotangent]) -> list[Value]:
        values = [or_zeros(cotangents[i], self.inputs[i]) for i in self.reached]
        return values + [flag_of(cotangents[i], self.place) for i in self.uncertain]

    def unpacked(self, values: Sequence[Value]) -> list[Cotangent]:
        flags = dict(zip(self.uncertain, values[len(self.reached) :]))
        return _placed(len(self.inputs), _with_flags(dict(zip(self.reached, values)), flags))


def _while_linearize(
    inputs: Sequence[Value], needed: Sequence[bool], test: Graph, body: Graph, trips: int | None
) -> tuple[Sequence[Value], Pullback]:
    count = len(body.outputs)
    initial, fixed = inputs[:count], inputs[count:]
    place = test.outputs[0].type.place
    counter = zeros(TensorType(dtypes.int64, (), place))
    costly = _worth_saving(body)
    kept = (*body.inputs[:count], *costly)

    def saving_body(done: Value, *values: Value) -> list[Value]:
        results = replay(replace(body, outputs=body.outputs + kept), [*values[:count], *fixed])
        return [done + 1, *results[:count], *map(push, values[count:], results[count:])]

    done, *results = loop(
        [counter, *initial, *[zeros(stack_of(var.type)) for var in kept]],
        lambda _, *values: replay(test, [*values[:count], *fixed])[0],
        saving_body,
        trips,
    )
    varied = [*varying(initial, compress(inputs, needed)), *needed[count:]]

    def pullback(cotangents: Sequence[Cotangent]) -> list[Cotangent]:
        layout = _Layout(inputs, *_reached_inputs(body, varied, cotangents), place)

        def backward_body(left: Value, *values: Value) -> list[Value]:
            stacks, saved = zip(*map(popped, values[: len(kept)]))
            totals, products = layout.unpacked(values[len(kept) :]), dict(zip(costly, saved[count:]))
            found = pull_back_flagged(body, [*saved[:count], *fixed], varied, totals[:count], products)
            summed = map(_sum, totals[count:], found[count:])
            return [left - 1, *stacks, *layout.packed([*found[:count], *summed])]

        start = [done, *results[count:], *layout.packed([*cotangents, *[None] * len(fixed)])]
        final = loop(start, lambda left, *_: left > 0, backward_body, trips)
        found = layout.unpacked(final[1 + len(kept) :])
        # The test, unlike the count, is often a constant, and then the flag costs nothing.
        has_run = done > 0 if test.has_effect else replay(test, inputs)[0]
        summed = [Flagged(g, has_run, True) if isinstance(g, Value) else g for g in found[count:]]
        return [*found[:count], *summed]

    return results[:count], pullback


# Their gradients do not read their operands.
_FORGETFUL = (add, sub, reshape, transpose, slice_, exp, sigmoid, tanh)


def _worth_saving(body: Graph) -> list[Var]:
    """The results of products that change from one iteration to the next, or values that stand for them.

    A product that outgrows its operands, as the scores of attention do, is computed again.
    """
    uses, changing = Uses(body), set(body.inputs[: len(body.outputs)])
    saved: dict[Var, None] = {}
    for node in body.nodes:
        if changing.isdisjoint(node.inputs):
            continue
        changing.update(node.outputs)
        if node.primitive in (matmul, conv) and not node.origin.recomputed:
            if node.outputs[0].type.size < sum(var.type.size for var in node.inputs):
                saved[node.outputs[0]] = None
        for var in (var for var in node.outputs if var in saved):
            users = uses.users[var]
            if users and all(user.primitive in _FORGETFUL and not user.origin.recomputed for user in users):
                if sum(user.outputs[0].type.size for user in users) <= var.type.size:
                    del saved[var]
                    saved |= {user.outputs[0]: None for user in users}
    return list(saved)


def _reached_inputs(
    body: Graph, varied: Sequence[bool], cotangents: Sequence[Cotangent]
) -> tuple[list[int], list[int]]:
    """The inputs that a cotangent can reach, and those of them that it may miss in some iteration."""
    count = len(body.outputs)
    reached = {i for i, g in enumerate(cotangents) if g is not None}
    missed = {i for i, g in enumerate(cotangents) if not isinstance(g, Value)}

    def probe(flag: Value, *inputs: Value) -> list[Value]:
        seeds = _with_flags({i: inputs[i] for i in reached}, dict.fromkeys(missed, flag))
        for i, g in enumerate(pull_back_flagged(body, inputs, varied, _placed(count, seeds))):
            if g is not None:
                reached.add(i)
            if isinstance(g, Flagged) or (g is None and i < count):
                missed.add(i)
        return []

    def carried() -> list[tuple[int, bool]]:
        return [(i, i in missed) for i in range(count) if i in reached]

    before = None
    while before != carried():
        before = carried()
        open_region(probe, [TensorType(dtypes.bool_), *body.input_types])
    return sorted(reached), sorted(reached & missed)


def _sum(total: Cotangent, term: Cotangent) -> Cotangent:
    return total if total is None or term is None else add_cotangents(total, term)


def add_stacks(a: Value, b: Value) -> Value:
    """The sum of two stacks of cotangents, top to top. The shorter one continues with zeros."""

    def add_tops(a: Value, b: Value, sums: Value) -> list[Value]:
        (a, top_a), (b, top_b) = popped(a), popped(b)
        return [a, b, push(sums, add_values(top_a, top_b))]

    def move_top(source: Value, target: Value) -> list[Value]:
        source, top = popped(source)
        return [source, push(target, top)]

    *_, upside_down = loop([a, b, zeros(a.type)], lambda a, b, _: ~(is_empty(a) & is_empty(b)), add_tops)
    return loop([upside_down, zeros(a.type)], lambda source, _: ~is_empty(source), move_top)[1]


# The body's results replace the first operands; the rest stay fixed. Both regions take them all.
# `trips` is the number of iterations, or a bound on it, where one is known. Only cost models read it.
while_: Primitive = Primitive(
    "while", _while_type, _while, linearize=_while_linearize, takes_flags=True, multiple=True
)

# ---------------------------------------------------------------- custom gradients


def _custom_gradient(step: Step, cotangents: Cotangents) -> Cotangents:
    count, backward = step.params["results"], step.params["backward"]
    seeds = [or_zeros(cotangent, output) for cotangent, output in zip(cotangents, step.outputs)]
    arguments = [*step.outputs, *seeds, *step.inputs[count:]]
    found = replay(backward, arguments) if isinstance(backward, Graph) else backward(*arguments)
    return [*cotangents, *found, *[None] * (len(step.inputs) - count - len(found))]


# Returns its first `results` operands. Their cotangents flow on into them, and
# `backward(*results, *cotangents, *other operands)` gives those of the leading other operands.
# In a graph `backward` is a region; in eager mode it may be any function over values.
custom_vjp = Primitive(
    "custom_vjp",
    lambda *types, results, backward: types[:results],
    lambda *arrays, results, backward: arrays[:results],
    _custom_gradient,
    multiple=True,
)
