"""The proof, and running a net under a parallel context."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import graphcell as gc
from graphcell import context, nn, ops
from graphcell.ir.graph import rebind, rewrite
from graphcell.ir.primitives.collectives import all_reduce
from graphcell.parallel import plan
from graphcell.transforms.executor import plan_in_context
from graphcell.transforms.planning import traced
from tests.parallel.networks import MLP, floats, integers, spec, training_step

X, LABELS = floats(8, 16), integers(8, below=8)
SPLIT_PRODUCT = ops.MatMul().shard(((2, 2), (2, 1)))


def sgd(weights):
    return nn.SGD(weights, 0.01)


def mlp():
    gc.set_seed(0)
    net = MLP()
    net.init_parameters_data()
    return net


@pytest.mark.parametrize("dropped", range(6))
def test_verify_fails_when_any_one_collective_is_dropped(dropped, monkeypatch):
    found = plan(
        training_step(mlp().shard_megatron(2, 2), sgd), X, LABELS, devices=4, mode="semi_auto_parallel"
    )
    assert found.verify() < 1e-9

    def without_one(program):
        victim = [node for node in program.graph.nodes if node.primitive is all_reduce][dropped]
        graph = rewrite(
            program.graph, lambda node, operands: operands if node is victim else rebind(node, operands)
        )
        return replace(program, graph=graph)

    broken = list(map(without_one, found._all_ranks()))
    monkeypatch.setattr(found, "_all_ranks", lambda: broken)
    with pytest.raises(RuntimeError, match="The plan changes the numbers"):
        found.verify()


def test_planning_and_verifying_leave_the_net_and_the_context_alone():
    net = mlp()
    step, before = training_step(net), net.first.weight.asnumpy()
    version = context._settings.version
    found = plan(step, spec(8, 16), spec(8, dtype=gc.int32), devices=4, cluster="cpu")
    assert found.verify(X.asnumpy(), LABELS) < 1e-9
    np.testing.assert_array_equal(net.first.weight.asnumpy(), before)
    assert net.first.matmul.in_strategy is None and context._settings.version == version


def test_verify_runs_on_the_inputs_that_it_is_given():
    placeholder = spec(8, dtype=gc.int32)
    found = plan(lambda a, b: ops.gather(X, a - b, 0), placeholder, placeholder, mode="data_parallel")
    assert found.verify(LABELS, LABELS) == 0
    with pytest.raises(IndexError, match="test_simulation.py"):
        found.verify(LABELS + 9, LABELS)
    with pytest.raises(ValueError, match="was made for inputs of"):
        found.verify(LABELS)
    with pytest.raises(ValueError, match="was made for inputs of"):
        plan(lambda x, power: x**power, X, 2).verify(X, 3)
    with pytest.raises(ValueError, match="shapes alone"):
        found.verify()


def nested_loops(x, weight):
    outer = gc.Tensor(0)
    while outer < 3:
        inner = gc.Tensor(0)
        while inner < outer:
            x, inner = ops.tanh(SPLIT_PRODUCT(x, weight)), inner + 1
        if x.sum() > 100:
            break
        outer = outer + 1
    return (x * x).sum()


def test_second_derivatives_through_nested_loops_are_partitioned():
    step = gc.grad(lambda x, weight: (gc.grad(nested_loops, 1)(x, weight) ** 2).sum(), (0, 1))
    found = plan(step, floats(8, 8), floats(8, 8, seed=1) / 3, devices=4, mode="semi_auto_parallel")
    assert found.collectives and found.verify() < 1e-9


@pytest.mark.parametrize("function", [lambda: None, lambda: gc.Tensor(2.0) * 3])
def test_a_step_with_nothing_to_split_is_planned(function):
    found = plan(function, cluster="cpu")
    assert (found.collectives, found.verify()) == ([], 0)


def test_a_plan_refuses_code_that_only_python_can_run():
    with pytest.raises(gc.FallbackError):
        plan(lambda x: gc.Tensor(x.asnumpy()), X)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"devices": 0}, ValueError),
        ({"devices": 2.0}, TypeError),
        ({"mode": "fast"}, ValueError),
        ({"memory_limit": float("nan")}, ValueError),
        ({"cluster": "mine"}, ValueError),
        ({"dataset_strategy": [(8, 1)]}, TypeError),
        ({"devices": 3, "mode": "data_parallel"}, RuntimeError),
    ],
)
def test_plan_refuses_bad_options(options, error):
    with pytest.raises(error):
        plan(MLP(), X, **options)


def trained(net, inputs, **settings):
    """The losses of two steps, the change of a weight, and the warnings."""
    context.set_auto_parallel_context(**settings)
    step, before = training_step(net, sgd).set_auto_parallel(), net.first.weight.asnumpy()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        losses = [float(step(*inputs)) for _ in range(2)]
    context.reset_auto_parallel_context()
    return losses, net.first.weight.asnumpy() - before, [str(each.message) for each in caught]


@pytest.mark.parametrize(
    "settings",
    [
        {"parallel_mode": "semi_auto_parallel", "full_batch": True},
        {"parallel_mode": "semi_auto_parallel"},  # four copies of the batch have the same mean loss
        {"parallel_mode": "auto_parallel", "full_batch": True, "enable_parallel_optimizer": True},
        {"parallel_mode": "data_parallel", "gradients_mean": True},
    ],
)
def test_a_call_runs_every_rank_in_the_simulator_and_warns_once(settings):
    expected_losses, expected_change, _ = trained(mlp(), (X, LABELS))
    losses, change, messages = trained(mlp().shard_megatron(2, 2), (X, LABELS), device_num=4, **settings)
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-5)
    np.testing.assert_allclose(change, expected_change, atol=1e-7)
    assert len(messages) == 1 and "simulator" in messages[0]


def test_data_parallel_sums_the_ranks_gradients_by_default():
    _, single, _ = trained(mlp(), (X, LABELS))
    _, summed, _ = trained(mlp(), (X, LABELS), device_num=4, parallel_mode="data_parallel")
    assert np.abs(summed).sum() == pytest.approx(4 * np.abs(single).sum(), rel=0.05)


@pytest.mark.filterwarnings("ignore:device_num")
def test_each_rank_feeds_its_share_and_strategies_are_checked_on_a_call():
    net = mlp()
    expected = net(X).asnumpy()
    context.set_auto_parallel_context(device_num=4, parallel_mode="semi_auto_parallel")
    np.testing.assert_allclose(net.set_auto_parallel()(X).asnumpy(), np.tile(expected, (4, 1)), atol=1e-6)
    assert net(X.asnumpy()).shape == net.compile_and_run(X).shape == (32, 8)
    net.first.matmul.shard(((8, 1), (1, 1)))
    with pytest.raises(RuntimeError, match="needs a multiple of 8 devices"):
        net(X)


@pytest.mark.filterwarnings("ignore:device_num")
def test_a_dataset_strategy_has_a_tuple_for_each_array_even_if_it_is_nested_or_unused():
    class Second(nn.Cell):
        def construct(self, batch):
            return batch["second"] + 0

    context.set_auto_parallel_context(
        device_num=4, parallel_mode="semi_auto_parallel", dataset_strategy=((4,), (1, 2))
    )
    found = Second().set_auto_parallel()({"first": LABELS, "second": X.asnumpy()})
    np.testing.assert_array_equal(found.asnumpy(), np.tile(X.asnumpy(), (1, 2)))


def test_settings_that_a_training_step_does_not_follow_are_warned_of():
    net = nn.Dense(16, 1)
    context.set_auto_parallel_context(device_num=2, parallel_mode="semi_auto_parallel")
    with pytest.warns(UserWarning, match="No plan runs this call"):
        gc.grad(net, None, net.trainable_params())(X)
    *_, messages = trained(
        mlp(), (X, LABELS), device_num=2, parallel_mode="data_parallel", enable_parallel_optimizer=True
    )
    assert len(messages) == 2 and "whole optimizer state" in messages[1]


def test_micro_batches_are_cut_evenly_and_their_results_summed():
    net = nn.MicroBatchInterleaved(mlp().shard_megatron(2, 2), 2)
    with warnings.catch_warnings(action="ignore"):
        context.set_auto_parallel_context(device_num=4, parallel_mode="semi_auto_parallel", full_batch=True)
        found = net.set_auto_parallel()(X).asnumpy()
    context.reset_auto_parallel_context()
    np.testing.assert_allclose(found, net.network(X).asnumpy().reshape(2, 4, 8).sum(0), atol=1e-6)
    with pytest.raises(ValueError, match=r"cannot cut the shape \(3, 16\) into 2"):
        net(X[:3])


@pytest.mark.filterwarnings("ignore:device_num")
def test_a_sharded_function_runs_and_differentiates_in_eager_code():
    context.set_context(mode=context.PYNATIVE_MODE)
    context.set_auto_parallel_context(device_num=4, parallel_mode="auto_parallel")
    square = ops.shard(lambda x: x * x, ((2, 2),), (None,))
    np.testing.assert_allclose(gc.grad(lambda x: square(x).sum())(X).asnumpy(), 2 * X.asnumpy())


class Noisy(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dropout = ops.Dropout(0.5, Seed0=7).shard(((2, 2),))

    def construct(self, x, index):
        print(x.shape, x.sum())
        return self.dropout(x)[1][index]


@pytest.mark.filterwarnings("ignore:device_num")
def test_the_simulator_draws_the_same_mask_prints_once_and_raises_as_python_does(capsys):
    expected = Noisy()(X, LABELS).asnumpy()
    context.set_auto_parallel_context(device_num=4, parallel_mode="semi_auto_parallel", full_batch=True)
    net = Noisy().set_auto_parallel()
    np.testing.assert_array_equal(net(X, LABELS).asnumpy(), expected)
    assert capsys.readouterr().out.count("(8, 16)") == 2
    with pytest.raises(IndexError):
        net(X, LABELS + 8)


@pytest.mark.parametrize(("sync", "dtype"), [(True, gc.float32), (False, gc.float16)])
def test_gradient_fp32_sync_chooses_the_dtype_of_the_reduction(sync, dtype):
    context.set_auto_parallel_context(
        device_num=4, parallel_mode="semi_auto_parallel", gradient_fp32_sync=sync
    )
    dense = nn.Dense(16, 4, has_bias=False, dtype=gc.float16)
    found = plan_in_context(traced(gc.grad(dense, None, dense.trainable_params()), [X.astype(gc.float16)]))
    assert [each.operand.dtype for each in found.collectives] == [dtype]
