"""Fused attention against the eager evaluation of the same graph."""

import numpy as np
import pytest

from graphcell.backend.attention.masking import find_masking
from graphcell.backend.cpu import attention_kernels
from graphcell.ir import dtypes
from graphcell.ir.autodiff import Tape
from graphcell.ir.graph import replay
from graphcell.ir.primitives.composites import softmax
from graphcell.ir.primitives.contractions import matmul
from graphcell.ir.primitives.elementwise import cast, exp, masked, select, tanh
from graphcell.ir.primitives.reductions import reduce_sum
from graphcell.ir.primitives.sources import full_like, iota
from graphcell.ir.primitives.views import broadcast_to, reshaped, spread, transpose
from graphcell.ir.values import Array
from tests.backend.oracle import agree, assert_close, compiled, graph_of, sample


def product(a, b, transpose_b=False):
    return matmul(a, b, transpose_a=False, transpose_b=transpose_b)


def normalised(scores):
    return softmax(scores, axes=(scores.ndim - 1,))


def causal(scores):
    rows, columns = (iota(type=scores.type.with_dtype(dtypes.int32), axis=scores.ndim - k) for k in (2, 1))
    return select(columns <= rows, scores, full_like(scores, -np.inf))


def with_gradients(weigh):
    """Attention over (batch, length, heads, features), and its gradients for the seed `g`."""

    def function(q, k, v, g, *extras):
        tape = Tape()
        for value in (q, k, v):
            tape.watch(value)
        with tape.active():
            queries, keys, values = (transpose(x, perm=(0, 2, 1, 3)) for x in (q, k, v))
            scores = product(queries, keys, transpose_b=True)
            weights = weigh(scores, *[broadcast_to(x, scores.shape) for x in extras])
            out = transpose(product(weights, values), perm=(0, 2, 1, 3))
        return [out, *tape.gradients([out], [g * (out + 1)], [q, k, v])]

    return function


def operands(queries, keys, features=8, width=None, dtype=dtypes.float32, heads=2):
    shapes = [(queries, features), (keys, features), (keys, width or features), (queries, width or features)]
    return [sample((1, rows, heads, columns), dtype, seed) for seed, (rows, columns) in enumerate(shapes)]


def triangle(length, fill):
    return np.triu(np.full((length, length), fill, np.float32), 1)


def fused(executable):
    return sum(str(kernel).startswith("attention") for kernel in executable.kernels)


def by_hand(scores):
    weights = exp(scores * 0.25)
    return weights / spread(reduce_sum(weights, axes=(3,)), (3,), scores.shape)


def regrouped(scores, bias):
    flat = (scores.shape[1], *scores.shape[2:])
    return reshaped(normalised(reshaped(tanh(scores / 3) * 3 + bias, flat)), scores.shape)


CASES = {
    "additive mask": (lambda s, m: normalised(s / 3 + m), [*operands(70, 70, 20), triangle(70, -1e9)]),
    "computed mask": (lambda s: normalised(causal(s * 0.2)), operands(64, 160, 64, 48)),
    "dropout": (
        lambda s, keep: masked(keep, normalised(causal(s)) / 0.5),
        [*operands(37, 45, 5, 33, dtypes.float64), sample((2, 37, 45), dtypes.bool_)],
    ),
    "no maximum": (by_hand, operands(17, 19)),
    "capped and regrouped": (regrouped, [*operands(20, 16), sample((2, 1, 16))]),
    "float16": (
        lambda s: cast(normalised(cast(s, dtypes.float32) * 0.3), s.dtype),
        operands(20, 24, dtype=dtypes.float16),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_forward_and_the_backward_pass_are_a_kernel_each(case):
    weigh, arrays = CASES[case]
    assert fused(agree(with_gradients(weigh), *arrays)) == 2


def test_weights_on_the_right_of_a_product_are_fused_too():
    def function(q, keys, values):
        weights = normalised(product(q, keys))
        return [
            product(values, weights, transpose_b=True),
            matmul(q, weights, transpose_a=True, transpose_b=False),
        ]

    assert fused(agree(function, sample((20, 6)), sample((6, 30)), sample((7, 30)))) == 1


def test_weights_that_are_returned_are_not_fused():
    def function(q):
        weights = normalised(product(q, q, transpose_b=True))
        return [product(weights, q), weights]

    assert fused(agree(function, sample((20, 6)))) == 0


def test_masked_keys_are_left_out_only_where_that_changes_nothing(monkeypatch):
    proofs = []
    monkeypatch.setenv("GRAPHCELL_CACHE_SIZE", "0")
    monkeypatch.setattr(
        attention_kernels.masking,
        "find_masking",
        lambda kernel: proofs.append(find_masking(kernel)) or proofs[-1],
    )
    function = with_gradients(lambda scores, mask: normalised(scores * 0.5 + mask))
    clean = [*operands(72, 72), triangle(72, -1e9)]
    graph, executable = graph_of(function, *clean), compiled(function, *clean)
    assert len(proofs) == 2 and all(proofs)
    changes = [
        (operand, (0, row, 1, 2), x) for operand in range(4) for row in (3, 70) for x in (np.nan, np.inf)
    ]
    changes += [(4, (3, 70), x) for x in (np.nan, np.inf, 0, -5)] + [(4, (3, 1), np.inf), (4, (3, 1), np.nan)]
    changes += [(4, 3, -np.inf), (4, 3, -1e9), (4, (..., slice(9, None)), -1e4), (4, ..., -np.inf)]
    for operand, index, value in changes:
        arrays = [array.copy() for array in clean]
        arrays[operand][index] = value
        for ours, expected in zip(executable.run(*arrays), replay(graph, [*map(Array, arrays)])):
            assert_close(ours, expected.data)


def test_a_score_that_outweighs_its_mask_counts():
    q, k = np.ones((80, 4), np.float32), np.zeros((80, 4), np.float32)
    k[-1] = 1e4

    def function(q, k, v, mask):
        return product(normalised(product(q, k, transpose_b=True) + mask), v)

    assert fused(agree(function, q, k, sample((80, 4)), triangle(80, -1e4))) == 1


def test_memory_is_linear_in_the_length():
    function = with_gradients(lambda scores: normalised(causal(scores)))
    short, long = (compiled(function, *operands(n, n)).arena_bytes for n in (256, 2048))
    assert long <= 8 * short
