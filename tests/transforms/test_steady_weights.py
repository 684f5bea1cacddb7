"""Packed weights are kept between calls, and never outlive a change to their Parameter."""

import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, nn, ops
from graphcell.transforms import steady_weights

X = np.random.default_rng(0).standard_normal((16, 256), np.float32)


@pytest.fixture
def derivations(monkeypatch):
    """Grows each time that weights are packed."""
    runs, init = [], steady_weights._Kept.__init__

    def counting(self, graph):
        init(self, graph)
        derive = self._derive
        self._derive = lambda *arrays: runs.append(1) or derive(*arrays)

    monkeypatch.setattr(steady_weights._Kept, "__init__", counting)
    return runs


def check(net, x=X):
    want = x @ net.weight.asnumpy().T + net.bias.asnumpy()
    np.testing.assert_allclose(net(Tensor(x)).asnumpy(), want, rtol=1e-3, atol=1e-3)


def train(net):
    nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.SGD(net.trainable_params(), 10.0))(X, X)


def assign_an_element(net):
    net.weight[3, 4] = 50


def replace(net):
    net.weight = gc.Parameter(np.ones((256, 256), np.float32))


CHANGES = {
    "a training step": train,
    "set_data": lambda net: net.weight.set_data(net.weight * 2),
    "item assignment": assign_an_element,
    "compiled item assignment": gc.jit(assign_an_element),
    "an operator": lambda net: ops.AssignAdd()(net.weight, ops.ones_like(net.weight)),
    "a new Parameter": replace,
    "loading": lambda net: gc.load_param_into_net(net, nn.Dense(256, 256).parameters_dict()),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_weights_are_packed_again_after_a_change_and_only_then(change, derivations):
    net = nn.Dense(256, 256)
    check(net)
    check(net)
    assert len(derivations) == 1
    change(net)
    check(net)
    check(net)
    assert len(derivations) == 2


def test_several_shapes_of_input_share_one_packed_copy(derivations):
    net = nn.Dense(256, 256)
    for rows in (16, 15, 16):
        check(net, X[:rows])
    assert len(derivations) == 1


def test_weights_whose_gradient_is_taken_are_not_kept(derivations):
    net = nn.Dense(256, 256)
    gc.grad(net, None, net.trainable_params())(Tensor(X))
    assert derivations == []
