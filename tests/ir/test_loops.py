"""Compiled loops against the eager evaluation of the same graphs, and what is left inside them."""

import numpy as np
import pytest

from graphcell.backend.executable import CheckFailed
from graphcell.backend.loops.listing import listing
from graphcell.backend.lowering.graphs import lower
from graphcell.backend.rewrites import rewritten_for_cpu
from graphcell.backend.schedule import Launch
from graphcell.ir import dtypes
from graphcell.ir.graph import replay
from graphcell.ir.loops.hoisting import hoist_from_loops
from graphcell.ir.loops.unrolled import merge_products, rejoin_pieces
from graphcell.ir.primitives.contractions import matmul
from graphcell.ir.primitives.control import loop, while_
from graphcell.ir.primitives.effects import check
from graphcell.ir.primitives.elementwise import exp, sigmoid, tanh
from graphcell.ir.primitives.indexing import gather, scatter
from graphcell.ir.primitives.reductions import reduce_sum
from graphcell.ir.primitives.sources import filled
from graphcell.ir.primitives.views import broadcast_to, concat, reshaped, slice_axis
from graphcell.ir.simplify import simplify
from graphcell.ir.values import Array
from tests.backend.oracle import agree_on_graph, assert_close, compiled, graph_of, sample
from tests.ir.graphs import gradient, i64

STEPS, ROWS, WIDTH = 6, 16, 16
ARRAYS = [
    sample(shape, dtypes.float64) / 3 for shape in [(ROWS, STEPS, 7), (7, 2 * WIDTH), (2 * WIDTH, WIDTH)]
]


def steps(state, step, stops_early=False):
    def test(t, h):
        return (t < STEPS) & (reduce_sum(h * h, axes=(0, 1)) < 6) if stops_early else t < STEPS

    return loop([filled(i64(), 0), state], test, lambda t, h: [t + 1, step(t, h)])[1]


def recurrent(row, stops_early=False, is_unrolled=False):
    def network(x, w, u):
        def step(t, h):
            check(t < STEPS, error=IndexError, message="too far")
            gates = matmul(row(x, t), w, transpose_a=False, transpose_b=False)
            gates += matmul(h, u * 2, transpose_a=False, transpose_b=True)
            return tanh(slice_axis(gates, 1, WIDTH, 2 * WIDTH)) * sigmoid(slice_axis(gates, 1, 0, WIDTH))

        h = filled(x.type.with_shape((ROWS, WIDTH)), 0.05)
        for t in range(STEPS * is_unrolled):
            h = step(filled(i64(), t), h)
        return h if is_unrolled else steps(h, step, stops_early)

    return network


def with_gradients(network):
    return lambda *inputs: [network(*inputs), *[gradient(network, i)(*inputs) for i in range(3)]]


def checked(function):
    """The graph after the pass, which must compute what it did before."""
    graph = simplify(graph_of(function, *ARRAYS))
    agree_on_graph(graph, ARRAYS, {}, exact=False)
    return hoist_from_loops(graph)


def inside_loops(graph):
    bodies = [node.params["body"] for node in graph.nodes if node.primitive is while_]
    return [[node.primitive.name for node in body.nodes] for body in bodies]


ROW_READERS = {
    "forwards": lambda x, t: gather(x, t, axis=1),
    "backwards": lambda x, t: gather(x, STEPS - 1 - t, axis=1),
    "past the end": lambda x, t: gather(x, t + 2, axis=1),
    "computed": lambda x, t: exp(gather(x, t * t, axis=1)),
}


@pytest.mark.parametrize("reader", ROW_READERS)
def test_a_step_keeps_one_product_in_each_direction_and_no_stack_or_check(reader):
    network = recurrent(ROW_READERS[reader])
    bodies = inside_loops(checked(lambda *inputs: [gradient(network, 1)(*inputs)]))
    assert [names.count("matmul") for names in bodies if "matmul" in names] == [1, 1]
    assert not {"push", "pop", "check"}.intersection(sum(bodies, []))


@pytest.mark.parametrize("stops_early", [False, True])
def test_every_gradient_is_right(stops_early):
    checked(with_gradients(recurrent(ROW_READERS["forwards"], stops_early)))


def test_saved_products_give_the_second_derivatives_of_the_unrolled_loop():
    def second(network):
        return lambda *inputs: gradient(lambda *inputs: exp(gradient(network, 2)(*inputs)), 1)(*inputs)

    rolled, unrolled = (
        second(recurrent(ROW_READERS["forwards"], is_unrolled=flag)) for flag in (False, True)
    )
    (expected,) = replay(graph_of(unrolled, *ARRAYS), [*map(Array, ARRAYS)])
    assert_close(compiled(rolled, *ARRAYS).run(*ARRAYS)[0], expected.data)


def test_nested_loops_are_right():
    inner = recurrent(ROW_READERS["backwards"])

    def network(x, w, u):
        return steps(w, lambda t, w: w + broadcast_to(reduce_sum(inner(x, w, u), axes=(0, 1)), w.shape) / 99)

    checked(gradient(network, 2))


def test_invariant_work_leaves_a_loop_of_unknown_length():
    def function(x, w, u):
        return steps(slice_axis(u, 0, 0, 2), lambda t, h: h * exp(slice_axis(u, 0, 2, 4)), stops_early=True)

    assert "exp" not in inside_loops(checked(function))[0]


def test_a_check_that_fails_in_one_iteration_still_stops_the_call():
    def step(t, h):
        check(t < STEPS - 1, error=IndexError, message="too far")
        return h + 1

    with pytest.raises(CheckFailed, match="too far"):
        compiled(lambda h: steps(h, step), np.zeros(2, np.float32)).run(np.zeros(2, np.float32))


@pytest.mark.parametrize("position", [lambda t: t + 1, lambda t: STEPS - 1 - t], ids=["up", "down"])
def test_rows_that_a_loop_writes_are_joined_after_it(position):
    def network(x, w, u):
        def step(t, h, out):
            h = tanh(h + gather(x, t, axis=1))
            return [
                t + 1,
                h,
                scatter(out, matmul(h, w, transpose_a=False, transpose_b=False), position(t), axis=1),
            ]

        out = broadcast_to(reshaped(slice_axis(u, 1, 0, 1), (2 * WIDTH,)), (ROWS, STEPS + 2, 2 * WIDTH))
        start = [filled(i64(), 0), filled(x.type.with_shape((ROWS, 7)), 0), out]
        return exp(loop(start, lambda t, *_: t < STEPS, step)[2])

    names = [name for body in inside_loops(checked(with_gradients(network))) for name in body]
    assert {"scatter", "scatter_add", "gather"}.isdisjoint(names)


def unrolled(count):
    def network(x, w, u):
        h, outputs = filled(x.type.with_shape((ROWS, WIDTH)), 0.05), []
        for t in range(count):
            row = reshaped(slice_axis(x, 1, t, t + 1), (ROWS, 7))
            gates = matmul(row, w, transpose_a=False, transpose_b=False)
            h = tanh(slice_axis(gates + matmul(h, u, transpose_a=False, transpose_b=True), 1, 3, 3 + WIDTH))
            outputs.append(h)
        return exp(concat(*outputs, axis=1))

    arrays = [sample((ROWS, count, 7), dtypes.float64), *ARRAYS[1:]]
    return simplify(graph_of(with_gradients(network), *arrays)), arrays


def test_unrolled_steps_share_products_and_kernels():
    graph, arrays = unrolled(8)
    agree_on_graph(graph, arrays, {}, exact=False)
    # The step's own product and the gradients of its two operands remain, but for that of the first state.
    assert sum(node.primitive is matmul for node in merge_products(graph).nodes) == 3 * 8 - 1 + 3

    def distinct_kernels(graph):
        steps = lower(rewritten_for_cpu(graph, 8), {}, 8).steps
        return len({listing(step.kernel) for step in steps if isinstance(step, Launch)})

    assert distinct_kernels(unrolled(20)[0]) <= distinct_kernels(graph) + 20


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_pieces_that_are_stacked_again_are_a_view(axis):
    def function(x):
        order = [0, 1, 2, 3, 5, 6, 4]
        return concat(*[reshaped(slice_axis(x, 1, 2 * k, 2 * k + 2), (2, 5, 3)) for k in order], axis=axis)

    arrays = [sample((3, 16, 5))]
    graph = graph_of(function, *arrays)
    agree_on_graph(graph, arrays, {}, exact=True)
    assert len(rejoin_pieces(graph).nodes[-1].inputs) == 3
