"""Errors in units in the last place, against long double (or, for erf, Python's own)."""

import math

import numpy as np
import pytest

from graphcell.ir.primitives import elementwise as e
from tests.backend.oracle import compiled

COUNT = 40_000
LIMITS = [
    (e.exp, np.exp, 1.5),
    (e.expm1, np.expm1, 2),
    (e.log, np.log, 1),
    (e.log1p, np.log1p, 1.5),
    (e.sin, np.sin, 2.5),
    (e.cos, np.cos, 2.5),
    (e.tanh, np.tanh, 3),
    (e.erf, np.vectorize(lambda x: math.erf(float(x))), 3),
    (e.sqrt, np.sqrt, 0.501),
]


def spread_over(dtype, seed):
    """Every kind of bit pattern, and more of the sizes at which these functions bend."""
    rng, size = np.random.default_rng(seed), np.dtype(dtype).itemsize
    any_bits = np.frombuffer(rng.bytes(COUNT * size), dtype)
    subnormal = rng.uniform(-1, 1, 500) * np.finfo(dtype).tiny
    moderate = [rng.uniform(-reach, reach, COUNT) for reach in (1.5, 7, 110, 750)]
    return np.concatenate(
        [any_bits, *[x.astype(dtype) for x in (subnormal, *moderate, np.arange(2000) * np.pi / 2)]]
    )


@np.errstate(all="ignore")
def worst_error(primitive, reference, *arrays):
    (actual,) = compiled(primitive, *arrays).run(*arrays)
    exact = reference(*[array.astype(np.longdouble) for array in arrays])
    rounded = exact.astype(actual.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    return np.max(np.abs(actual[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite])))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("primitive", "reference", "limit"), LIMITS, ids=[row[0].name for row in LIMITS])
def test_one_argument(primitive, reference, limit, dtype):
    assert worst_error(primitive, reference, spread_over(dtype, 0)) <= limit


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_two_arguments(dtype):
    x, y = spread_over(dtype, 1), spread_over(dtype, 2)
    assert worst_error(e.atan2, np.arctan2, x, y) <= 3
    assert worst_error(e.pow_, np.power, np.abs(x), y[::-1].copy()) <= 2
    assert worst_error(e.pow_, np.power, x, np.trunc(np.nan_to_num(y))) <= 2
    assert worst_error(e.rem, np.fmod, x, y) == 0


@np.errstate(invalid="ignore")
def test_float32_square_roots_are_correctly_rounded():
    from_one_to_four = np.arange(0x3F800000, 0x40800000, dtype=np.uint32).view(np.float32)
    each_exponent = np.outer(2.0 ** np.arange(-149, 126), from_one_to_four[7 :: 1 << 18]).astype(np.float32)
    special = np.repeat(np.array([0, -0.0, np.inf, -np.inf, -1], np.float32), 64)
    x = np.concatenate([special, each_exponent.ravel(), from_one_to_four])
    (root,) = compiled(e.sqrt, x).run(x)
    assert np.array_equal(root, np.sqrt(x), equal_nan=True) and np.signbit(root[64:128]).all()
