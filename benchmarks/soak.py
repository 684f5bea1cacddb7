"""What is too long or too large for the tests: `python -m benchmarks.soak [name ...]`.

Each check asserts its result and prints what it measured. `huge` needs 7 GB of memory.
"""

import gc as collector
import runpy
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import graphcell as gc
from graphcell import Tensor, nn, ops


def resident_mib():
    collector.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20


def training_step(width):
    net = nn.SequentialCell(nn.Dense(16, width), nn.ReLU(), nn.Dense(width, 1))
    return nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Adam(net.trainable_params()))


def steps():
    step, x = training_step(32), np.ones((8, 16), np.float32)
    for number in range(100_000):
        step(Tensor(x), Tensor(x[:, :1])).item()
        if number == 1000:
            before = resident_mib()
    print(f"from training step 1,000 to 100,000: {resident_mib() - before:+.2f} MiB")


def cells():
    """Each has its own shape, so each is really compiled. The bounded caches fill in the first half."""
    for number in range(2000):
        nn.Dense(4, number + 1, activation="relu")(Tensor(np.ones((2, 4), np.float32)))
        if number + 1 in (100, 1000, 2000):
            print(f"after {number + 1:,} Cells: {resident_mib():.1f} MiB")


def chain():
    operations = ("x = x * 1.001", "x = ops.abs(x)", "x = x - {}")
    for count in (5_000, 50_000):
        lines = [f"    {operations[i % 3].format(i / count / 100)}" for i in range(count)]
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "chain.py")).write_text(
                "\n".join(["def chain(x):", *lines, "    return x"])
            )
            function, x = runpy.run_path(file, {"ops": ops})["chain"], Tensor(np.linspace(0, 1, 4))
            start = time.perf_counter()
            result = gc.jit(function, strict=True)(x)
            seconds = time.perf_counter() - start
        np.testing.assert_allclose(result.asnumpy(), function(x).asnumpy(), rtol=1e-6)
        print(f"a chain of {count:,} operators compiles in {seconds:.1f} s")


def huge():
    data = np.zeros(2**31 + 5, np.int8)
    data[-2] = 7
    result, total, position = gc.jit(
        lambda x: (x + 1, x.astype(gc.int64).sum(), x[-3:].argmax()), strict=True
    )(Tensor.from_numpy(data))
    assert (result.asnumpy()[-3:].tolist(), total.item(), position.item()) == ([1, 8, 1], 7, 1)
    print("2^31 + 5 elements: right")


def long_sum():
    data = np.random.default_rng(0).random(10**8, np.float32)
    total = gc.jit(lambda x: x.sum(), strict=True)(Tensor.from_numpy(data)).item()
    print(f"float32 sum of 10^8 values: relative error {abs(total / data.sum(dtype=np.float64) - 1):.1e}")


def interrupt():
    @gc.jit(strict=True)
    def endless(x):
        while x > 0:
            x = x * 1.0
        return x

    endless(Tensor(-1.0))
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(1)
    start = time.perf_counter()
    try:
        endless(Tensor(1.0))
    except KeyboardInterrupt:
        print(f"an endless loop stops {time.perf_counter() - start - 1:.3f} s after the signal")
    else:
        raise AssertionError("the loop ended")


CHECKS = {check.__name__: check for check in (steps, cells, chain, huge, long_sum, interrupt)}

if __name__ == "__main__":
    for name in sys.argv[1:] or CHECKS:
        CHECKS[name]()
