import numpy as np
import pytest

from graphcell.ir import dtypes
from graphcell.ir.primitives import composites as c
from graphcell.ir.primitives import elementwise as e
from graphcell.ir.primitives import reductions as r
from graphcell.ir.primitives import views as v
from tests.backend.oracle import agree, compiled, sample

CASES = [
    ((), ()),
    ((1,), (0,)),
    ((37,), (0,)),
    ((5, 3), (1,)),
    ((7, 67), (1,)),
    ((67, 19), (0,)),
    ((3, 11, 5), (0, 2)),
    ((3, 11, 21), (1,)),
    ((1031, 5), (0,)),
    ((1024, 48), (0,)),
    ((2, 40009), (1,)),
    ((300, 300), (0, 1)),
    ((0, 4), (1,)),
]


@pytest.mark.parametrize(("shape", "axes"), CASES)
def test_reductions_match_numpy(shape, axes):
    def function(x):
        near_one = x * 0.001 + 1
        return [f(x, axes=axes) for f in (r.reduce_max, r.reduce_min)] + [r.reduce_sum(near_one, axes=axes)]

    agree(function, sample(shape))
    agree(lambda x: r.reduce_prod(x * 0.01 + 1, axes=axes), sample(shape, dtypes.float64))


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_dtype_reduces(dtype):
    def function(x):
        sums = (
            [r.reduce_sum(x, axes=(1,)), r.cumsum(x, axis=0, reverse=False)] if dtype.kind != "bool" else []
        )
        extremes = [] if dtype.kind == "complex" else [r.reduce_min(x, axes=(0,)), r.argmax(x, axis=1)]
        return sums + extremes

    agree(function, sample((13, 21), dtype))


def test_a_reduction_of_nothing_gives_its_identity():
    agree(lambda x: [r.reduce_sum(x, axes=(0,)), r.reduce_prod(x, axes=(0,))], sample((0, 3)))


@pytest.mark.parametrize("length", [4, 50, 70001])
def test_nan_is_the_extreme_and_the_first_tie_wins(length):
    x = np.round(sample((3, length)))
    x[1, [2, length - 1]] = np.nan
    agree(
        lambda x: [r.argmax(x, axis=1), r.argmin(x, axis=1), r.argmax(x, axis=0), r.reduce_max(x, axes=(1,))],
        x,
    )


@pytest.mark.parametrize("shape", [(10_000_019,), (5_000_011, 2)])
def test_a_long_float32_sum_keeps_its_accuracy(shape):
    x = np.full(shape, 0.1, np.float32)
    (total,) = compiled(lambda x: r.reduce_sum(x, axes=(0,)), x).run(x)
    np.testing.assert_allclose(total, shape[0] * float(x.flat[0]), rtol=2e-6)


@pytest.mark.parametrize("shape", [(1,), (33,), (5, 1, 19), (19, 7, 3)])
@pytest.mark.parametrize("reverse", [False, True])
def test_cumsum_runs_along_each_axis(shape, reverse):
    agree(
        lambda x: [r.cumsum(x * 2, axis=axis, reverse=reverse) for axis in range(len(shape))], sample(shape)
    )


@pytest.mark.parametrize(
    ("shape", "axes"), [((5, 10), (1,)), ((3, 4, 301), (2,)), ((40, 35), (0,)), ((6, 5, 49), (0, 2))]
)
def test_softmax_and_norms_are_one_kernel_each(shape, axes):
    for function in (
        c.softmax,
        c.log_softmax,
        lambda x, axes: c.normalize(e.tanh(x), axes=axes, epsilon=1e-5),
    ):
        assert len(agree(lambda x: function(x, axes=axes), sample(shape)).kernels) == 1  # noqa: B023


POOLS = [
    ((2, 3, 8, 8), (2, 2), (2, 2), ((0, 0), (0, 0))),
    ((2, 3, 9, 37), (3, 3), (2, 2), ((1, 1), (1, 1))),
    ((1, 2, 11, 7), (4, 3), (1, 3), ((2, 0), (0, 1))),
    ((3, 17), (2,), (3,), ((0, 0),)),
]


@pytest.mark.parametrize(("shape", "window", "strides", "padding"), POOLS)
def test_max_pool_and_its_gradient_route_ties_to_the_first(shape, window, strides, padding):
    def function(x):
        pooled = c.max_pool(x, window=window, strides=strides, padding=padding)
        return pooled, c.max_pool_grad(x, pooled + 5, window=window, strides=strides, padding=padding)

    agree(function, np.round(sample(shape)))


@pytest.mark.parametrize(("window", "strides"), [((3, 2), (1, 1)), ((5, 4), (2, 3)), ((1, 2), (3, 4))])
def test_overlap_add_undoes_windows(window, strides):
    def function(x):
        return v.overlap_add(
            e.exp(v.windows(x, window=window, strides=strides)), shape=x.shape, strides=strides
        )

    agree(function, sample((2, 12, 23)))
