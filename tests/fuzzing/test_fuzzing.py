"""Random graphs and networks against eager evaluation, with a guard round every buffer.

GRAPHCELL_FUZZ_SEEDS=0:2000 asks for a long run.
"""

import dataclasses

import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, nn
from graphcell.backend.cuda.device import device
from graphcell.backend.cuda.executable import compile_for_gpu
from graphcell.ir.dead_code import remove_dead_code
from tests.backend import oracle
from tests.backend.random_graphs import seeds
from tests.fuzzing.guards import guard_intermediates, guard_scratch, with_results_as_arguments
from tests.fuzzing.mixed_graphs import LargeProgram, MixedProgram
from tests.fuzzing.random_networks import SIZES, random_network
from tests.fuzzing.random_operators import Chain


@pytest.fixture(params=["cpu", "gpu"])
def place(request, monkeypatch, seed):
    def for_gpu(graph, updates):
        executable = compile_for_gpu(graph, updates, device(0))
        return dataclasses.replace(executable, run=lambda *arrays: [x.data for x in executable.run(*arrays)])

    guard_intermediates(monkeypatch)
    if request.param == "cpu" and seed % 2:  # the other seeds run on all threads
        guard_scratch(monkeypatch)
    if request.param == "gpu":
        monkeypatch.setenv("GRAPHCELL_CUDA_EMULATOR", "1")
        monkeypatch.setattr(oracle, "compile_graph", for_gpu)
    before = {name: gc.get_context(name) for name in ("mode", "strict")}
    yield request.param
    gc.set_context(**before)


@pytest.mark.parametrize("seed", seeds(16))
def test_a_random_graph_stays_inside_its_buffers(seed, place):
    program = (LargeProgram if place == "cpu" and seed % 3 == 2 else MixedProgram)(1_000_000 + seed)
    graph = remove_dead_code(oracle.graph_of(program, *program.arrays))
    oracle.agree_on_graph(*with_results_as_arguments(graph, program.arrays, program.updates), exact=True)


class Loss(nn.Cell):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def construct(self, x):
        return gc.ops.sin(self.net(x)).sum()


def outcome(seed, place, mode):
    """Everything that two calls give or change. Between them the weights change."""
    gc.set_context(mode=mode, strict=True)
    net, array, use = random_network(seed, SIZES if place == "cpu" else SIZES[:7])
    on = place if mode == gc.GRAPH_MODE else "cpu"
    net, x, found = net.to(on), Tensor(array).to(on), []
    weights, call = net.trainable_params(), net
    if use == "differentiate":
        call = gc.value_and_grad(Loss(net), 0, weights)
    elif use == "train":
        call = nn.TrainOneStepCell(Loss(net), nn.Momentum(weights, 0.1 / array.size, 0.9))
    for _ in range(2):
        result = call(x)
        found += [result[1][0], *result[1][1]] if use == "differentiate" else [result]

        for weight in weights:
            weight.set_data(weight * 0.75)
    state = call if use == "train" else net  # the momenta are the gradients
    return [tensor.asnumpy() for tensor in (*found, *state.get_parameters())]


@pytest.mark.parametrize("seed", seeds(5))
def test_a_random_network_gives_the_eager_values_and_gradients(seed, place):
    expected, actual = (outcome(seed, place, mode) for mode in (gc.PYNATIVE_MODE, gc.GRAPH_MODE))
    noise = 1e-5 * max(np.abs(array).max() for array in expected)  # some gradients are sums that cancel
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=noise + 3e-4 * np.abs(wanted).max(), equal_nan=False)


@pytest.mark.parametrize("seed", seeds(6))
def test_a_random_chain_of_operators_gives_the_eager_values_and_gradients(seed, place):
    def flat(mode, on):
        gc.set_context(mode=mode, strict=True)
        differentiated = gc.value_and_grad(chain, tuple(range(len(chain.inputs))), has_aux=True)
        call = gc.jit(differentiated) if mode == gc.GRAPH_MODE else differentiated
        values, gradients = call(*[x.to(on) for x in chain.inputs])
        return [x.asnumpy() for x in (*values, *(gradients if len(chain.inputs) > 1 else [gradients]))]

    chain = Chain(seed)
    for got, wanted in zip(flat(gc.GRAPH_MODE, place), flat(gc.PYNATIVE_MODE, "cpu"), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-9 * (1 + np.abs(wanted).max()), equal_nan=False)
