"""Past a limit the answer is still Python's, or a clear refusal."""

import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, ops
from graphcell.frontend import trace


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def much_python(x):
    return x * fibonacci(18)


def many_operations(x):
    for step in [0.5] * 400:
        x = x + step
    return x


@pytest.mark.parametrize(
    ("function", "limit", "reason"),
    [(much_python, "MOST_IDLE_STEPS", "steps of Python"), (many_operations, "MOST_NODES", "300 operations")],
)
def test_code_that_is_too_large_to_compile_says_so_and_runs_eagerly(monkeypatch, function, limit, reason):
    monkeypatch.setattr(trace, limit, 300)
    with pytest.warns(UserWarning, match=reason) as warned:
        report = gc.explain(function, Tensor(1.0))
    assert (report.result.item(), report.segments) == (function(1.0), 0)
    assert [warning.filename for warning in warned] == [__file__]
    with pytest.raises(gc.FallbackError, match=reason), pytest.warns(UserWarning):
        gc.jit(function, strict=True)(Tensor(1.0))


def test_an_endless_iterator_is_refused_under_strict(monkeypatch):
    monkeypatch.setattr(trace, "MOST_IDLE_STEPS", 300)
    with pytest.raises(gc.FallbackError), pytest.warns(UserWarning):
        gc.jit(lambda x: x * len([n for n in range(10**15)]), strict=True)(Tensor(1.0))


def test_endless_recursion_is_a_recursion_error():
    def endless(x):
        return endless(x + 1)

    with pytest.raises(RecursionError):
        gc.jit(endless)(Tensor(1.0))


def test_an_allocation_that_cannot_succeed_is_a_memory_error():
    with pytest.raises(MemoryError):
        gc.jit(lambda x: ops.zeros((2**24, 2**24), gc.float32) + x)(Tensor(1.0))


def test_values_that_are_nested_deeply_or_in_themselves_pass_through():
    deep, cycle = [], []
    cycle.append(cycle)
    for _ in range(5000):
        deep = [deep]
    result, same = gc.jit(lambda x, a, b: (x + len(a) + len(b[0][0]), a))(Tensor(1.0), deep, cycle)
    assert result.item() == 3 and same is deep


def test_a_chain_that_is_longer_than_pythons_stack_compiles_with_its_gradient():
    def chain(x):
        for step in [2.0, 0.5] * 800:
            x = x * step + x * 0
        return x

    value, gradient = gc.value_and_grad(gc.jit(chain, strict=True))(Tensor(np.full(4, 3, np.float32)))
    assert (value.asnumpy().tolist(), gradient.asnumpy().tolist()) == ([3] * 4, [1] * 4)
