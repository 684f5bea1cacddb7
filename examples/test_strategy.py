"""A strategy check to copy into your own pytest suite. It needs no devices.

Run it with `pytest examples/test_strategy.py`, or as a script to see the plans.
"""

import numpy as np
import pytest

import graphcell as gc
from graphcell import context, nn, ops
from graphcell.common.api import _cell_graph_executor
from graphcell.parallel import plan

DEVICES = 8


class FeedForward(nn.Cell):
    """The first layer is split by columns and the second by rows, so one all-reduce joins them."""

    def __init__(self, width):
        super().__init__()
        self.up, self.gelu, self.down = nn.Dense(width, 4 * width), ops.GeLU(), nn.Dense(4 * width, width)
        self.up.matmul.shard(((1, 1), (DEVICES, 1)))
        self.up.bias_add.shard(((1, DEVICES), (DEVICES,)))
        self.gelu.shard(((1, DEVICES),))
        self.down.matmul.shard(((1, DEVICES), (1, DEVICES)))
        self.down.bias_add.shard(((1, 1), (1,)))

    def construct(self, x):
        hidden = self.gelu(self.up(x))
        return self.down(hidden)


def training_step(net):
    return nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Adam(net.trainable_params()))


def placeholder(*shape):
    """Neither this nor the Parameters take memory, so the model may be of any size."""
    return gc.Tensor(shape=shape, dtype=gc.float32)


@pytest.fixture
def semi_auto():
    context.set_auto_parallel_context(device_num=DEVICES, global_rank=0, parallel_mode="semi_auto_parallel")
    yield
    context.reset_auto_parallel_context()


def test_the_strategies_are_valid(semi_auto):
    step = training_step(FeedForward(16384)).set_auto_parallel()
    _cell_graph_executor.compile(step, placeholder(1024, 16384), placeholder(1024, 16384))


def test_a_width_that_does_not_divide_is_refused(semi_auto):
    with pytest.raises(RuntimeError, match="MatMul cannot split unevenly"):
        _cell_graph_executor.compile(FeedForward(1001).set_auto_parallel(), placeholder(1024, 1001))


def test_the_forward_pass_needs_one_all_reduce_and_fits():
    found = plan(FeedForward(16384), placeholder(1024, 16384), devices=DEVICES, mode="semi_auto_parallel")
    assert [collective.kind for collective in found.collectives] == ["all_reduce"]
    assert found.peak_memory < 2 * 2**30


def test_a_small_copy_trains_to_the_same_numbers():
    x, y = (gc.Tensor(array) for array in np.random.default_rng(0).normal(size=(2, 16, 8)).astype(np.float32))
    found = plan(training_step(FeedForward(8)), x, y, devices=DEVICES, mode="semi_auto_parallel")
    assert found.verify(x, y) < 1e-6


if __name__ == "__main__":
    batch = placeholder(1024, 16384)
    for mode in ("semi_auto_parallel", "data_parallel"):
        print(plan(training_step(FeedForward(16384)), batch, batch, devices=DEVICES, mode=mode), end="\n\n")
