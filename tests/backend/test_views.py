import numpy as np
import pytest

from graphcell.ir import dtypes
from graphcell.ir.primitives import indexing, sources
from graphcell.ir.primitives import views as v
from tests.backend.oracle import agree, sample

VIEWS = {
    "transpose": lambda x: v.transpose(x, perm=(2, 0, 1)),
    "reshape across a transpose": lambda x: v.reshape(v.transpose(x, perm=(1, 0, 2)), shape=(35, 6, 4)),
    "reverse": lambda x: v.reverse(x, axes=(0, 2)),
    "slice": lambda x: v.slice_(x, starts=(1, 0, 2), sizes=(2, 3, 11), steps=(2, 2, 3)),
    "pad": lambda x: v.pad(x, starts=(0, 2, 3), steps=(1, 2, 1), shape=(5, 14, 41), value=1),
    "pad with gaps": lambda x: v.pad(x, starts=(0, 0, 1), steps=(1, 1, 2), shape=(4, 6, 72), value=0),
    "broadcast": lambda x: v.broadcast_to(v.slice_axis(x, 1, 2, 3), (3, 4, 5, 35)),
    "concat": lambda x: v.concat(x, v.slice_axis(x, 2, 0, 0), v.slice_axis(x, 2, 3, 4), x, axis=2),
    "windows": lambda x: v.windows(x, window=(2, 5), strides=(3, 2)),
}


@pytest.mark.parametrize("dtype", [dtypes.bool_, dtypes.float16, dtypes.float32, dtypes.complex128], ids=str)
def test_views_move_the_right_elements(dtype):
    agree(lambda x: [view(x) for view in VIEWS.values()], sample((4, 6, 35), dtype), exact=True)


@pytest.mark.parametrize("shape", [(1, 5), (64, 48), (301, 517)])
def test_a_transposition_mixes_with_its_surroundings(shape):
    agree(
        lambda x, y: [v.transpose(x, perm=(1, 0)) + y, v.transpose(y, perm=(1, 0))],
        sample(shape),
        sample(shape[::-1]),
    )


@pytest.mark.parametrize("dtype", [dtypes.bool_, dtypes.int16, dtypes.bfloat16, dtypes.float64], ids=str)
def test_a_large_transposition_keeps_every_element(dtype):
    agree(lambda x: v.transpose(x, perm=(1, 3, 2, 0)), sample((43, 3, 5, 33), dtype), exact=True)


def test_constants_and_counting_need_no_input():
    type = sources.TensorType(dtypes.int8, (3, 300))
    table = sample((7, 3))
    agree(lambda: [sources.iota(type=type, axis=1), sources.filled(type, -3), sources.literal(table)])


INDEXINGS = [
    ((7,), (11,), 0, 1),
    ((5, 9, 37), (4, 3), 1, 1),
    ((3, 6, 5), (50,), 1, 2),
    ((9, 600), (), 0, 1),
    ((4, 3), (0,), 0, 1),
]


@pytest.mark.parametrize(("shape", "index_shape", "axis", "count"), INDEXINGS)
@pytest.mark.parametrize("dtype", [dtypes.float32, dtypes.bfloat16, dtypes.complex64, dtypes.int8], ids=str)
def test_gather_and_scatter_ignore_positions_outside(shape, index_shape, axis, count, dtype):
    def function(x, *indices):
        picked = indexing.gather(x, *indices, axis=axis)
        changes = picked + picked
        return (
            picked,
            indexing.scatter(x, changes, *indices, axis=axis),
            indexing.scatter_add(x, changes, *indices, axis=axis),
        )

    rng = np.random.default_rng(0)
    indices = [np.array(rng.integers(-1, dim + 1, index_shape)) for dim in shape[axis : axis + count]]
    indices[0].flat[1:3] = -(2**63), 2**40
    agree(function, sample(shape, dtype), *indices)


def test_gathering_from_nothing_gives_zeros():
    agree(lambda x, index: indexing.gather(x, index, axis=0), sample((0, 3)), np.array([0, 1]))


def test_the_last_write_to_a_position_wins():
    agree(
        lambda x, new, at: indexing.scatter(x, new, at, axis=0),
        sample((4,)),
        sample((100,)),
        np.arange(100) % 3,
    )
