"""Loops that are long enough to become loops of the graph, and the lists that they fill."""

import numpy as np
import pytest

import graphcell as gc
from graphcell import context, ops
from tests.frontend.oracle import agrees, f32, mode

ROWS = f32(np.linspace(-1, 1, 80).reshape(40, 2))


def recurrence(x):
    h, outputs, doubles = x[0] * 0, [], [x[0] + 1]
    for t in range(len(x)):
        h = ops.tanh(h * 0.5 + x[t])
        outputs.append(h)
        doubles.append(h * t)
    return ops.stack(outputs) * 2, ops.stack(doubles), h


def starts_as_a_number(x):
    total, sums = 0, []
    for row in x:
        total = total + row
        print("added", row)
        sums.append(total)
    return sums, total


@pytest.mark.parametrize("function", [recurrence, starts_as_a_number])
def test_a_loop_that_appends_tensors_is_not_unrolled(function):
    report = gc.explain(agrees(function, ROWS), ROWS)
    assert report.ir.count("while(") == 1
    assert report.ir.count("tanh(") + report.ir.count("print(") <= 3


def test_gradients_flow_through_the_appended_tensors():
    gradient = gc.grad(lambda x: sum((part * part).sum() for part in recurrence(x)))
    with mode(context.PYNATIVE_MODE):
        want = gradient(ROWS)
    np.testing.assert_allclose(gradient(ROWS).asnumpy(), want.asnumpy(), rtol=1e-4)


def test_the_first_iteration_stays_in_the_loop_when_it_changes_no_type():
    def repeated(x):
        for _ in range(50):
            x = ops.tanh(x)
        return x

    assert gc.explain(agrees(repeated, ROWS), ROWS).ir.count("tanh(") == 1


def writes_to_the_previous(x):
    h, outputs = x[0] * 1, []
    for row in x:
        h[0] = 9
        h = h + row
        outputs.append(h)
    return outputs


def keeps_an_earlier_one(x):
    h = previous = x[0] * 1
    outputs = []
    for row in x:
        previous, h = h, h + row
        outputs.append(h)
    previous[0] = 9
    return outputs, previous


def keeps_the_best(x):
    best, outputs = x[0] * 1, []
    for row in x:
        h = row * row * -1
        if h.sum() > best.sum():
            best = h
        outputs.append(h)
    best[0] = 9
    return outputs


def appends_one_object(x):
    h, outputs = x[0] * 1, []
    for row in x:
        h[:] = h + row
        outputs.append(h)
    return outputs


def appends_to_two_lists(x):
    first, second = [], []
    for row in x:
        h = row + 1
        first.append(h)
        second.append(h)
    first[7][0] = 9
    return second


def appends_views(x):
    rows = []
    for t in range(len(x)):
        rows.append(x[t])
    rows[7][0] = 9
    return x


def reads_through_an_alias(x):
    outputs = [x[0] * 1]
    alias = outputs
    for row in x:
        outputs.append(alias[-1] + row * len(alias))
    return outputs


def appends_sometimes(x):
    outputs = []
    for t in range(len(x)):
        if t % 3 == 0:
            outputs.append(x[t] * 2)
    return outputs


def counts_once(x):
    counter, seen = iter(range(100)), np.zeros(1)
    for t in range(len(x)):
        if t == 0:
            x = x + next(counter)
            seen[0] += 1
        x = x * 0.9
    return x, next(counter), seen


@pytest.mark.parametrize(
    "function",
    [
        writes_to_the_previous,
        keeps_an_earlier_one,
        keeps_the_best,
        appends_one_object,
        appends_to_two_lists,
        appends_views,
        reads_through_an_alias,
        appends_sometimes,
        counts_once,
    ],
)
def test_a_list_whose_items_can_be_told_from_copies_is_still_pythons(function):
    agrees(function, ROWS)


def test_a_loop_does_not_carry_the_identity_of_a_tensor_that_every_trip_replaces():
    def doubled(x):
        while x.sum() < 10:
            x = x * 2
        return x

    report = gc.explain(agrees(doubled, f32([1]), f32([20])), f32([1]))
    assert "int64" not in next(line for line in report.ir.splitlines() if "while(" in line)


def test_a_loop_that_would_never_end_is_not_taken_for_one_that_does_nothing():
    def stuck(x):
        while x > 0:
            x = x * 1.0
        return x

    assert "while(" in gc.explain(stuck, f32(-1)).ir
