import itertools

import numpy as np
import pytest

from graphcell.ir import dtypes
from graphcell.ir.primitives import elementwise as e
from graphcell.ir.primitives.random import threefry
from tests.backend.oracle import agree, assert_close, compiled, graph_of, sample

EXACT_UNARY = [e.neg, e.abs_, e.sign, e.floor, e.trunc, e.round_, e.not_, e.copy, e.stop_gradient]
EXACT_BINARY = [e.add, e.sub, e.mul, e.div, e.floor_div, e.mod, e.rem, e.maximum, e.minimum, e.eq, e.ne]
EXACT_BINARY += [e.lt, e.le, e.and_, e.or_, e.xor, e.shift_left, e.shift_right]
ROUNDED_UNARY = [e.sqrt, e.exp, e.expm1, e.log, e.log1p, e.sin, e.cos, e.tanh, e.sigmoid, e.erf]
REAL = [dtype for dtype in dtypes.ALL if dtype.kind != "complex"]
COMPLEX = [dtypes.complex64, dtypes.complex128]


def corners(dtype):
    if dtype.kind == "bool":
        return np.array([False, True])
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        small = np.array([0, 1, 2, 3, 7, 8, 31, 64, 100, -1, -2, -7]).astype(dtype.numpy)
        return np.concatenate([small, np.array([limits.min, limits.max, limits.max - 1], dtype.numpy)])
    sizes = [
        0,
        1e-310,
        1e-40,
        6e-8,
        1e-5,
        0.3,
        0.5,
        1,
        1.5,
        2,
        2.5,
        3,
        7,
        255.9,
        65519,
        65520,
        3e9,
        1e19,
        1e30,
    ]
    with np.errstate(over="ignore"):
        return np.array([*sizes, *[-float(x) for x in sizes], np.inf, -np.inf, np.nan]).astype(dtype.numpy)


def pairs(values):
    return [np.ascontiguousarray(grid.ravel()) for grid in np.meshgrid(values, values)]


def defined_for(primitives, *arrays):
    def accepts(primitive):
        try:
            return bool(graph_of(primitive, *arrays))
        except TypeError:
            return False

    chosen = list(filter(accepts, primitives))
    return lambda *values: [primitive(*values) for primitive in chosen]


@pytest.mark.parametrize("dtype", REAL, ids=str)
def test_exact_operations_match_numpy_at_the_corners(dtype):
    x, y = pairs(corners(dtype))
    agree(defined_for(EXACT_UNARY, x), x, exact=True)
    agree(defined_for(EXACT_BINARY, x, y), x, y, exact=True)


@pytest.mark.parametrize("dtype", [dtype for dtype in REAL if dtype.is_integer], ids=str)
def test_integer_powers_wrap_and_truncate(dtype):
    agree(e.pow_, *pairs(corners(dtype)))


@pytest.mark.parametrize("dtype", [dtype for dtype in REAL if dtype.is_inexact], ids=str)
def test_transcendentals_match_numpy_at_the_corners(dtype):
    x, y = pairs(corners(dtype))
    agree(defined_for(ROUNDED_UNARY, x), x)
    agree(lambda x, y: [e.pow_(x, y), e.atan2(x, y)], x, y)


@pytest.mark.parametrize("dtype", [dtypes.int32, dtypes.uint8, dtypes.float32, dtypes.float16], ids=str)
def test_a_constant_operand_changes_nothing(dtype):
    x = corners(dtype)
    operations = [
        e.div,
        e.floor_div,
        e.mod,
        e.maximum,
        e.minimum,
        e.shift_left if dtype.is_integer else e.sub,
    ]
    cases = list(itertools.product(operations, (0, -1, 3)))
    agree(lambda x: [f(x, e.full_like(x, n)) for f, n in cases], x, exact=True)
    agree(lambda x: [f(e.full_like(x, n), x) for f, n in cases], x, exact=True)
    agree(lambda x: [e.pow_(x, e.full_like(x, n)) for n in (2, 3, 4)], x)


@pytest.mark.parametrize("source", dtypes.ALL, ids=str)
def test_every_conversion_matches_the_reference(source):
    x = corners(source)
    agree(lambda x: [e.convert(x, dtype=dtype) for dtype in dtypes.ALL], x, exact=True)


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16], ids=str)
def test_every_16_bit_float_and_every_tie_converts_exactly(dtype):
    every = np.arange(65536, dtype=np.uint16).view(dtype.numpy)
    agree(lambda x: e.convert(x, dtype=dtypes.float32), every, exact=True)
    with np.errstate(all="ignore"):
        ties = (every[:-1].astype(np.float64) + every[1:].astype(np.float64)) / 2
        for wide in (np.float32, np.float64):
            near = [
                ties.astype(wide),
                *[np.nextafter(ties.astype(wide), wide(end)) for end in (-np.inf, np.inf)],
            ]
            agree(lambda x: e.convert(x, dtype=dtype), np.concatenate(near), exact=True)


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_complex_arithmetic_matches_numpy(dtype):
    x, y = sample((37,), dtype), sample((37,), dtype, seed=1)
    x[:6], y[3:10] = [0, 0, -4, 0, 2j, -1], [0, 2, -3, 1, 0.5, 1j, 0]
    agree(defined_for([e.add, e.sub, e.mul, e.div, e.pow_, e.eq, e.ne], x, y), x, y)
    agree(defined_for([e.neg, e.sqrt, e.exp, e.log, e.real, e.imag, e.conjugate], x), x)
    agree(lambda x, y: e.select(e.real(x) < e.imag(y), x, y), x, y, exact=True)


def test_complex_functions_keep_their_infinities():
    parts = [0.0, 1.0, -2.0, np.inf, -np.inf]
    x = np.array([complex(a, b) for a, b in itertools.product(parts, parts)])
    for primitive, function in ((e.sqrt, np.sqrt), (e.log, np.log)):
        with np.errstate(all="ignore"):
            assert_close(compiled(primitive, x).run(x)[0].view(np.float64), function(x).view(np.float64))


def test_random_bits_equal_the_eager_ones():
    key, counter = np.random.default_rng(0).integers(0, 2**64, (2, 41), np.uint64)
    agree(threefry, key, counter)


def test_signed_zeros_survive():
    x = np.array([0.0, -0.0], np.float32)
    odd = [e.neg, e.sin, e.tanh, e.erf, e.expm1, e.log1p, e.sqrt, e.floor, e.round_]
    negated, *kept = compiled(defined_for(odd, x), x).run(x)
    assert np.signbit(negated).tolist() == [True, False]
    assert [np.signbit(result).tolist() for result in kept] == [[False, True]] * len(kept)
