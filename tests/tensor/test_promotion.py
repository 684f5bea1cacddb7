import itertools
import operator

import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, Tensor, ops

LADDER = [gc.bool_, gc.int8, gc.uint8, gc.int16, gc.int32, gc.int64, gc.float16, gc.float32, gc.float64]
INTEGERS = [gc.int8, gc.int16, gc.int32, gc.int64, gc.uint8, gc.uint16, gc.uint32, gc.uint64]


def sum_dtype(a, b):
    return (Tensor([1], a) + Tensor([1], b)).dtype


def test_two_tensors_give_the_higher_dtype():
    for low, high in itertools.combinations(LADDER, 2):
        expected = gc.int16 if (low, high) == (gc.int8, gc.uint8) else high
        assert sum_dtype(low, high) is sum_dtype(high, low) is expected


def test_integers_promote_as_in_numpy():
    for a, b in itertools.product(INTEGERS, repeat=2):
        assert sum_dtype(a, b).numpy == np.promote_types(a.numpy, b.numpy)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (gc.bfloat16, gc.float16, gc.float32),
        (gc.bfloat16, gc.int64, gc.bfloat16),
        (gc.bfloat16, gc.float64, gc.float64),
        (gc.complex64, gc.float64, gc.complex128),
        (gc.complex64, gc.int64, gc.complex64),
        (gc.complex64, gc.bfloat16, gc.complex64),
    ],
)
def test_bfloat16_and_complex_lose_no_precision(a, b, expected):
    assert sum_dtype(a, b) is sum_dtype(b, a) is expected


@pytest.mark.parametrize(
    ("dtype", "number", "expected"),
    [
        (gc.uint8, 3, gc.uint8),
        (gc.float16, 2.5, gc.float16),
        (gc.float16, np.float64(2.5), gc.float16),
        (gc.int64, 2.5, gc.float32),
        (gc.bool_, 2.5, gc.float32),
        (gc.bool_, 3, gc.int64),
        (gc.bool_, True, gc.bool_),
        (gc.float64, 2j, gc.complex128),
        (gc.float32, 2**70, gc.float32),
    ],
)
def test_a_number_changes_only_the_kind(run, dtype, number, expected):
    for result in run(lambda x: (x * number, number * x), Tensor([1], dtype)):
        assert result.dtype is expected and result.item() == number


def test_a_number_keeps_its_precision_in_a_wide_tensor(run):
    assert run(lambda x: x + 0.1, Tensor(0, gc.float64)).item() == 0.1
    assert run(lambda x: x + (2**62 + 1), Tensor(0)).item() == 2**62 + 1


def test_slash_on_integers_gives_floats_and_the_operator_class_does_not(run):
    slash, real_div = run(lambda x: (x / 2, ops.RealDiv()(x, 2)), Tensor([7, -7]))
    assert (slash.dtype, slash.tolist()) == (gc.float32, [3.5, -3.5])
    assert (real_div.dtype, real_div.tolist()) == (gc.int64, [3, -3])


@pytest.mark.parametrize("dtype", [gc.uint8, gc.int8, gc.int64, gc.uint64])
def test_an_integer_outside_the_dtype_compares_as_it_is(run, dtype):
    values = [0, 44, np.iinfo(dtype.numpy).max]
    for number in (-1, 300, 2**65):
        found = run(lambda x, n=number: (x == n, x < n, n <= x), Tensor(np.array(values, dtype.numpy)))
        expected = [[test(v, number) for v in values] for test in (operator.eq, operator.lt, operator.ge)]
        assert [result.tolist() for result in found] == expected


def test_a_number_known_only_at_run_time_acts_like_any_other(run):
    def accumulate(x, small, count):
        below = small < 0
        for i in range(count):
            x = (
                x * 2
                + i
                + Tensor(i, gc.float16)
                + ops.fill(gc.float16, (2,), i)
                + ops.cast(i / 2, gc.float16)
            )
            below = small < i + 254
        return x, below

    x, below = run(accumulate, Tensor([0, 1], gc.float16), Tensor([7, 255], gc.uint8), Tensor(3))
    assert (x.dtype, x.tolist(), below.tolist()) == (gc.float16, [14, 22], [True, True])


def test_a_numpy_scalar_that_keeps_changing_stays_a_number(eager_mode):
    scale = gc.ms_function(lambda x, factor: (x * factor, Tensor(factor)), strict=True)
    for factor in np.arange(12.0):
        product, alone = scale(Tensor(2.0), factor)
        assert (product.dtype, product.item(), alone.dtype) == (gc.float32, 2 * factor, gc.float64)


def test_an_array_on_either_side_gives_a_tensor(run):
    array = np.array([1.0, 2.0])
    left, right, less, product = run(
        lambda x: (array - x, x - array, array < x, array @ x), Tensor([3.0, 1.0])
    )
    assert (left.dtype, left.tolist(), right.tolist()) == (gc.float64, [-2, 1], [2, -1])
    assert (less.tolist(), product.tolist()) == ([True, False], 5)


def test_a_write_casts_up_but_never_down(run):
    weight = Parameter(Tensor([1, 2], gc.float32))
    run(lambda value: ops.assign_add(weight, value), Tensor([1, 1], gc.float16))
    with pytest.raises(TypeError, match="cannot store float64 in a float32 tensor"):
        run(lambda value: ops.assign(weight, value), Tensor([1, 1], gc.float64))
    assert (weight.dtype, weight.tolist()) == (gc.float32, [2, 3])


def test_float16_statistics_do_not_overflow(run):
    mean, variance = run(lambda x: (x.mean(), x.var()), Tensor([200, 400] * 500, gc.float16))
    assert (mean.dtype, mean.item(), variance.item()) == (gc.float16, 300, 10000)


def test_bools_can_be_counted_and_averaged(run):
    count, share = run(lambda x: (x.sum(), x.mean()), Tensor([True, False, True, True]))
    assert (count.dtype, count.item(), share.dtype, share.item()) == (gc.int32, 3, gc.float32, 0.75)


def test_a_bound_or_a_divisor_counts_by_its_value(run):
    def limited(x, big):
        return x.clip(-1, big), x % (big - 44), x // -big, ops.fmod(x, 256)

    x = Tensor([7, 200], gc.uint8)
    for big in (300, 301):
        results = run(limited, x, big)
        assert {result.dtype for result in results} == {gc.uint8}
        assert [result.tolist() for result in results] == [[7, 200], [7, 200], [255, 255], [7, 200]]
    with pytest.raises(OverflowError, match="does not fit in int64"):
        Tensor([1]) % 2**63
