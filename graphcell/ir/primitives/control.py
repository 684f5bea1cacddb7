"""Primitives that hold regions: branches, loops and users' gradients.

A backward pass runs a region's forward pass again rather than save all its intermediate values. A branch
saves nothing, and a loop the values that each iteration starts from and the results of its products.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.autodiff import pull_back
from graphcell.ir.graph import Graph, OpenRegion, Uses, close, open_region, replay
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


def _or_zeros(cotangent: Value | None, like: Value) -> Value:
    return zeros(like.type) if cotangent is None else cotangent


def _scatter(count: int, positions: Sequence[int], values: Sequence[Value]) -> list[Value | None]:
    found = dict(zip(positions, values))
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


def _cond_gradient(step: Step, cotangents: Cotangents) -> Cotangents:
    condition, *operands = step.inputs

    def backward(region: Graph) -> tuple[Any, Any]:
        return open_region(lambda: pull_back(region, operands, step.needed[1:], cotangents))  # type: ignore

    sides = [backward(step.params["then"]), backward(step.params["otherwise"])]
    reached = [i for i in range(len(operands)) if any(found[i] is not None for _, found in sides)]
    regions = []
    for builder, found in sides:
        with builder.active():
            regions.append((builder, [_or_zeros(found[i], operands[i]) for i in reached]))
    return [None, *_scatter(len(operands), reached, branch(condition, *regions))]


cond: Primitive = Primitive(
    "cond",
    _cond_type,
    lambda condition, *operands, then, otherwise: _run(then if condition else otherwise, operands),
    _cond_gradient,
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


def _while_linearize(
    inputs: Sequence[Value], needed: Sequence[bool], test: Graph, body: Graph, trips: int | None
) -> tuple[Sequence[Value], Pullback]:
    count = len(body.outputs)
    initial, fixed = inputs[:count], inputs[count:]
    counter = zeros(TensorType(dtypes.int64, (), test.outputs[0].type.place))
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
    varied = [value.dtype.is_differentiable for value in initial] + list(needed[count:])

    def pullback(cotangents: Cotangents) -> Cotangents:
        active = _active_inputs(body, varied, cotangents)

        def backward_body(left: Value, *values: Value) -> list[Value]:
            stacks, saved = zip(*map(popped, values[: len(kept)]))
            totals = _scatter(len(inputs), active, values[len(kept) :])
            products = dict(zip(costly, saved[count:]))
            found = pull_back(body, [*saved[:count], *fixed], varied, totals[:count], products)
            passed_on = [_or_zeros(found[i], inputs[i]) for i in active if i < count]
            summed = [_accumulated(totals[i], found[i]) for i in active if i >= count]
            return [left - 1, *stacks, *passed_on, *summed]

        seeds = [_or_zeros(cotangents[i] if i < count else None, inputs[i]) for i in active]
        final = loop([done, *results[count:], *seeds], lambda left, *_: left > 0, backward_body, trips)
        return _scatter(len(inputs), active, final[1 + len(kept) :])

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


def _active_inputs(body: Graph, varied: Sequence[bool], cotangents: Cotangents) -> list[int]:
    """The inputs that a cotangent can reach. Carrying zeros for the rest would turn infinities into NaN."""
    active = {i for i, cotangent in enumerate(cotangents) if cotangent is not None}

    def probe(*inputs: Value) -> list[Value]:
        seeds = [inputs[i] if i in active else None for i in range(len(body.outputs))]
        found = pull_back(body, inputs, varied, seeds)
        active.update(i for i, cotangent in enumerate(found) if cotangent is not None)
        return []

    while True:
        carried = {i for i in active if i < len(body.outputs)}
        open_region(probe, body.input_types)
        if carried == {i for i in active if i < len(body.outputs)}:
            return sorted(active)


def _accumulated(total: Value | None, term: Value | None) -> Value:
    assert total is not None
    if term is None:
        return total
    return add_stacks(total, term) if total.dtype.kind == "stack" else total + term


def add_stacks(a: Value, b: Value) -> Value:
    """The sum of two stacks of cotangents, top to top. The shorter one continues with zeros."""

    def add_tops(a: Value, b: Value, sums: Value) -> list[Value]:
        (a, top_a), (b, top_b) = popped(a), popped(b)
        return [a, b, push(sums, _accumulated(top_a, top_b))]

    def move_top(source: Value, target: Value) -> list[Value]:
        source, top = popped(source)
        return [source, push(target, top)]

    *_, upside_down = loop([a, b, zeros(a.type)], lambda a, b, _: ~(is_empty(a) & is_empty(b)), add_tops)
    return loop([upside_down, zeros(a.type)], lambda source, _: ~is_empty(source), move_top)[1]


# The body's results replace the first operands; the rest stay fixed. Both regions take them all.
# `trips` is the number of iterations, or a bound on it, where one is known. Only cost models read it.
while_: Primitive = Primitive("while", _while_type, _while, linearize=_while_linearize, multiple=True)

# ---------------------------------------------------------------- custom gradients


def _custom_gradient(step: Step, cotangents: Cotangents) -> Cotangents:
    count, backward = step.params["results"], step.params["backward"]
    seeds = [_or_zeros(cotangent, output) for cotangent, output in zip(cotangents, step.outputs)]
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
