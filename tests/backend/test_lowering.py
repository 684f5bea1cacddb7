"""Cases in which a shortcut of the lowering, or of attention's, would change the result or never end."""

import numpy as np
import pytest

from graphcell.ir import dtypes
from graphcell.ir.primitives import elementwise as e
from graphcell.ir.primitives.composites import pad_last, softmax
from graphcell.ir.primitives.contractions import matmul
from graphcell.ir.primitives.indexing import gather
from graphcell.ir.primitives.storage import put, unset
from graphcell.ir.primitives.views import broadcast_to, reshaped, transpose
from tests.backend.oracle import agree, compiled, sample


def attend(queries, keys, values):
    weights = softmax(matmul(queries, keys, transpose_a=False, transpose_b=True), axes=(1,))
    return matmul(e.cast(weights * 100, values.dtype), values, transpose_a=False, transpose_b=False)


def test_attention_may_mix_integers():
    agree(attend, sample((20, 8)), sample((24, 8)), sample((24, 12), dtypes.int8))


def test_keys_and_values_may_repeat_one_column_to_different_widths():
    def function(queries, column):
        return attend(queries, broadcast_to(column, (24, 8)), broadcast_to(column, (24, 40)))

    (kernel, *_) = agree(function, sample((20, 8)), sample((24, 1))).kernels
    assert str(kernel).startswith("attention")


@pytest.mark.filterwarnings("ignore:overflow")
def test_padding_is_rounded_to_its_dtype_before_it_is_used():
    agree(lambda x: pad_last(x, ((1, 1),), 1e5) * 0.25, sample((3,), dtypes.float16))


def test_a_position_is_computed_before_anything_is_put_there():
    def function(x, position):
        places, sequences = (position * 2, 1 - position), []
        for y in (x, x + 1):
            sequences.append(put(put(unset(type=x.type.with_shape((2, 5))), y, places[0]), -y, places[1]))
        return sequences

    x, position = sample((5,)), np.array(0)
    found = compiled(function, x, position).run(x, position)
    np.testing.assert_array_equal(found, [[y, -y] for y in (x, x + 1)])


def shuffled(x):
    for shape in [(4, 3, 5, 8), (8, 5, 3, 4), (3, 8, 4, 5)] * 4:
        x = transpose(reshaped(x, shape), perm=(3, 1, 0, 2))
    return reshaped(x, (20, 24))


def test_a_chain_of_shuffles_does_not_grow_without_bound():
    def biased(queries, keys, bias):
        scores = matmul(queries, keys, transpose_a=False, transpose_b=True) + shuffled(bias)
        return matmul(softmax(scores, axes=(1,)), keys, transpose_a=False, transpose_b=False)

    agree(shuffled, sample((480,)), exact=True)
    agree(biased, sample((20, 8)), sample((24, 8)), sample((480,)))


def test_a_tensor_that_indexes_itself_again_and_again_compiles():
    def jumped(parents):
        for _ in range(30):
            parents = gather(parents, parents, axis=0)
        return parents

    agree(jumped, np.random.default_rng(0).permutation(50))


def test_a_function_gives_the_same_bits_in_vectors_of_any_width():
    def function(x):
        return [f(x) for f in (e.erf, e.exp, e.sqrt, e.sin, e.tanh)]

    x = np.abs(sample((64,)))
    whole = np.array(compiled(function, x).run(x))
    for width in (1, 4):
        narrow = compiled(function, x[:width])
        np.testing.assert_array_equal(np.hstack([narrow.run(part) for part in x.reshape(-1, width)]), whole)
