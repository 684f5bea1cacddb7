import itertools

import pytest

from graphcell.backend.lowering import winograd
from graphcell.ir import dtypes
from graphcell.ir.primitives import composites as c
from graphcell.ir.primitives import elementwise as e
from graphcell.ir.primitives import views as v
from graphcell.ir.primitives.contractions import ConvGeometry, conv, conv_input_grad, conv_weight_grad, matmul
from tests.backend.oracle import agree, sample

SIZES = [
    (0, 3, 4), (3, 0, 4), (1, 1, 1), (3, 5, 2), (1, 300, 77), (77, 300, 1), (40, 1, 70), (13, 17, 19),
    (8, 128, 1040), (37, 64, 10), (67, 131, 101), (200, 1100, 150), (96, 96, 128),
    (5, 8192, 7), (150, 4099, 3),
]  # fmt: skip


def product(a, b):
    return matmul(a, b, transpose_a=False, transpose_b=False)


@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_matmul_matches_numpy_in_every_layout(rows, depth, columns):
    for flip_a, flip_b in itertools.product([False, True], repeat=2):
        a = sample((depth, rows) if flip_a else (rows, depth))
        b = sample((columns, depth) if flip_b else (depth, columns), seed=1)
        agree(lambda a, b: matmul(a, b, transpose_a=flip_a, transpose_b=flip_b), a, b)  # noqa: B023


@pytest.mark.parametrize("dtype", dtypes.ALL[1:], ids=str)
def test_every_dtype_multiplies_in_batches(dtype):
    a, b = sample((2, 3, 11, 23), dtype), sample((2, 3, 21, 23), dtype, seed=1)
    agree(lambda a, b: matmul(a, b, transpose_a=False, transpose_b=True), a, b)


def test_bias_and_activation_run_in_the_epilogue():
    def layer(x, w, bias):
        z = product(x, w) + v.broadcast_to(bias, (50, 70))
        return e.tanh(z), z > 0

    executable = agree(layer, sample((50, 30)), sample((30, 70)), sample((70,)))
    assert (len(executable.kernels), executable.arena_bytes) == (1, 0)


@pytest.mark.parametrize("size", [5, 16])
def test_attention_reads_its_heads_through_views(size):
    def attention(q, k, x):
        q, k, x = (v.transpose(v.reshaped(y, (2, 24, 3, size)), perm=(0, 2, 1, 3)) for y in (q, k, x))
        weights = c.softmax(matmul(q, k, transpose_a=False, transpose_b=True), axes=(3,))
        merged = v.reshaped(v.transpose(product(weights, x), perm=(0, 2, 1, 3)), (48, 3 * size))
        return matmul(merged, merged, transpose_a=True, transpose_b=False), matmul(
            merged, merged, transpose_a=False, transpose_b=True
        )

    agree(attention, *[sample((48, 3 * size), seed=seed) for seed in range(3)])


def test_a_product_may_update_its_own_operand():
    agree(lambda w, x: w - product(x, w) * 0.1, sample((60, 70)), sample((60, 60)), updates={0: 0})


SAME = ((1, 1), (1, 1))
CONVOLUTIONS = [
    ((2, 3, 7, 9), (5, 3, 3, 2), ConvGeometry()),
    ((16, 1, 12, 12), (6, 1, 5, 5), ConvGeometry(padding=((2, 2), (2, 2)))),
    ((27, 3, 6, 7), (4, 3, 2, 3), ConvGeometry(padding=SAME)),
    ((32, 6, 14, 14), (16, 6, 5, 5), ConvGeometry()),
    ((16, 4, 9, 8), (6, 2, 3, 3), ConvGeometry((2, 2), SAME, groups=2)),
    ((3, 32, 8, 8), (48, 32, 3, 3), ConvGeometry(padding=SAME)),
    ((2, 128, 7, 7), (128, 128, 3, 3), ConvGeometry((2, 2), SAME)),
    ((2, 128, 4, 4), (40, 128, 3, 3), ConvGeometry(padding=SAME)),
    ((2, 17, 6, 5), (33, 17, 1, 1), ConvGeometry((2, 1))),
    ((1, 3, 23, 19), (20, 3, 7, 7), ConvGeometry((2, 3), ((3, 2), (0, 4)))),
    ((2, 6, 11, 13), (9, 2, 3, 2), ConvGeometry((1, 1), ((5, 0), (1, 4)), (2, 3), 3)),
    ((2, 4, 11, 13), (4, 4, 3, 3), ConvGeometry((2, 3), SAME, (2, 2))),
    ((2, 19, 9, 9), (19, 1, 3, 3), ConvGeometry(padding=SAME, groups=19)),
    ((2, 8, 10, 9), (16, 1, 5, 5), ConvGeometry((2, 2), SAME, groups=8)),
    ((2, 64, 32, 32), (64, 64, 3, 3), ConvGeometry(padding=SAME)),
    ((9, 99, 15, 10), (121, 99, 3, 3), ConvGeometry(padding=((3, 0), (1, 2)))),
    ((16, 40, 1, 2), (36, 40, 3, 3), ConvGeometry(padding=SAME)),
    ((16, 33, 2, 3), (130, 33, 3, 3), ConvGeometry(padding=SAME)),
    ((2, 33, 2, 1), (9, 33, 3, 5), ConvGeometry((2, 2), ((1, 1), (4, 4)), (1, 2))),
    ((16, 19, 5, 5), (19, 1, 3, 3), ConvGeometry((2, 1), SAME, groups=19)),
    ((32, 64, 8, 11), (72, 64, 3, 3), ConvGeometry(padding=SAME)),
    ((5, 1, 17, 1), (24, 1, 3, 3), ConvGeometry(padding=SAME)),
    ((3, 6, 1, 11), (4, 6, 1, 3), ConvGeometry((1, 2), ((0, 0), (2, 2)))),
    ((1, 1, 2, 30), (4, 1, 3, 3), ConvGeometry(padding=SAME)),
    ((1, 1, 5, 5), (1, 1, 5, 5), ConvGeometry()),
    ((0, 2, 5, 5), (3, 2, 3, 3), ConvGeometry()),
    ((2, 0, 5, 5), (3, 0, 3, 3), ConvGeometry()),
]


def agree_on_convolution(image, kernel, geometry, dtype=dtypes.float32):
    def function(x, w, g):
        return (
            conv(x, w, geometry=geometry),
            conv_input_grad(g, w, geometry=geometry, shape=image),
            conv_weight_grad(x, g, geometry=geometry, shape=kernel),
        )

    result = (image[0], kernel[0], *geometry.output_size(image, kernel))
    agree(function, sample(image, dtype), sample(kernel, dtype, seed=1), sample(result, dtype, seed=2))


@pytest.mark.parametrize(("image", "kernel", "geometry"), CONVOLUTIONS)
def test_convolution_and_both_gradients_match_numpy(image, kernel, geometry):
    agree_on_convolution(image, kernel, geometry)


def test_the_largest_cases_above_use_winograd():
    assert sum(winograd.pays_off(dtypes.float32, *case) for case in CONVOLUTIONS) == 3


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16, dtypes.float64], ids=str)
@pytest.mark.parametrize("stride", [1, 2])
def test_every_float_convolves(dtype, stride):
    agree_on_convolution((2, 5, 8, 7), (9, 5, 3, 3), ConvGeometry((stride, stride), SAME), dtype)
