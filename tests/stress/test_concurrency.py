"""Threads, forked children and calls from inside a call."""

import os
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, nn

THREADS = 8


class Scaled(nn.Cell):
    def __init__(self, width, gain):
        super().__init__()
        self.fc, self.gain = nn.Dense(width, width), gain

    def construct(self, x):
        y = self.fc(x) * self.gain
        if y.sum() < 0:
            y = -y
        return y

    def expected(self, x):
        # Not `@`: OpenBLAS deadlocks when one thread forks while another is in it.
        y = (np.einsum("ik,jk", x, self.fc.weight.asnumpy()) + self.fc.bias.asnumpy()) * self.gain
        return -y if y.sum() < 0 else y


class Sorted(Scaled):
    def construct(self, x):
        y = super().construct(x)
        return Tensor(np.sort(y.asnumpy())) + 1

    def expected(self, x):
        return np.sort(super().expected(x)) + 1


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def on_threads(work):
    barrier = threading.Barrier(THREADS)

    def run(number):
        barrier.wait()
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run, range(THREADS)))


def check(net, rows, seed):
    x = np.random.default_rng(seed).standard_normal((rows, net.fc.weight.shape[1]), np.float32)
    np.testing.assert_allclose(net(Tensor(x)).asnumpy(), net.expected(x), rtol=1e-3, atol=1e-3)


@pytest.mark.filterwarnings("ignore:.*keeps recompiling")
def test_eight_threads_compile_and_call_the_same_cells_and_their_own(frequent_switches):
    shared = [Scaled(96, 2.0), Sorted(96, 3.0)]

    def work(number):
        own = Scaled(8, float(number + 1))
        for call in range(12):
            for net in (*shared, own):
                check(net, (3, 128)[(number + call) % 2], seed=number * 100 + call)

    on_threads(work)


def test_eight_threads_that_call_one_function_share_no_memory():
    """Results this large come from a pool. Only a Python with no GIL has two threads in it at once."""
    function = gc.jit(lambda x: (x - x.max(1).reshape(-1, 1), x * 2))

    def work(number):
        array = np.random.default_rng(number).standard_normal((70, 70), np.float32)
        x, expected = Tensor(array), (array - array.max(1, keepdims=True), array * 2)
        return all(np.array_equal(a.asnumpy(), b) for _ in range(1000) for a, b in zip(function(x), expected))

    assert all(on_threads(work))


def test_eight_threads_train_their_own_networks_as_one_thread_would(frequent_switches):
    def train(number):
        net = nn.Dense(4, 1, weight_init=0.1 * number)
        step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Adam(net.trainable_params(), 0.1))
        x = Tensor(np.arange(8, dtype=np.float32).reshape(2, 4))
        return [step(x, x[:, :1]).item() for _ in range(10)]

    assert on_threads(train) == [train(number) for number in range(THREADS)]


def test_a_gradient_on_one_thread_does_not_reach_into_another(frequent_switches):
    def cubed(x):
        float(x.sum() > 0)  # a fallback, which moves the gradient to a tape
        return x * x * x

    function, gradient = gc.jit(cubed), gc.grad(cubed)

    def work(number):
        for call in range(30):
            x = float(number + call)
            assert (gradient if number % 2 else function)(Tensor(x)).item() == (
                3 * x * x if number % 2 else x**3
            )

    on_threads(work)


def exit_status_in_child(work):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        status = 1
        try:
            signal.alarm(120)  # a deadlock must fail the test, and not hang it
            work()
            status = 0
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_a_child_that_is_forked_while_other_threads_compile_can_call_and_compile():
    net, done = Scaled(96, 2.0), threading.Event()
    check(net, 128, seed=0)

    def keep_busy():
        width = 1
        while not done.is_set():
            check(net, 128, seed=width)
            check(Scaled(width := width + 1, 1.0), 2, seed=0)

    def in_child():
        check(net, 128, seed=1)
        check(Sorted(201, 2.0), 128, seed=2)

    busy = threading.Thread(target=keep_busy)
    busy.start()
    try:
        assert [exit_status_in_child(in_child) for _ in range(3)] == [0, 0, 0]
    finally:
        done.set()
        busy.join()


FORK_WHILE_COMPILING = """
import os, threading, time
from graphcell.backend.locking import compiler_lock
from concurrent.futures import ThreadPoolExecutor

def compiling():
    with compiler_lock, ThreadPoolExecutor(1) as pool:
        locked.set()
        time.sleep(0.5)  # by then the fork waits for the lock
        pool.submit(int).result()

locked = threading.Event()
threading.Thread(target=compiling).start()
locked.wait()
if os.fork() == 0:
    os._exit(0)
"""


def test_a_fork_that_waits_for_the_compiler_does_not_hold_up_its_threads():
    """In a fresh process, because the order in which a fork takes locks follows that of the imports."""
    subprocess.run([sys.executable, "-c", FORK_WHILE_COMPILING], check=True, timeout=30)


def test_a_compiled_function_is_called_from_inside_its_own_fallback():
    @gc.jit
    def factorial(x):
        return next(in_python(x - 1)) * x

    def in_python(x):
        yield factorial(x) if x > 0 else x + 1

    assert [factorial(Tensor(n)).item() for n in (1, 5, 3, 10)] == [1, 120, 6, 3628800]
