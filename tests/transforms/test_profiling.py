import json
import threading

import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, Tensor


def ones(*shape):
    return Tensor(np.ones(shape, np.float32))


def product_then_count(a, b):
    y = a @ b
    while y.sum() < 60 * 50 * 73:
        y = y + 1
    return y


def test_kernels_are_counted_against_their_lines(tmp_path):
    report = gc.profile(
        product_then_count, ones(60, 70), ones(70, 50), repeat=2, trace=tmp_path / "trace.json"
    )
    np.testing.assert_array_equal(report.result.asnumpy(), np.full((60, 50), 73))
    by_source = {kernel.source: kernel for kernel in reversed(report.kernels)}
    product, step = by_source["y = a @ b"], by_source["y = y + 1"]
    assert (product.runs, product.flops, product.bytes) == (1, 2 * 60 * 70 * 50, 4 * (4200 + 3500 + 3000))
    assert (product.file, product.line) == (__file__, product_then_count.__code__.co_firstlineno + 1)
    assert step.runs == 3
    assert 0 < sum(report.by_line().values()) <= report.seconds
    assert "y = a @ b" in str(report) and "GFLOP/s" in str(report)

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    calls = [event for event in events if event["cat"] == "call"]
    spans = [event for event in events if event["name"] == product.name]
    assert len(calls) == len(spans) == 2
    assert all(call["ts"] < span["ts"] < call["ts"] + call["dur"] for call, span in zip(calls, spans))


def test_each_call_has_its_effects_and_other_threads_are_left_out():
    count, x = Parameter(ones(3)), ones(3)
    double = gc.jit(lambda x: x * 2)

    def step():
        other = threading.Thread(target=double, args=(x,))
        other.start()
        other.join()
        gc.ops.assign_add(count, x)

    report = gc.profile(step, repeat=3)
    assert count.asnumpy().tolist() == [5, 5, 5]
    assert report.kernels and not any("mul" in kernel.name for kernel in report.kernels)


def test_a_failing_call_leaves_profiling_usable():
    calls = iter([1, 0])
    with pytest.raises(ZeroDivisionError):
        gc.profile(lambda x: x * (1 / next(calls)), ones(3))
    assert gc.profile(lambda x: x * 2, ones(3)).kernels[0].runs == 1
    with pytest.raises(ValueError, match="repeat"):
        gc.profile(abs, ones(3), repeat=0)
