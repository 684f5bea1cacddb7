"""Python sends no gradient into a value that a run does not use, however steep the way to it is."""

import numpy as np
import pytest

import graphcell as gc
from graphcell import ops
from graphcell.frontend.capture import capture
from graphcell.ir.loops.hoisting import hoist_from_loops
from graphcell.ir.simplify import simplify
from graphcell.transforms.gradients import call_recomputed
from tests.frontend.oracle import f32, mode

pytestmark = pytest.mark.usefixtures("strict_in_both_modes")

same_slope = ops.InsertGradientOf(lambda dout: dout)


def in_a_branch(x):
    root = ops.sqrt(x)
    return root if x > 0 else x * 3


def in_two_branches(x):
    root, y = same_slope(call_recomputed(ops.sqrt, (x,), {})), x * 3
    if x > 1:
        y = root
    if x > 0:
        if x < 1:
            y = root * 2
    return y


def after_the_last_iteration(x):
    root, total = ops.sqrt(x), x * 3
    while x > 0:
        total, x = total + root, x - 4
        root = ops.sqrt(x)
    return total


def in_a_loop_that_may_not_run(x):
    root, total = ops.sqrt(x), x * 3
    while x > 0:
        total, x = total + root, x - 4
    return total


def in_some_iterations(x):
    root, total, left = ops.sqrt(x), x * 3, x + 1
    while left > 0:
        if left > 2:
            total = total + root
        left = left - 4
    return total


def slopes(x):
    functions = in_two_branches, after_the_last_iteration, in_a_loop_that_may_not_run, in_some_iterations
    first = gc.grad(in_a_branch)
    return ops.stack([first(x), gc.grad(first)(x), *[gc.grad(function)(x) for function in functions]])


def test_an_infinite_slope_on_the_way_to_an_unused_value_does_not_become_nan():
    compiled = gc.jit(slopes) if gc.get_context("mode") == gc.GRAPH_MODE else slopes
    assert compiled(f32(0)).tolist() == compiled(f32(-1)).tolist() == [3, 0, 3, 3, 3, 3]
    assert compiled(f32(4)).tolist() == [0.25, -1 / 32, 0.25, 3.25, 3.25, 3.25]


def test_nor_does_it_in_the_second_and_third_derivative_through_a_loop():
    def function(x):
        root, total, left = ops.sqrt(x), x * x * x, x + 1
        while left > 0:
            total = total * root if left > 2 else total * (x + 1)
            root, left = ops.sqrt(x), left - 8
        return total

    second = gc.grad(gc.grad(function))
    third = gc.grad(second)
    assert [second(f32(x)).item() for x in (0, 1, 4)] == [0, 18, 70]
    assert third(f32(4)).item() == 26.25


def test_compiled_code_under_an_eager_gradient_leaves_an_unused_input_alone():
    chosen = gc.jit(lambda x, root: root * 1 if x > 0 else x * 3)
    with mode(gc.PYNATIVE_MODE):
        slope = gc.grad(lambda x: chosen(x, ops.sqrt(x)))
        assert (slope(f32(0)), slope(f32(4))) == (3, 0.25)


def test_loops_of_a_known_length_need_no_masks():
    def network(x, w):
        for _ in range(2):
            h, rows = x[0], x * 0
            for t in range(gc.Tensor(8)):
                h = ops.tanh(x[t] + h @ w)
                rows[t] = h
            x = rows
        return x

    inputs = f32(np.full((8, 2, 2), 0.1)), f32(np.eye(2))
    graph = hoist_from_loops(simplify(capture(gc.grad(network, 1), inputs).graph))
    assert "select" not in [node.primitive.name for node in graph.walk()]
