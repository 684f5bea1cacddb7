"""A recomputed Cell gives the results of one that is not, in less memory."""

import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, nn, ops
from graphcell.transforms.gradients import call_recomputed


class Block(nn.Cell):
    def __init__(self, again, width, noisy):
        super().__init__()
        self.again = again
        self.up, self.down = nn.Dense(width, 4 * width), nn.Dense(4 * width, width)
        self.middle = nn.SequentialCell(*[nn.BatchNorm1d(4 * width), nn.Dropout(0.5)] * noisy, nn.Tanh())

    def work(self, x, gain):
        return x + self.down(self.middle(self.up(x))) * gain

    def construct(self, x):
        return call_recomputed(self.work, (x,), {"gain": 0.5}) if self.again else self.work(x, 0.5)


def network(again, depth, width=4, noisy=False):
    gc.set_seed(1)
    net = nn.SequentialCell([Block(again, width, noisy) for _ in range(depth)]).set_train()
    net.init_parameters_data()
    return net


def data(*shape):
    return Tensor(np.random.default_rng(0).normal(size=shape).astype(np.float32))


def plain(net, x):
    return (net(x) ** 2).sum()


def looped(net, x):
    for _ in range(40):
        x = ops.tanh(net(x))
    return (x**2).sum()


def penalised(net, x):
    return (gc.grad(lambda x: plain(net, x))(x) ** 2).sum()


@pytest.mark.parametrize("loss", [plain, looped, penalised])
def test_gradients_masks_and_statistics_are_those_of_one_forward_pass(loss):
    def results(again):
        net = network(again, 1, noisy=True)
        step = gc.jit(gc.grad(lambda x: loss(net, x), 0, net.trainable_params()), strict=True)
        of_input, of_weights = step(data(6, 4))
        return [tensor.asnumpy() for tensor in (of_input, *of_weights, *net.get_parameters())]

    for ours, expected in zip(results(True), results(False), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-5)


def test_a_gradient_inside_a_recomputed_call_is_right():
    def slope(x):
        return call_recomputed(gc.grad(lambda x: x * x * x), (x,), {})

    assert gc.jit(gc.value_and_grad(slope), strict=True)(Tensor(2.0)) == (12, 12)


def test_the_arena_and_the_parallel_plan_shrink():
    def sizes(again):
        net, x = network(again, 8), data(2048, 4)
        step = gc.grad(lambda x: plain(net, x), None, net.trainable_params())
        plan = gc.parallel.plan(step, x, devices=2, mode="data_parallel")
        plan.verify()
        return np.array([gc.explain(step, x).arena_bytes, plan.peak_memory])

    assert all(sizes(True) < 0.6 * sizes(False))


def test_one_operator_can_be_recomputed():
    def gradient(mish):
        return gc.explain(gc.grad(lambda x: mish(x) @ x), Tensor(np.linspace(-1, 1, 16).reshape(4, 4)))

    kept, again = gradient(ops.Mish()), gradient(ops.Mish().recompute())
    np.testing.assert_allclose(again.result.asnumpy(), kept.result.asnumpy())
    assert (kept.ir.count("tanh("), again.ir.count("tanh(")) == (1, 2)
