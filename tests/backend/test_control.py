import numpy as np
import pytest

from graphcell.backend.executable import CheckFailed
from graphcell.ir import dtypes
from graphcell.ir.autodiff import pull_back
from graphcell.ir.graph import open_region, trace
from graphcell.ir.primitives import effects, indexing, sources, stacks
from graphcell.ir.primitives import elementwise as e
from graphcell.ir.primitives import views as v
from graphcell.ir.primitives.control import branch, custom_vjp, loop
from graphcell.ir.primitives.reductions import reduce_sum
from graphcell.ir.types import TensorType, stack_of
from tests.backend.oracle import agree, compiled, sample


def choose(flag, then, otherwise):
    return branch(flag, open_region(then), open_region(otherwise))


def repeat(count, body, *initial):
    start = sources.zeros(TensorType(dtypes.int64))
    return loop([start, *initial], lambda i, *_: i < count, lambda i, *values: [i + 1, *body(i, *values)])[1:]


def require(ok):
    effects.check(ok, error=ValueError, message="not ok")


@pytest.mark.parametrize("flag", [False, True])
def test_branches_return_operands_constants_and_new_values(flag):
    def function(flag, x, y):
        return choose(flag, lambda: [x, x + y, y], lambda: [y * 2, e.full_like(x, 3), y])

    agree(function, np.array(flag), sample((9,)), sample((9,), seed=1), updates={0: 1})


@pytest.mark.parametrize("count", [0, 1, 5])
def test_carried_values_change_all_at_once(count):
    def function(n, a, b, c):
        return repeat(n, lambda i, a, b, c: [b, a, v.reverse(c, axes=(0,)) + a], a, b, c)

    agree(function, np.array(count), *[sample((40,), seed=seed) for seed in range(3)])


def test_loops_and_branches_nest():
    def function(x, w):
        scale = e.tanh(w)

        def outer(i, x):
            (y,) = repeat(i, lambda j, y: choose(e.eq(j & 1, i & 1), lambda: [y * scale], lambda: [y + x]), x)
            return [y - x * 0.5]

        return repeat(5, outer, x)

    agree(function, sample((3, 7)), sample((3, 7), seed=1))


def test_the_gradient_of_nested_loops_uses_stacks():
    def forward(x):
        return repeat(3, lambda i, y: repeat(i + 1, lambda j, z: [e.sin(z) * x], y), x)

    agree(lambda x: pull_back(trace(forward, [x.type]), [x], [True], [e.full_like(x, 1)]), sample((3000,)))


def test_popping_an_empty_stack_gives_zeros():
    def function(x):
        one = stacks.push(sources.zeros(stack_of(x.type)), x)
        rest, top = stacks.popped(one)
        still_empty, nothing = stacks.popped(rest)
        return top, nothing, stacks.is_empty(one), stacks.is_empty(still_empty)

    agree(function, sample((5,)))


def test_a_scatter_in_a_loop_works_in_place():
    def function(table, row):
        def body(i, table):
            def changed():
                return [indexing.scatter_add(table, row + indexing.gather(table, i, axis=0), i + 1, axis=0)]

            return choose(i < 7, changed, lambda: [table])

        return repeat(10, body, table)

    table = sample((1000, 8))
    assert agree(function, table, sample((8,))).arena_bytes < table.nbytes / 10


def test_checks_move_up_so_that_earlier_updates_stay_in_place():
    def function(keys, values, row, at):
        results = []
        for table in (keys, values):
            require(at < 1000)
            results.append(indexing.scatter(table, row, at, axis=0))
        return results

    table = sample((1000, 8))
    executable = agree(function, table, -table, sample((8,)), np.array(5), updates={0: 0, 1: 1})
    assert executable.arena_bytes < table.nbytes / 10


def test_a_scatter_leaves_a_value_that_is_still_needed():
    def function(x, at):
        y = x * 2
        return indexing.scatter(y, indexing.gather(x, at, axis=0), at, axis=0) + y

    agree(function, sample((50,)), np.array([3, 4]))


def test_an_optimizer_step_is_one_pass_in_place():
    def step(p, m, g):
        require(g < 100)
        new_m = m * 0.9 + g
        return p - new_m * 0.1, new_m

    executable = agree(step, *[sample((5000,), seed=seed) for seed in range(3)], updates={0: 0, 1: 1})
    assert (len(executable.kernels), executable.arena_bytes) == (2, 64)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: [b, a, a],
        lambda a, b: [v.reverse(a, axes=(0,)), a + b, b],
        lambda a, b: [a + 1, v.reverse(a, axes=(0,)) * b, a],
        lambda a, b: [a, b + v.broadcast_to(v.slice_axis(b, 0, 0, 1), b.shape), a],
        lambda a, b: [a * b] * 3,
    ],
)
def test_updates_see_only_the_old_values(function):
    agree(function, sample((100,)), sample((100,), seed=1), updates={0: 0, 1: 1})


def test_a_failed_check_changes_nothing_and_logs_nothing():
    logged = []

    def function(count, table, limit):
        effects.log(count, emit=logged.append)
        count, table = count + 1, indexing.scatter(table * 2, e.full_like(limit, 5), count, axis=0)

        def body(i, table):
            require(reduce_sum(table, axes=(0,)) < limit)
            return [table + 1]

        return count, *repeat(3, body, table)

    count, table, limit = np.array(1), np.ones(4, np.float32), np.array(16, np.float32)
    executable = compiled(function, count, table, limit, updates={0: 0, 1: 1})
    with pytest.raises(CheckFailed) as failure:
        executable.run(count, table, limit)
    assert failure.value.node.params["message"] == "not ok"
    assert (count, table.tolist(), logged) == (1, [1] * 4, [])
    assert executable.run(count, table, np.array(99, np.float32)) == ()
    assert (count, table.tolist(), logged) == (2, [5, 8, 5, 5], [1])


def test_logs_come_in_order_with_their_own_values():
    logged = []

    def function(x):
        def body(i, y):
            effects.log(
                i,
                y,
                v.slice_axis(y, 0, 0, 0),
                emit=lambda i, y, none: logged.append((i, y.tolist(), none.size)),
            )
            return [y * 2]

        result = repeat(2, body, x)
        effects.log(emit=lambda: logged.append("end"))
        return result

    x = np.array([1, 2], np.int16)
    compiled(function, x).run(x)
    assert logged == [(0, [1, 2], 0), (1, [2, 4], 0), "end"]


def test_a_custom_gradient_is_the_identity_going_forward():
    agree(
        lambda x: custom_vjp(x * 2, x, results=1, backward=trace(lambda *a: [a[0]], [x.type] * 3)),
        sample((3,)),
    )


@pytest.mark.parametrize("count", [0, 1, 1024, 2500])
def test_a_loop_of_tiny_steps_is_one_kernel(count):
    def function(n, a, b):
        def step(i, a, b):
            (c,) = choose(
                reduce_sum(a, axes=(0,)) > 40, lambda: [v.reverse(a, axes=(0,)) - 3], lambda: [a + 1]
            )
            return b, c

        return repeat(n, step, a, b)

    executable = agree(function, np.array(count), *[sample((20,), dtypes.int32, seed) for seed in (0, 1)])
    assert executable.kernels[-1].summary.startswith("repetition")
