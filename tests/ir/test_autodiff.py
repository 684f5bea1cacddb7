import math

import numpy as np
import pytest

from graphcell.ir import dtypes
from graphcell.ir.graph import trace
from graphcell.ir.primitives import composites, views
from graphcell.ir.primitives import elementwise as ew
from graphcell.ir.primitives.collectives import Ranks, all_reduce
from graphcell.ir.primitives.contractions import ConvGeometry, conv, matmul
from graphcell.ir.primitives.control import custom_vjp, loop
from graphcell.ir.primitives.effects import log
from graphcell.ir.primitives.indexing import gather, scatter, scatter_add
from graphcell.ir.primitives.reductions import cumsum, reduce_max, reduce_prod, reduce_sum
from graphcell.ir.primitives.sorting import argsort
from graphcell.ir.primitives.sources import literal, zeros
from graphcell.ir.simplify import simplify
from graphcell.ir.values import Array
from graphcell.ir.verifier import verify
from tests.ir.graphs import either, f64, flag, gradient, i64, run

POINT = np.array([[0.3, 0.9, 0.55], [0.7, 0.2, 0.45]])
WEIGHTS = np.array([[1.0, -0.5, 0.25], [0.75, 1.5, -1.25]])


def total(x):
    return reduce_sum(x, axes=tuple(range(x.ndim)))


def repeat(times, body, *values):
    start = [zeros(i64()), *values]
    return loop(start, lambda n, *_: n < times, lambda n, *carried: [n + 1, *body(*carried)])[1:]


def nested_loops(x):
    def outer(y):
        return [ew.sin(repeat(2, lambda z: [ew.tanh(z * y) + x], y)[0])]

    return repeat(2, outer, x)[0]


def branch_in_loop(x):
    def step(y):
        return either(total(y) > 2.5, lambda: [y * y * x], lambda: [ew.exp(y)])

    return repeat(3, step, x)[0]


def convolved(x):
    image = views.reshaped(x, (1, 1, 2, 3))
    kernel = views.reshaped(ew.sin(x), (2, 1, 1, 3))
    return conv(image, kernel, geometry=ConvGeometry(strides=(1, 2), padding=((1, 0), (1, 1))))


def index(*positions):
    return literal(np.array(positions))


FUNCTIONS = {
    "arithmetic": lambda x: (x * x - 1) / (x + 2) - ew.pow_(x, x),
    "exponentials": lambda x: ew.exp(x) * ew.log(x) + ew.expm1(x) * ew.log1p(x) + ew.sqrt(x),
    "sigmoids": lambda x: ew.tanh(x) * ew.sigmoid(x) + ew.erf(x) * ew.atan2(x, ew.cos(x)),
    "kinks": lambda x: ew.maximum(x, 1 - x) * ew.minimum(x, x * x) * ew.abs_(x - 0.5),
    "remainders": lambda x: ew.mod(x + 3, x * x + 1) * ew.rem(-x - 3, x + 1),
    "reductions": lambda x: reduce_prod(x, axes=(1,)) * reduce_max(x, axes=(1,)),
    "cumsum": lambda x: cumsum(x, axis=1, reverse=True) * x,
    "views": lambda x: views.concat(views.reverse(x, axes=(1,)) * x, views.slice_axis(x, 1, 1, 2), axis=1),
    "windows": lambda x: views.windows(composites.pad_last(x * x, ((1, 1),), 0), window=(3,), strides=(2,)),
    "matmul": lambda x: matmul(x, views.transpose(x, perm=(1, 0)), transpose_a=True, transpose_b=True),
    "conv": convolved,
    "gather": lambda x: gather(x, index(2, 0, 2), axis=1) * x,
    "scatter": lambda x: (
        scatter(x, x * x, index(1, 1, 2), axis=1) * scatter_add(x, x, index(0, 0, 9), axis=1)
    ),
    "softmax": lambda x: composites.softmax(x, axes=(1,)) * composites.log_softmax(x, axes=(0,)),
    "normalize": lambda x: composites.normalize(x, axes=(1,), epsilon=0.1) * x,
    "max_pool": lambda x: composites.max_pool(x * x, window=(2,), strides=(1,), padding=((1, 0),)),
    "complex": lambda x: ew.imag(ew.exp(ew.complex_(x, x * x)) / ew.complex_(x, -x)),
    "taken branch": lambda x: either(total(x) > 0, lambda: [x * ew.exp(x)], lambda: [-x])[0],
    "other branch": lambda x: either(total(x) < 0, lambda: [ew.log(-x)], lambda: [x * x * x])[0],
    "loop": lambda x: ew.mul(*repeat(3, lambda a, b: [b * x, ew.sin(a)], x, x)),
    "loop that never runs": lambda x: repeat(0, lambda y: [y * x], x * x)[0],
    "loop on a value": lambda x: loop([x], lambda y: total(y) < 9, lambda y: [y + y * x])[0],
    "nested loops": nested_loops,
    "branch in a loop": branch_in_loop,
    "loop in a branch": lambda x: either(total(x) > 0, lambda: repeat(2, lambda y: [y * x], x), lambda: [x])[
        0
    ],
}


def finite_differences(graph, step=1e-6):
    nudges = step * np.eye(POINT.size).reshape(-1, *POINT.shape)
    slopes = [(run(graph, POINT + d)[0] - run(graph, POINT - d)[0]) / (2 * step) for d in nudges]
    return np.reshape(slopes, POINT.shape)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_three_orders_of_gradient_match_finite_differences(name):
    def scalar(x):
        return total(ew.sin(FUNCTIONS[name](x)))

    for _ in range(3):
        slope = gradient(scalar)
        graph = trace(lambda x, slope=slope: [slope(x)], [f64(2, 3)])
        verify(graph)
        graph = simplify(graph)
        verify(graph)
        expected = finite_differences(simplify(trace(lambda x, scalar=scalar: [scalar(x)], [f64(2, 3)])))
        np.testing.assert_allclose(run(graph, POINT)[0], expected, rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(slope(Array(POINT)).data, expected, rtol=1e-5, atol=1e-6)

        def scalar(x, slope=slope):
            return total(slope(x) * literal(WEIGHTS))


def test_stop_gradient_and_integers_pass_nothing_back():
    def function(x):
        return x * ew.stop_gradient(x) + ew.cast(ew.cast(x * 9, dtypes.int32), dtypes.float64)

    np.testing.assert_array_equal(gradient(function)(Array(POINT)).data, POINT)


def test_a_power_has_a_mixed_derivative_where_its_exponent_is_zero():
    by_base = gradient(ew.pow_)
    bases, zero = Array(np.array([2.0, 0.0, math.nan])), Array(np.zeros(3))
    assert by_base(bases, zero).data.tolist() == [0, 0, 0]
    assert gradient(by_base, 1)(bases, zero).data[0] == 0.5


def test_the_slope_of_atan2_survives_squares_that_overflow_and_is_zero_at_the_origin():
    y, x = Array(np.float16([256, 0, math.inf])), Array(np.float16([256, 0, 1]))
    assert gradient(ew.atan2)(y, x).data.tolist() == [1 / 512, 0, 0]


def test_sorting_is_not_taken_apart_for_a_gradient_that_it_does_not_have():
    slope = gradient(lambda x: gather(x, argsort(x, descending=False), axis=0))
    assert "while" not in [node.primitive.name for node in trace(lambda x: [slope(x)], [f64(4)]).nodes]


def test_what_other_ranks_send_back_is_kept_where_this_one_skipped_the_branch():
    def function(x, takes):
        shared = all_reduce(x, group=Ranks((0, 1)), combine="sum")
        return either(takes, lambda: [shared], lambda: [ew.full_like(x, 0)])[0]

    graph = simplify(trace(lambda x, takes: [gradient(function)(x, takes)], [f64(2), flag()]))
    assert graph.nodes[-1].primitive is all_reduce and graph.nodes[-1].outputs == graph.outputs


def test_a_custom_gradient_replaces_the_true_one():
    backward = trace(lambda out, g, x: [g * x * 10], [f64(2, 3)] * 3)
    slope = gradient(lambda x: custom_vjp(ew.stop_gradient(ew.exp(x)), x, results=1, backward=backward)[0])
    np.testing.assert_allclose(run(simplify(trace(lambda x: [slope(x)], [f64(2, 3)])), POINT)[0], POINT * 10)


def test_the_backward_pass_does_not_repeat_effects():
    seen = []

    def noisy(y):
        log(y, emit=seen.append)
        return [y * y]

    slope = gradient(lambda x: repeat(2, noisy, x)[0])
    assert run(simplify(trace(lambda x: [slope(x)], [f64()])), 2.0) == [32.0]
    assert seen == [2.0, 4.0]


def test_an_unused_infinity_in_a_loop_does_not_poison_the_gradient():
    slope = gradient(lambda x: repeat(2, lambda a, b: [a * x, b * x * math.inf], x, x)[0])
    assert slope(Array(np.array(2.0))).data == 12.0
