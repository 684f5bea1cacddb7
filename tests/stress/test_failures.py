"""A call that is interrupted or fails leaves the process usable, and no update half applied."""

import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, nn, ops

ENDLESS = """
    import numpy as np, graphcell as gc

    @gc.jit(strict=True)
    def count(x, weight):
        while x.sum() > 0:
            x = x * 1.0
            weight[0] += 1
        return x

    weight = gc.Parameter(np.zeros(2, np.float32))
    count(gc.Tensor(-1.0), weight)
    try:
        print("looping", flush=True)
        count(gc.Tensor(1.0), weight)
    except KeyboardInterrupt:
        print(count(gc.Tensor(-2.0), weight).item(), weight.asnumpy().tolist())
"""


def test_ctrl_c_stops_an_endless_while_and_the_process_goes_on(tmp_path):
    (script := tmp_path / "endless.py").write_text(textwrap.dedent(ENDLESS))
    with subprocess.Popen(
        [sys.executable, script],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        try:
            assert process.stdout.readline() == "looping\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.3)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "-2.0 [0.0, 0.0]\n"
        finally:
            process.kill()


class Fragile(nn.Cell):
    def __init__(self, trouble):
        super().__init__()
        self.first, self.second, self.trouble = nn.Dense(3, 3), nn.Dense(3, 1), trouble

    def construct(self, x, row):
        return self.trouble(self.second(self.first(x)), row).sum()


def bad_index(y, row):
    return y[row]


def error_in_fallback(y, row):
    return y * [1.0, 2.0][int(row.asnumpy())]


def no_memory(y, row):
    if int(row.asnumpy()) > 1:
        return ops.cumsum(ops.broadcast_to(y, (2, 2**46)), 1)
    return y


@pytest.mark.parametrize("mode", [gc.GRAPH_MODE, gc.PYNATIVE_MODE])
@pytest.mark.parametrize(
    ("trouble", "error"), [(bad_index, IndexError), (error_in_fallback, IndexError), (no_memory, MemoryError)]
)
def test_a_step_that_fails_leaves_the_weights_and_the_optimizer_as_they_were(trouble, error, mode):
    def state():
        return [parameter.asnumpy().tolist() for parameter in step.get_parameters()]

    net = Fragile(trouble)
    step, x = nn.TrainOneStepCell(net, nn.Adam(net.trainable_params())), Tensor(np.ones((2, 3), np.float32))
    gc.set_context(mode=mode)
    try:
        step(x, Tensor(0))
        before = state()
        with pytest.raises(error):
            step(x, Tensor(7))
        assert state() == before
        step(x, Tensor(1))
        assert state() != before
    finally:
        gc.set_context(mode=gc.GRAPH_MODE)


@pytest.mark.parametrize("mode", [gc.GRAPH_MODE, gc.PYNATIVE_MODE])
def test_an_optimizer_that_fails_at_its_last_parameter_has_updated_none(mode):
    net = nn.SequentialCell(nn.Dense(2, 3), nn.Dense(3, 4))
    optimizer = nn.Adam(net.trainable_params())
    gradients = [ops.ones_like(parameter) for parameter in optimizer.parameters]
    before = [parameter.asnumpy().tolist() for parameter in optimizer.get_parameters()]
    gc.set_context(mode=mode)
    try:
        with pytest.raises((TypeError, ValueError)):
            optimizer((*gradients[:-1], Tensor(np.ones(5, np.float32))))
    finally:
        gc.set_context(mode=gc.GRAPH_MODE)
    assert [parameter.asnumpy().tolist() for parameter in optimizer.get_parameters()] == before
