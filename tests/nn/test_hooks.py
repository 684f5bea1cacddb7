import copy

import numpy as np

import graphcell as gc
from graphcell import Tensor, nn
from tests.nn.formulas import assert_close

ONE = Tensor([[1.0]])


def tripling():
    return nn.SequentialCell(nn.Dense(1, 1, weight_init=3))


def test_hooks_replace_inputs_and_outputs_in_order_until_they_are_removed(mode):
    net = tripling()
    assert_close(net(ONE), [[3]])
    before = net[0].register_forward_pre_hook(lambda cell, inputs: inputs[0] + 1)
    net[0].register_forward_hook(lambda cell, inputs, output: output * inputs[0])
    last = net[0].register_forward_hook(lambda cell, inputs, output: output - cell.weight)
    assert_close(net(ONE), [[9]])
    assert_close(gc.grad(net)(ONE), [[12]])
    twin = copy.deepcopy(net)
    before.remove()
    last.remove()
    assert_close(net(ONE), [[3]])
    assert_close(twin(ONE), [[9]])


def test_a_hook_keeps_the_features_of_each_step(mode):
    net, seen = tripling(), []
    net[0].register_forward_hook(lambda cell, inputs, output: seen.append(output))
    step = nn.TrainOneStepCell(net, nn.SGD([net[0].weight], 1.0))
    for _ in range(3):
        step(ONE)
    assert_close(np.ravel([features.asnumpy() for features in seen]), [3, 2, 1])
