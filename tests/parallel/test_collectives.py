"""The job, groups and collective operators, in real processes. One launch checks many things."""

import itertools

import numpy as np
import pytest

import graphcell as gc
from graphcell import communication, context, nn, ops
from graphcell.ir import dtypes
from graphcell.parallel import current_job, launch

REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
RANKS = 4
GROUP = [3, 0, 2]


def sample(rank, dtype=np.float64, shape=(12, 2), seed=0):
    """Small whole numbers, so that every dtype is exact. There are zeros among them."""
    numbers = np.random.default_rng([seed, rank]).integers(0, 4, shape)
    return (numbers + 1j * numbers[::-1] if np.dtype(dtype).kind == "c" else numbers).astype(dtype)


def typed_cases():
    cases = [(dtype, "sum") for dtype in dtypes.ALL]
    return cases + list(itertools.product((gc.bool_, gc.uint8, gc.float16), ("prod", "max", "min")))


def operators(group, size):
    """Each with what it gives the member at `place`, from all members' operands."""

    def reduced(op):
        return lambda xs, place: REDUCTIONS[op].reduce(xs)

    def scattered(op):
        return lambda xs, place: np.split(REDUCTIONS[op].reduce(xs), size)[place]

    broadcast = ops.Broadcast(1, group)
    return [
        *[(ops.AllReduce(op, group), reduced(op)) for op in REDUCTIONS],
        *[(ops.ReduceScatter(op, group), scattered(op)) for op in ("sum", "max")],
        (ops.AllGather(group), lambda xs, place: np.concatenate(xs)),
        (lambda x: broadcast((x,))[0], lambda xs, place: xs[1]),
        (
            ops.AlltoAll(size, 0, -1, group),
            lambda xs, place: np.concatenate([np.split(x, size)[place] for x in xs], 1),
        ),
    ]


def operand(rank):
    x = np.random.default_rng(rank).normal(size=(12, 2))
    x[0, 0], x[1, 0] = x[0, 0] * (rank != 0), x[1, 0] * (rank == 3)  # a product with one zero, and several
    return x


def values_and_gradients(functions, x, weights):
    found = []
    for function, weight in zip(functions, weights):
        found.append((function(x), gc.grad(lambda x: (function(x) * weight).sum())(x)))  # noqa: B023
    return found


def in_both_modes(function, *args):
    compiled = gc.ms_function(function, strict=True)(*args)
    context.set_context(mode=context.PYNATIVE_MODE)
    eager = function(*args)
    context.set_context(mode=context.GRAPH_MODE)
    return compiled, eager


def differentiated(group, members, rank):
    functions, references = zip(*operators(group, len(members)))
    shapes = [reference([operand(each) for each in members], 0).shape for reference in references]
    weights = [gc.Tensor(sample(rank, shape=shape, seed=1)) for shape in shapes]
    return in_both_modes(values_and_gradients, functions, gc.Tensor(operand(rank)), weights)


def looped(x):
    while x.sum() < 100:
        x = ops.AllReduce()(x) * 0.5
    return x.sum()


def unused_on_some_ranks(x):
    total = ops.AllReduce()(x)
    twice = ops.AllReduce()(x)
    return total + twice if communication.get_rank() == 0 else x


def recovering(x, index):
    try:
        picked = x[index]
    except IndexError:
        picked = x[0] * 0
    return ops.AllReduce()(picked)


def everything():
    communication.init()
    job, rank, found = current_job(), communication.get_rank(), {}
    found["job"] = job.rank, job.size, job.local_rank, job.local_size, communication.get_group_size()
    context.reset_auto_parallel_context()
    found["context"] = tuple(map(context.get_auto_parallel_context, ("global_rank", "device_num")))
    found["objects"] = job.broadcast({"from": rank}, root=2), job.all_gather("x" * rank)
    found["arrays"] = job.all_reduce(np.arange(3)[::-1] * rank), job.all_reduce(float(rank), "max")

    tensors = [gc.Tensor(sample(rank, dtype.numpy, (7,))) for dtype, _ in typed_cases()]
    reducers = [ops.AllReduce(op) for _, op in typed_cases()]
    found["dtypes"] = in_both_modes(lambda: [reduce(x) for reduce, x in zip(reducers, tensors)])
    odd = gc.Tensor(np.nan if rank == 1 else 1.0), gc.Tensor(np.ones((0, 3), np.float32))
    found["odd"] = in_both_modes(lambda: (ops.AllReduce("max")(odd[0]), ops.AllReduce()(odd[1])))

    communication.create_group("some", GROUP)
    if rank in GROUP:
        found["place"] = communication.get_rank("some"), communication.get_group_size("some")
        found["some"] = differentiated("some", GROUP, rank)
    else:
        with pytest.raises(RuntimeError, match="Rank 1 is not in the group 'some'"):
            ops.AllReduce(group="some")(gc.Tensor(1.0))

    x = gc.Tensor([1.0 + rank, 2.0])
    found["loop"] = gc.ms_function(gc.value_and_grad(looped), strict=True)(x)
    found["unused"] = gc.ms_function(unused_on_some_ranks, strict=True)(x)
    found["recovered"] = gc.ms_function(recovering)(x, gc.Tensor(9 if rank == 2 else 1))
    late = gc.ms_function(lambda x, index: x[index + ops.AllReduce()(index * 0)])
    try:
        found["late"] = float(late(x, gc.Tensor(9 if rank == 2 else 1)))
    except IndexError as error:
        found["late"] = str(error)
    found["after"] = ops.AllReduce()(x)

    with pytest.raises(RuntimeError, match="out of step: rank . is at all_reduce.float32") as caught:
        gc.ms_function(ops.AllReduce())(gc.Tensor(np.ones(8 + 4 * rank, np.float32)))
    found["mismatch"] = str(caught.value)
    return found


@pytest.fixture(scope="module")
def ranks():
    return launch(everything, RANKS)


def test_each_rank_knows_its_place(ranks):
    assert [found["job"] for found in ranks] == [(rank, 4, rank, 4, 4) for rank in range(4)]
    assert [found["context"] for found in ranks] == [(rank, 4) for rank in range(4)]
    assert [ranks[rank]["place"] for rank in GROUP] == [(0, 3), (1, 3), (2, 3)]


def test_objects_and_arrays_reach_every_rank(ranks):
    for found in ranks:
        assert found["objects"] == ({"from": 2}, ["", "x", "xx", "xxx"])
        assert [array.tolist() for array in found["arrays"]] == [[12, 6, 0], 3.0]


def test_every_dtype_is_reduced(ranks):
    for position, (dtype, op) in enumerate(typed_cases()):
        parts = np.array([sample(rank, dtype.numpy, (7,)) for rank in range(RANKS)])
        expected = REDUCTIONS[op].reduce(parts, dtype=dtype.numpy)
        for results in (mode for found in ranks for mode in found["dtypes"]):
            np.testing.assert_array_equal(results[position].asnumpy(), expected, strict=True)


def test_a_nan_wins_a_maximum_and_an_empty_tensor_stays_empty(ranks):
    for largest, empty in (mode for found in ranks for mode in found["odd"]):
        assert np.isnan(float(largest)) and empty.shape == (0, 3)


def check_against_numpy(results, reference, members, place):
    """The gradient is that of the sum of all members' losses, by central differences."""
    xs = np.array([operand(rank) for rank in members])

    def total_loss(xs):
        outputs = [reference(xs, k) for k in range(len(members))]
        return sum((y * sample(rank, shape=y.shape, seed=1)).sum() for y, rank in zip(outputs, members))

    slopes = np.zeros(xs.shape[1:])
    for index in np.ndindex(slopes.shape):
        step = np.zeros_like(xs)
        step[(place, *index)] = 1e-6
        slopes[index] = (total_loss(xs + step) - total_loss(xs - step)) / 2e-6
    value, gradient = results
    np.testing.assert_allclose(value.asnumpy(), reference(xs, place))
    smooth = np.ones(slopes.shape, bool)
    smooth[1, 0] = False  # there the members tie for the maximum or the minimum
    np.testing.assert_allclose(gradient.asnumpy()[smooth], slopes[smooth], atol=1e-6)


@pytest.mark.parametrize("which", range(9))
def test_operators_and_their_gradients_agree_with_numpy(ranks, which):
    _, reference = operators("some", len(GROUP))[which]
    for place, rank in enumerate(GROUP):
        for results in ranks[rank]["some"]:
            check_against_numpy(results[which], reference, GROUP, place)


def test_a_collective_in_a_loop_is_differentiated(ranks):
    for found in ranks:  # the sum over ranks starts at 18, and each rank's share doubles from 9 to 144
        value, gradient = found["loop"]
        assert float(value) == 144 and gradient.tolist() == [32, 32]


def test_a_collective_whose_result_a_rank_ignores_still_runs(ranks):
    assert [found["unused"].tolist() for found in ranks[:2]] == [[20, 16], [2, 2]]


def test_a_rank_whose_check_fails_stays_in_step(ranks):
    assert [float(found["recovered"]) for found in ranks] == [6] * 4
    assert [ranks[rank]["late"] for rank in (0, 1, 3)] == [2] * 3
    assert "already communicated" in ranks[2]["late"] and "test_collectives.py" in ranks[2]["late"]
    assert [found["after"].tolist() for found in ranks] == [[10, 8]] * 4


def test_ranks_with_different_shapes_are_told_so(ranks):
    assert all("did something else" in found["mismatch"] for found in ranks)


# ---------------------------------------------------------------- in one process


@pytest.fixture
def initialised():
    communication.init()
    yield
    communication.release()


def test_a_process_alone_is_a_job_of_one(initialised):
    job, x = current_job(), gc.Tensor([1.0, 2.0])
    assert (job.rank, job.size, job.all_gather(3), job.broadcast(4)) == (0, 1, [3], 4)
    assert (communication.get_rank(), communication.get_group_size()) == (0, 1)
    for result in in_both_modes(lambda: ops.ReduceScatter()(ops.AllGather()(ops.AllReduce()(x)))):
        assert result.tolist() == [1, 2]


@pytest.mark.filterwarnings("ignore:device_num")
def test_the_simulator_gives_the_result_of_the_rank_that_the_context_names():
    class Shuffle(nn.Cell):
        def construct(self, x):
            own = ops.ReduceScatter()(x)
            return own, ops.AllGather()(own)

    context.set_auto_parallel_context(device_num=2, global_rank=1, parallel_mode="hybrid_parallel")
    assert [each.tolist() for each in Shuffle()(gc.Tensor([1.0, 2.0]))] == [[4], [2, 4]]
    with pytest.raises(RuntimeError, match="only in compiled code"):
        ops.ReduceScatter()(gc.Tensor([1.0, 2.0]))


def test_ranks_cannot_be_asked_for_before_init():
    with pytest.raises(RuntimeError, match="init"):
        communication.get_rank()


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: communication.init("gloo"), RuntimeError, "no back end"),
        (lambda: communication.get_rank(0), TypeError, "named by a str"),
        (lambda: communication.get_rank("other"), ValueError, "no group 'other'"),
        (lambda: communication.create_group("g", [0, 4]), ValueError, "from 0 to 3"),
        (lambda: communication.create_group("g", [1, 1]), ValueError, "different ranks"),
        (lambda: communication.destroy_group("nccl_world_group"), ValueError, "cannot be destroyed"),
        (lambda: ops.AllReduce("mean"), ValueError, "op"),
        (lambda: ops.ReduceScatter()(gc.Tensor([1.0] * 6)), ValueError, "into 4 equal slices"),
        (lambda: ops.Broadcast(4)((gc.Tensor(1.0),)), ValueError, "has 4 members"),
        (lambda: ops.Broadcast(0)(gc.Tensor(1.0)), TypeError, "tuple"),
        (lambda: ops.AlltoAll(2, 0, 0)(gc.Tensor([1.0] * 4)), ValueError, "split_count"),
        (lambda: gc.parallel.plan(ops.AllReduce(), gc.Tensor([1.0])), RuntimeError, "part of a plan"),
    ],
)
def test_misuse_is_refused(initialised, action, error, message):
    context.set_auto_parallel_context(device_num=4)
    with pytest.raises(error, match=message):
        action()
