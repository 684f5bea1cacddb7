import weakref

import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, ops


def random_entry(generator, sizes):
    """One entry of an index, which may be invalid, and how many of the axes `sizes` it uses."""
    size = sizes[0] if sizes else 1

    def bound():
        return None if generator.random() < 0.4 else int(generator.integers(-size - 2, size + 3))

    match generator.integers(12):
        case 0 | 1:
            return int(generator.integers(-size, size + 1)), 1
        case 2 | 3 | 4:
            return slice(bound(), bound(), [None, 1, 2, -1, -2, 3][generator.integers(6)]), 1
        case 5:
            return None, 0
        case 6:
            return ..., int(generator.integers(len(sizes) + 1))
        case 7:
            return bool(generator.random() < 0.8), 0
        case 8:
            rank = int(generator.integers(1, 3))
            return generator.random(sizes[:rank]) < 0.6, rank
        case _:
            shape = [(), (2,), (1,), (3, 1), (1, 2)][generator.integers(5)] if size else (0,)
            return np.asarray(generator.integers(-size, max(size, 1), shape)), 1


def random_case(generator):
    shape = tuple(generator.choice([0, 1, 2, 3, 5], generator.integers(5), p=[0.04, 0.16, 0.3, 0.3, 0.2]))
    index, used = [], 0
    for _ in range(generator.integers(len(shape) + 2)):
        entry, count = random_entry(generator, shape[used:])
        index.append(entry)
        used += count
    return generator.normal(size=shape).astype(np.float32), tuple(index)


def with_tensors(index, generator, masks):
    """The same index, with some arrays as Tensors or lists."""

    def respelled(entry):
        if not isinstance(entry, np.ndarray) or not entry.size or (entry.dtype == bool and not masks):
            return entry
        return [entry, entry.tolist(), Tensor(entry)][generator.integers(3)]

    return tuple(map(respelled, index))


def check_against_numpy(call, generator, masks):
    array, index = random_case(generator)
    ours = with_tensors(index, generator, masks)

    def read_then_write(x, value):
        before = x[ours]
        x[ours] = value
        return before

    try:
        expected = array[index]
    except IndexError:
        with pytest.raises(IndexError):
            call(read_then_write, Tensor(array), Tensor(0.0))
        return
    value = generator.normal(size=expected.shape[generator.integers(expected.ndim + 1) :])
    x = Tensor(array)
    np.testing.assert_array_equal(
        call(read_then_write, x, Tensor(value)).asnumpy(), expected, str(index), strict=True
    )
    array[index] = value
    np.testing.assert_array_equal(x.asnumpy(), array, str(index), strict=True)


def test_eager_reads_and_writes_match_numpy():
    generator = np.random.default_rng(0)
    for _ in range(3000):
        check_against_numpy(lambda function, *args: function(*args), generator, masks=True)


def test_compiled_reads_and_writes_match_numpy():
    generator = np.random.default_rng(1)
    for _ in range(120):
        check_against_numpy(lambda f, *args: gc.ms_function(f, strict=True)(*args), generator, masks=False)


def test_a_write_to_a_slice_reaches_its_sources_and_keeps_their_other_changes(run):
    def write(a):
        row = a[1]
        tail = row[::-1][:2]
        a[1, 0] = 7
        tail[0] = 3
        a[[0]][0] = 9  # a copy, as in NumPy
        return row

    a = Tensor(np.zeros((2, 3), np.int32))
    assert run(write, a).tolist() == [0, 0, 3]
    assert a.tolist() == [[0, 0, 0], [7, 0, 3]]


def test_a_tensor_can_be_assigned_to_itself_while_numpy_shares_it(run):
    def reverse(a):
        row = a[0]
        shared.append(row)
        row[::-1] = row

    array, shared = np.arange(6.0).reshape(2, 3), []
    run(reverse, Tensor.from_numpy(array))
    assert array.tolist() == [[2, 1, 0], [3, 4, 5]] and shared[0].tolist() == [2, 1, 0]


def test_a_loop_counter_and_a_scalar_tensor_index_like_ints(run):
    def fill(a, count, last):
        for i in range(count):
            a[i][-i - 1] = a[i, 0] + i
        a[last][0] = 5

    a = Tensor(np.ones((4, 3), np.int32))
    run(fill, a, Tensor(3), Tensor(-1))
    assert a.tolist() == [[1, 1, 1], [1, 2, 1], [3, 1, 1], [5, 1, 1]]


def test_a_long_chain_of_slices_keeps_only_its_source_and_writes_to_those_that_are_held():
    whole = Tensor(np.zeros(1300, np.float32))
    held = whole[10:]
    rest = held[1:]
    dropped = weakref.ref(rest)
    for _ in range(1200):
        rest = rest[1:]
    assert dropped() is None
    rest[2] = 7
    assert [x.asnumpy().nonzero()[0].tolist() for x in (whole, held, rest)] == [[1213], [1203], [2]]


def test_assignment_through_a_computed_mask_stays_in_the_graph(run):
    def rectify(x):
        x[x < 0] = 0
        x[x.sum(1) > 4] = Tensor([8, 9])

    x = Tensor([[-1.0, 2.0], [5.0, -3.0]])
    run(rectify, x)
    assert x.tolist() == [[0, 2], [8, 9]]


def test_gradients_flow_through_data_dependent_shapes():
    x = Tensor([3.0, -1.0, 3.0, 2.0])
    for wrap in (lambda function: function, gc.ms_function):
        assert gc.grad(wrap(lambda x: (x[x > 0] ** 2).sum()))(x).tolist() == [6, 0, 6, 4]
        assert gc.grad(wrap(lambda x: ops.unique(x)[0].sum()))(x).tolist() == [1, 1, 0, 1]
    assert [result.tolist() for result in ops.unique(x)] == [[3, -1, 2], [0, 1, 0, 2]]


def test_gradients_flow_through_item_assignment(run):
    def loss(x, v):
        y = x * 2
        y[1::2] = v
        y[[0, 0]] = v * v  # the last write wins
        return (y * Tensor([1, 10, 100, 1000])).sum()

    by_x, by_v = run(gc.grad(loss, (0, 1)), Tensor([1.0] * 4), Tensor([3.0, 4.0]))
    assert (by_x.tolist(), by_v.tolist()) == ([0, 0, 200, 0], [10, 1008])


@pytest.mark.parametrize(
    ("function", "index"),
    [
        (lambda x, i: x[i], [0, 3]),
        (lambda x, i: x[:, i], -4),
        (lambda x, i: x[i], np.uint64(2**64 - 1)),
        (lambda x, i: x.__setitem__(i, 5), [0, 3]),
        (lambda x, i: ops.gather(x, i, 0), [3]),
        (lambda x, i: ops.gather_nd(x, i), [[0, 3]]),
        (lambda x, i: ops.gather_d(x, 0, i), [[3]]),
        (lambda x, i: ops.scatter_add(x, i, 1.0), [0, 3]),
        (lambda x, i: ops.unsorted_segment_sum(x, i, 3), [0, 3, 0]),
        (lambda x, i: ops.SparseSoftmaxCrossEntropyWithLogits()(x, i), [0, -1, 0]),
    ],
)
def test_an_index_out_of_range_raises_and_writes_nothing(run, function, index):
    x = Tensor(np.zeros((3, 3), np.float32))
    with pytest.raises(IndexError, match=r"index -?\d+ is out of range"):
        run(function, x, Tensor(index))
    assert not x.any()


@pytest.mark.parametrize("index", [1.0, "a", Tensor([1.0]), [0.5], (..., ...), (0, 0), Tensor([True])])
def test_an_index_of_the_wrong_kind_is_refused(run, index):
    with pytest.raises(IndexError, match=r"Indexing of int64\[3\]"):
        run(lambda x: x[index], Tensor([1, 2, 3]))
