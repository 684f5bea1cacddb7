import numpy as np

from graphcell.ir.primitives import composites as c
from graphcell.ir.primitives import reductions as r
from graphcell.ir.primitives import views as v
from graphcell.ir.primitives.contractions import matmul
from graphcell.ir.primitives.indexing import gather
from tests.backend.oracle import agree, compiled, sample


def test_positions_beyond_32_bits_are_reached():
    x = np.zeros((2**16 + 1, 2**15 + 3), np.uint8)  # its untouched pages take no memory
    x[-1, -2], x[-1, 5], x[3, 5] = 9, 4, 1
    places = np.array([x.size - 2, 7] * 10)

    def function(x, places):
        flat = v.reshaped(x, (x.type.size,))
        column = v.slice_(x, starts=(0, 5), sizes=(x.shape[0], 1), steps=(1, 1))
        return r.argmax(flat, axis=0), gather(flat, places, axis=0), column

    position, picked, column = compiled(function, x, places).run(x, places)
    assert position == x.size - 2
    assert picked.tolist() == [9, 0] * 10
    np.testing.assert_array_equal(column, x[:, 5:6])


def test_a_float32_sum_of_a_hundred_million_values_keeps_its_accuracy():
    row = np.abs(sample((10_000,))) + np.float32(0.1)

    def totals(row):
        square = v.broadcast_to(row, (10_000, 10_000))
        tall = v.broadcast_to(v.slice_axis(row, 0, 0, 16), (10**8 // 16, 16))
        return r.reduce_sum(square, axes=(0, 1)), r.reduce_sum(tall, axes=(0,))

    whole, columns = compiled(totals, row).run(row)
    np.testing.assert_allclose(whole, row.sum(dtype=np.float64) * 10_000, rtol=2e-6)
    np.testing.assert_allclose(columns, row[:16].astype(np.float64) * (10**8 // 16), rtol=4e-6)


def test_rank_eight():
    def function(x):
        moved = v.transpose(x, perm=(7, 2, 5, 0, 3, 6, 1, 4))
        product = matmul(moved, moved, transpose_a=False, transpose_b=True)
        return c.softmax(moved, axes=(1, 5)), r.reduce_sum(x, axes=(0, 3, 7)), product

    agree(function, sample((2, 5, 3, 2, 17, 3, 2, 4)))


def test_a_chain_of_fifty_thousand_operators_compiles():
    def chain(x, step):
        for _ in range(25_000):
            x = step - -x
        return x

    x, step = np.zeros(20, np.float32), np.arange(20, dtype=np.float32)
    np.testing.assert_array_equal(compiled(chain, x, step).run(x, step)[0], step * 25_000)
