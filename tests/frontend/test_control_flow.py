"""Branches and loops that tensors decide stay in the graph: every case compiles with strict=True."""

import math

import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, ms_function, nn
from tests.frontend.oracle import agrees, f32, i32

SIGNS = (f32([1, 2]), f32([-3, 1]), f32([0, 0]), f32([40, 2]))


def case(*calls, raises=False):
    """Turns a function into a test that its compiled form agrees with Python on these calls."""

    def make_test(function):
        def test():
            agrees(function, *(calls or SIGNS), raises=raises)

        return test

    return make_test


@case()
def test_if_elif_else(x):
    if x.sum() > 10:
        y = x * 2
    elif x.sum() < 0:
        y = -x
    else:
        y = x + 1
    return y


@case()
def test_early_returns_keep_static_state_static(x):
    parts = [x]
    if x[0] < 0:
        return x * 0
    parts.append(x * 2)
    if x[0] > 30:
        return parts[1]
    parts.append(x * 3)
    return sum(parts)


@case()
def test_branches_may_give_different_types_and_shapes(x):
    if x[0] > 30:
        return None
    y = x if x[0] > 0 else x[:1] if x[0] < 0 else 7
    return y * 2, "big" if x[1] > 1 else "small"


@case()
def test_while_with_a_python_counter(x):
    steps, total = 0, 0
    while x.sum() < 30 and steps < 9:
        x = x + 2
        total = total + x
        steps += 1
    return x, steps, total


@case()
def test_break_continue_and_else(x):
    total = x * 0
    for i in range(5):
        if x[0] + i == 2:
            continue
        if x[0] * i < -5:
            break
        total = total + i
    else:
        total = total * 10
    return total, i


@case()
def test_while_true_with_nested_loops_and_return(x):
    n = 0
    while True:
        n += 1
        k = 0
        while k < n:
            k += 1
            x = x + 1
            if x[1] == 5:
                break
            if x[0] > 44:
                return "early", x, k
        if x[1] > 9:
            break
    return "late", x, n


@case(i32(0), i32(1), i32(7), i32(-2))
def test_range_of_a_tensor(n):
    total = f32(0)
    for i in range(1, n, 2):
        total = total + i * i
    for j in reversed(range(n)):
        total = total * 2 + j
    return total


@case(i32(0), i32(5))
def test_a_python_counter_on_the_left_of_a_tensor(n):
    i, hits = 0, 0
    while i < n:
        hits += (i == n - 2) + (i != n) + i * n
        i += 1
    return i, hits


@case(f32(np.arange(6).reshape(3, 2)), f32(np.linspace(-1, 1, 200).reshape(100, 2)))
def test_for_over_a_tensor(rows):
    best, where = rows[0], 0
    for i, row in enumerate(rows):
        if row.sum() > best.sum():
            best, where = row, i
    return best + 0, where


@case()
def test_boolean_operators_give_their_operands(x):
    return x[0] and x[1], x[0] or x[1], not x[0], 0 < x[0] < 5, x[0] > 0 and x[1] > 1 or x[0] < 0


@case()
def test_any_all_min_and_max_of_tensors(x):
    return any(v > 1 for v in x), all([v > 0 for v in x]), max(x[0], x[1]) + 0, min(x, key=abs) + 0


@case()
def test_containers_are_joined(x):
    state, table = [x, 1], {"a": x, "n": 0}
    if x[0] > 0:
        state = [x * 2, 2]
        table["n"] = 5
    while table["a"].sum() < 6:
        table["a"] = table["a"] + 1
        state = [state[0] + table["a"], state[1] + 1]
    return state, table


@case()
def test_a_branch_decides_which_tensor_is_written(x):
    a, b = x * 1, x * 2
    chosen = a if x[0] > 0 else b if x[0] < 0 else x
    chosen[1] = 99
    a[0] = 5
    return a, b, chosen, chosen is a


@case()
def test_a_branch_decides_which_slice_is_written(x):
    grid = x.reshape(2, 1) * x
    row = grid[0] if x[0] > 0 else grid[1]
    row[1] = 99
    return grid


def test_a_chosen_slice_writes_to_its_source_after_the_call():
    choose = ms_function(lambda grid: grid[0] if grid[0, 0] > 0 else grid[1] * 1, strict=True)
    for corner, want in ((1, 9), (-1, 2)):
        grid = f32([[corner, 2], [3, 4]])
        choose(grid)[1] = 9
        assert grid.tolist() == [[corner, want], [3, 4]]


@case()
def test_a_result_is_not_mistaken_for_its_alias_in_a_result_that_was_not_chosen(x):
    kept = x * 2
    either = kept if x[1] > 0 else x
    if x[0] > 0:
        return either
    kept[0] = 7
    return kept, 1


@case()
def test_aliases_survive_a_loop(x):
    previous = current = x
    while current.sum() < 9:
        previous, current = current, current + 2
    current[0] = 1
    return previous, current


@case()
def test_aliases_survive_nested_loops(x):
    kept, rounds = x, x[0] * 0
    while rounds < 2:
        inner = rounds
        while inner > 0:
            kept, inner = x, inner - 1
        if rounds < 1:
            x = x + 1
        rounds = rounds + 1
    return x, kept


@case()
def test_slices_of_tensors_with_different_shapes_are_joined(x):
    return x[:1] if x[0] > 0 else x.tile((2,))[:1]


@case()
def test_a_branch_decides_which_list_is_changed(x):
    first, second = [x], [x * 2]
    chosen = first if x[0] > 0 else second
    chosen[0] = x + 7
    return first, second, chosen


@case()
def test_iterating_over_a_list_that_a_branch_chose(x):
    short, long, other = [x], [x, x * 2], [x * 3, x]
    for item in short if x[0] > 0 else long:
        x = x + item
    chosen, seen = other if x[0] > 0 else long, []
    for _, item in enumerate(chosen):
        chosen[1] = x * 5
        seen.append(item)
    return x, seen


@case(raises=True)
def test_a_variable_that_one_path_leaves_unbound(x):
    while x[0] < 1:
        x = x + 1
        last = x * 3
    return last


@case(raises=True)
def test_print_assert_and_raise_keep_their_order(x):
    print("start", x)
    assert x[0] < 30
    if x[0] < 0:
        print(f"negative: {x[0]:.2f} of {x}")
        raise ValueError(f"bad {x[0]}")
    for i in range(2):
        if x[i] > 0:
            print("positive at %d" % i, x[i] * 2, sep="|")  # noqa: UP031
    x[0] = 8
    return x


@case((f32([1, 2]), i32(1)), (f32([1, 2]), i32(2)), raises=True)
def test_writes_before_a_bad_index_stand_and_later_ones_are_skipped(x, index):
    x[0] = 5
    picked = x[index]
    x[1] = 6
    return picked


@case(i32(0), i32(2), i32(-1), i32(3), raises=True)
def test_a_tensor_indexes_a_list(index):
    layers = [nn.ReLU(), nn.Tanh(), lambda v: v * 3]
    return layers[index](f32([-1, 2])), (10, 20, 30)[index]


@case(i32(3), i32(9), i32(0), raises=True)
def test_python_arithmetic_on_run_time_numbers(n):
    k = int(n)
    return k // -2, k % 4, 7 / k, k**2, -k, abs(k - 5), k << 2, math.sqrt(k), round(k / 2), k > 3, float(k)


def power(x, n):
    if n == 0:
        return x * 0 + 1
    return x if x.sum() > 1000 else x * power(x, n - 1)


@case()
def test_recursion_that_ends_statically(x):
    return power(x, 4)


def test_deep_static_recursion_compiles():
    def chain(x, n):
        return x if n == 0 else chain(x + 1, n - 1)

    assert ms_function(chain, strict=True)(f32(0), 300) == 300


def test_an_integer_that_outgrows_64_bits_is_still_exact():
    def doubled(n):
        total = 1
        for _ in range(n):
            total *= 2
        return total

    compiled = agrees(doubled, i32(10), i32(100), strict=False)
    assert "64 bits" in gc.explain(compiled, i32(70)).fallbacks[0].reason


@pytest.mark.parametrize("style", ["for", "while"])
def test_a_long_loop_is_not_unrolled(style):
    def by_for(x, count):
        total = 0
        for i in range(count):
            total = total + x * i
        return total

    def by_while(x, count):
        total, i = 0, 0
        while i < count:
            total, i = total + x * i, i + 1
        return total

    function, x = {"for": by_for, "while": by_while}[style], Tensor(np.array([1.0, -2.0]))
    short, long = (gc.explain(ms_function(function, strict=True), x, count) for count in (100, 10_000))
    assert len(long.ir.splitlines()) == len(short.ir.splitlines())
    np.testing.assert_array_equal(long.result.asnumpy(), x.asnumpy() * sum(range(10_000)))


@case()
def test_a_long_loop_that_needs_static_values_is_unrolled(x):
    scales, parts, width = [k / 40 for k in range(40)], [], 0
    for i in range(40):
        parts.append(x * scales[i])
    for _ in range(40):
        x, width = x + 1, width + 1
    return sum(parts), x.tile((width,))


@case(f32(np.arange(80)))
def test_a_window_that_slides_with_the_loop(x):
    total, i = x[:2] * 0, 0
    while total.sum() < 500:
        total = total + x[2 * i : 2 * (i + 1)]
        i += 1
    return total


def test_gradients_flow_through_loops_to_any_order():
    def first_power_above_20(x):
        y = x
        while y < 20:
            y = y * x
        return y

    first = gc.grad(ms_function(first_power_above_20, strict=True))
    second = gc.grad(first)
    assert (first(f32(3)), second(f32(3)), gc.grad(second)(f32(3))) == (27, 18, 6)  # x^3
    assert (first(f32(5)), second(f32(5))) == (10, 2)  # x^2


def test_gradient_of_a_weight_that_was_just_set_to_a_constant():
    weight = gc.Parameter(f32(0))

    @ms_function(strict=True)
    def step(x):
        weight.set_data(3.0)
        return gc.grad(lambda x: x * weight * weight if x > 0 else x, None, weight)(x)

    assert step(f32(2)) == 12


def test_gradient_of_a_long_loop_over_rows():
    @ms_function(strict=True)
    def weighted(rows):
        total = 0
        for i in range(len(rows)):
            total = total + (rows[i] * rows[i]).sum() * i
        return total

    rows = np.linspace(-1, 1, 150, dtype=np.float32).reshape(50, 3)
    want = 2 * rows * np.arange(50)[:, None]
    np.testing.assert_allclose(gc.grad(weighted)(Tensor(rows)).asnumpy(), want, rtol=1e-5)
