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
from graphcell.ir import dtypes
from graphcell.ir.dead_code import remove_dead_code
from graphcell.ir.primitives import elementwise as e
from graphcell.ir.primitives import reductions as r
from tests.backend import oracle
from tests.backend.random_graphs import RandomProgram, bounded, seeds
from tests.fuzzing.guards import guard_intermediates, guard_scratch, with_results_as_arguments
from tests.fuzzing.random_networks import SIZES, random_network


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


class MixedProgram(RandomProgram):
    """Does some of its steps in other dtypes, so that one kernel holds vectors of several widths."""

    def binary(self, x, values):
        if self.random.random() < 0.5:
            return super().binary(x, values)
        dtype = self.random.choice([dtype for dtype in dtypes.ALL if dtype.kind in ("int", "uint", "float")])
        a, b = (e.cast(e.abs_(y), dtype) for y in (x, self.shaped_like(x, values)))
        made = self.random.choice([e.add, e.mul, e.minimum, e.lt])(a, b)
        if x.ndim and self.random.random() < 0.3:
            made = r.reduce_max(made, axes=self.axes(x))
        return bounded(e.cast(made, x.dtype))


@pytest.mark.parametrize("seed", seeds(16))
def test_a_random_graph_stays_inside_its_buffers(seed, place):
    program = MixedProgram(1_000_000 + seed)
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
    net, array, trains = random_network(seed, SIZES if place == "cpu" else SIZES[:7])
    on = place if mode == gc.GRAPH_MODE else "cpu"
    net, x, found = net.to(on), Tensor(array).to(on), []
    call = gc.value_and_grad(Loss(net), 0, net.trainable_params()) if trains else net
    for _ in range(2):
        result = call(x)
        found += [result[1][0], *result[1][1]] if trains else [result]
        for weight in net.trainable_params():
            weight.set_data(weight * 0.75)
    return [tensor.asnumpy() for tensor in (*found, *net.get_parameters())]


@pytest.mark.parametrize("seed", seeds(5))
def test_a_random_network_gives_the_eager_values_and_gradients(seed, place):
    expected, actual = (outcome(seed, place, mode) for mode in (gc.PYNATIVE_MODE, gc.GRAPH_MODE))
    noise = 1e-5 * max(np.abs(array).max() for array in expected)  # some gradients are sums that cancel
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=noise + 3e-4 * np.abs(wanted).max(), equal_nan=False)
