"""Compiled code is never stale, and does not recompile for values that only count."""

import gc as garbage
import signal
import threading
import warnings
import weakref

import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, Tensor, ms_function, nn, ops
from graphcell.frontend.cache import MOST_SEGMENTS
from tests.frontend.oracle import f32

OFFSET = 1.0


class Scaler(nn.Cell):
    bias = 0

    def __init__(self):
        super().__init__()
        self.gains, self.table = [2.0], np.ones(2, np.float32)
        self.options, self.act = {"power": 1}, ops.ReduceSum(keep_dims=False)
        self.constant = f32([0, 0])

    def extra(self, x, by=0):
        return x + by

    def construct(self, x):
        x = x ** self.options["power"] * self.gains[-1] * len(self.gains) * Tensor(np.sqrt(self.table))
        return self.act(self.extra(x) + self.constant) + OFFSET + self.bias + self.training


@pytest.mark.parametrize(
    ("change", "want"),
    [
        (lambda net, patch: net.gains.__setitem__(0, 3.0), 10),
        (lambda net, patch: net.gains.append(3.0), 19),
        (lambda net, patch: net.table.__setitem__(1, 4), 11),
        (lambda net, patch: net.options.update(power=2), 11),
        (lambda net, patch: net.constant.asnumpy().fill(1), 9),
        (lambda net, patch: setattr(net, "constant", f32(5)), 17),
        (lambda net, patch: setattr(net, "bias", 2), 9),
        (lambda net, patch: setattr(net, "extra", lambda x: -x), -5),
        (lambda net, patch: setattr(net, "act", ops.ReduceMax()), 5),
        (lambda net, patch: setattr(net.act, "keep_dims", True), [7]),
        (lambda net, patch: net.set_train(), 8),
        (lambda net, patch: patch.setattr(Scaler, "bias", 3), 10),
        (lambda net, patch: patch.setattr(Scaler, "extra", lambda self, x: x * 0), 1),
        (lambda net, patch: patch.setattr(Scaler.extra, "__defaults__", (4,)), 15),
        (lambda net, patch: patch.setitem(globals(), "OFFSET", 0.5), 6.5),
        (lambda net, patch: patch.setitem(globals(), "len", lambda items: 0), 1),
    ],
)
def test_a_change_shows_in_the_next_call(change, want, monkeypatch):
    net, x = Scaler(), f32([1, 2])
    compiled = ms_function(net, strict=True)
    assert compiled(x) == 7
    change(net, monkeypatch)
    assert compiled(x).asnumpy().tolist() == want


def test_counters_and_logs_do_not_recompile():
    class Counting(nn.Cell):
        total = 0

        def __init__(self):
            super().__init__()
            self.calls, self.losses, self.by_step = 0, [], {}

        def construct(self, x, label):
            self.calls += 1
            Counting.total += 2
            loss = x * self.calls * 0.5**self.calls
            if self.calls % 10 == 0:
                loss = -loss
            self.losses.append(loss)
            self.by_step[self.calls] = f"{label}:{len(self.losses)}"
            return loss

    net = Counting()
    for step in range(1, 31):
        report = gc.explain(net, f32(4), f"run{step}")
        assert report.result == np.float32(4 * step * 0.5**step) * (-1 if step % 10 == 0 else 1)
    assert (net.calls, Counting.total, len(net.losses), net.by_step[30]) == (30, 60, 30, "run30:30")
    assert report.compilations == 3 and not report.fallbacks


def test_a_store_under_a_tensor_condition():
    class Tally:
        __slots__ = ("best", "hits")

    tally = Tally()
    tally.hits, tally.best = 0, None

    @ms_function(strict=True)
    def observe(x):
        if x > 0:
            tally.hits += 1
            tally.best = x

    values = [f32(value) for value in (1, -1, 2, -2)]
    for value in values:
        observe(value)
    assert tally.hits == 2 and tally.best is values[2]


def test_a_changing_count_becomes_a_loop_bound():
    @ms_function(strict=True)
    def repeated(x, count):
        for _ in range(count):
            x = x * 2
        return x

    assert [repeated(f32(1), count).item() for count in range(2, 20)] == [2.0**n for n in range(2, 20)]
    assert gc.explain(repeated, f32(1), 5).compilations == 2


def test_endless_recompiling_warns_once_and_the_cache_is_bounded():
    @ms_function
    def shape_only(image):
        return image.shape

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in range(MOST_SEGMENTS + 10):
            assert shape_only(f32([0] * size)) == (size,)
    (warning,) = caught
    assert "shape_only" in str(warning.message) and "image has the dtype and shape" in str(warning.message)
    before = gc.explain(shape_only, f32([0] * (MOST_SEGMENTS + 9))).compilations
    assert gc.explain(shape_only, f32([])).compilations == before + 1


def test_tensors_over_one_numpy_array_see_each_others_writes():
    @ms_function
    def write_then_read(a, b):
        a[0] = 5
        return b * 1

    assert write_then_read(f32([0]), f32([0])) == 0
    array = np.zeros(1, np.float32)
    assert write_then_read(Tensor.from_numpy(array), Tensor.from_numpy(array)) == 5
    assert array[0] == 5


def test_a_result_does_not_change_when_its_parameter_does():
    weight = Parameter(f32([1]))

    @ms_function(strict=True)
    def step():
        before = weight.reshape(1)
        ops.AssignAdd()(weight, 1.0)
        return before, weight

    (first, same), (second, _) = step(), step()
    assert (first, second, weight) == (1, 2, 3) and same is weight


def test_compiled_code_keeps_neither_cells_nor_arguments_alive():
    net, x = nn.Dense(2, 2), f32([[1, 2]])
    compiled = ms_function(lambda net, x: net(x))
    compiled(net, x), net(x)
    alive = [weakref.ref(each) for each in (net, net.weight, x)]
    del net, x
    garbage.collect()
    assert [each() for each in alive] == [None] * 3


def test_threads_compile_and_call_at_once():
    compiled, results = ms_function(lambda x, k: (x * k).sum()), {}

    def work(k):
        results[k] = [compiled(f32([1] * (k % 3 + 1)), k).item() for _ in range(20)]

    threads = [threading.Thread(target=work, args=(k,)) for k in range(6)]
    with warnings.catch_warnings(action="ignore"):
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert results == {k: [k * (k % 3 + 1)] * 20 for k in range(6)}


def test_an_interrupt_during_the_native_call_loses_no_store():
    weight, matrix, log = Parameter(f32(0)), ops.ones((512, 512)), []

    def interrupt(*_):
        raise KeyboardInterrupt

    @ms_function(strict=True)
    def step():
        ops.assign_add(weight, (matrix @ matrix).mean() / 512)
        log.append(None)

    step()
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            while True:
                step()
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert weight == len(log)
