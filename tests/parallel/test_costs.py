"""The cost model, against figures derived by hand."""

import linecache

import pytest

import graphcell as gc
from benchmarks.gpt import Block
from graphcell import nn, ops
from graphcell.parallel import Cluster, plan
from tests.parallel.networks import CNN, MLP, Gradients, floats, integers, kinds, spec, training_step

ROUND = Cluster(
    devices_per_host=4,
    flops=1e6,
    intra_host_latency=1e-3,
    intra_host_bandwidth=1e5,
    inter_host_latency=1e-2,
    inter_host_bandwidth=1e4,
)


@pytest.mark.parametrize(
    ("annotate", "mode"),
    [(MLP.shard_megatron, "semi_auto_parallel"), (MLP.shard_matmuls, "sharding_propagation")],
)
def test_a_column_then_row_mlp_needs_one_all_reduce_forward(annotate, mode):
    found = plan(annotate(MLP(16, 32, 8), 1, 4), floats(12, 16), devices=4, mode=mode)
    (collective,) = found.collectives
    assert (collective.kind, collective.group_size, collective.operand.shape) == ("all_reduce", 4, (12, 8))
    assert found.bytes_moved == 2 * 3 / 4 * (12 * 8 * 4)
    assert linecache.getline(collective.file, collective.line).strip() == "return self.second(hidden)"
    assert collective.ranks == [0, 1, 2, 3]
    assert found.verify() < 1e-12


@pytest.mark.parametrize(
    ("annotate", "mode"),
    [(Block.shard_megatron, "semi_auto_parallel"), (Block.shard_matmuls, "sharding_propagation")],
)
def test_a_megatron_block_needs_two_all_reduces_forward_and_two_backward(annotate, mode):
    block, x, mask = Block(16, heads=4, length=6), floats(12, 16), floats(6, 6)
    annotate(block, 1, 4)
    step = gc.value_and_grad(lambda x: (block(x, mask) * 0.1) ** 2, 0, block.trainable_params())
    found = plan(step, x, devices=4, mode=mode)
    assert kinds(found, backward=False) == kinds(found, backward=True) == {"all_reduce": 2}
    assert found.bytes_moved == 4 * (2 * 3 / 4) * (12 * 16 * 4)
    assert found.verify() < 1e-8


@pytest.mark.parametrize("devices", [2, 6, 8])
def test_data_parallel_moves_twice_the_other_devices_share_of_the_gradients(devices):
    net = MLP()
    found = plan(
        training_step(net), spec(24, 16), spec(24, dtype=gc.int32), devices=devices, mode="data_parallel"
    )
    gradient_bytes = sum(4 * weight.size for weight in net.trainable_params())
    sent = sum(each.bytes for each in found.collectives if each.backward)
    assert sent == pytest.approx(2 * (devices - 1) / devices * gradient_bytes)
    assert [each.operand.shape for each in found.collectives if not each.backward] == [()]  # the loss


def test_sharded_adam_state_takes_its_share_of_the_memory_and_no_more_traffic():
    step, inputs = training_step(MLP(64, 128, 32)), (floats(8, 64), integers(8, below=32))
    options = {"devices": 4, "mode": "data_parallel", "parallel_optimizer_threshold": 0}
    whole, sharded = (plan(step, *inputs, **options, enable_parallel_optimizer=on) for on in (False, True))

    def state(found):
        return sum(size for name, size in found.parameter_memory.items() if name.startswith("moment"))

    assert state(whole) == 2 * 4 * (64 * 128 + 128 + 128 * 32 + 32)
    assert state(sharded) == state(whole) / 4
    assert sharded.peak_memory < whole.peak_memory - 3 / 4 * state(whole)
    assert kinds(sharded) == {"all_gather": 4, "reduce_scatter": 4, "all_reduce": 1}
    assert sharded.bytes_moved == whole.bytes_moved
    assert sharded.verify() < 1e-9


def test_the_optimizer_leaves_small_indivisible_and_excluded_weights_whole():
    net = nn.SequentialCell([nn.Dense(128, 128), nn.Dense(128, 128), nn.Dense(128, 130)])
    net[1].weight.parallel_optimizer = False
    inputs = spec(8, 128), spec(8, dtype=gc.int32)
    held = plan(
        training_step(net), *inputs, mode="data_parallel", enable_parallel_optimizer=True
    ).parameter_memory
    assert [held[weight.name] / (4 * weight.size) for weight in net.trainable_params()] == [
        1 / 8,
        1,
        1,
        1,
        1,
        1,
    ]


@pytest.mark.parametrize(
    ("devices", "latency", "bandwidth"), [(4, 2 * 2 * 1e-3, 1e5), (8, 2 * 3 * 1e-2, 1e4)]
)
def test_a_step_takes_its_arithmetic_plus_its_collectives_on_their_slowest_link(devices, latency, bandwidth):
    matmul = ops.MatMul().shard(((1, devices), (devices, 1)))
    found = plan(
        matmul, spec(10, 16), spec(16, 20), devices=devices, mode="semi_auto_parallel", cluster=ROUND
    )
    sent = 2 * (devices - 1) / devices * 10 * 20 * 4
    assert found.step_time == pytest.approx(2 * 10 * 16 * 20 / devices / 1e6 + latency + sent / bandwidth)
    # Its parts of both inputs, the partial product, and the sum.
    assert found.peak_memory == 4 * ((10 * 16 + 16 * 20) / devices + 2 * 10 * 20)


class Recurrent(nn.Cell):
    def __init__(self, steps):
        super().__init__()
        self.steps, self.dense = steps, nn.Dense(8, 8, has_bias=False, activation="tanh")

    def construct(self, x):
        for _ in range(self.steps):
            x = self.dense(x)
        return x


def test_a_loop_reduces_a_weights_gradient_once_and_stacks_only_its_own_rows():
    def planned(steps):
        return plan(
            training_step(Recurrent(steps)),
            floats(16, 8),
            integers(16, below=8),
            devices=4,
            mode="data_parallel",
        )

    short, long = planned(300), planned(400)
    assert any(node.primitive.name == "while" for node in short._own.graph.nodes)
    assert [(each.operand.shape, each.repeats) for each in short.collectives if each.backward] == [
        ((8, 8), 1)
    ]
    assert 2 * 100 * 4 * 8 * 4 <= long.peak_memory - short.peak_memory < 3 * 100 * 4 * 8 * 4


def test_a_collective_in_a_loop_counts_once_for_each_trip():
    net = Recurrent(500)
    net.dense.matmul.shard(((1, 4), (1, 4)))
    found = plan(net, spec(16, 8), devices=4, mode="sharding_propagation")
    assert len(found.collectives) <= 2 and sum(each.repeats for each in found.collectives) == 500
    assert found.bytes_moved == 500 * 3 / 4 * 16 * 8 * 4


def test_recomputation_saves_memory_and_gathers_no_weights():
    def planned(recomputes):
        blocks = [MLP(8, 64, 8).shard_megatron(1, 4).recompute(mode=recomputes) for _ in range(3)]
        net = nn.SequentialCell(blocks)
        step = gc.grad(net, None, net.trainable_params())
        return plan(step, floats(128, 8), devices=4, mode="semi_auto_parallel")

    plain, recomputed = planned(False), planned(True)
    assert kinds(recomputed) == kinds(plain) and recomputed.bytes_moved == plain.bytes_moved
    assert recomputed.peak_memory < plain.peak_memory and recomputed.compute_time > plain.compute_time
    assert recomputed.verify() < 1e-12


def test_parameters_of_the_same_name_are_all_counted():
    first, second = (nn.Dense(4, size, has_bias=False) for size in (4, 2))
    found = plan(lambda x: second(first(x)), spec(4, 4), devices=1)
    assert found.parameter_memory == {"weight": 64, "weight#2": 32}


def test_batch_statistics_and_dropout_do_not_depend_on_the_split():
    found = plan(
        training_step(CNN()), floats(8, 2, 8, 8), integers(8, below=8), devices=4, mode="data_parallel"
    )
    assert set(kinds(found)) == {"all_reduce"}
    assert found.verify() < 1e-8


def test_the_gradient_of_a_shared_parameter_is_reduced_once():
    dense = nn.Dense(8, 8, has_bias=False)
    step = gc.grad(lambda x: dense(ops.tanh(dense(x))), None, dense.trainable_params())
    found = plan(step, floats(8, 8), devices=4, mode="data_parallel")
    assert kinds(found) == {"all_reduce": 1}
    assert found.verify() < 1e-12


def test_per_sample_positions_need_no_communication():
    step = Gradients(lambda x, index: ops.GatherD()(x, 1, index))
    found = plan(step, floats(8, 6), integers(8, 3, below=6), devices=4, mode="data_parallel")
    assert not found.collectives
    assert found.verify() == 0


@pytest.mark.parametrize("field", ["flops", "memory", "devices_per_host", "inter_host_bandwidth"])
def test_a_cluster_refuses_figures_that_make_no_sense(field):
    with pytest.raises(ValueError, match=field):
        Cluster(**{field: 0})
    with pytest.raises(TypeError, match=field):
        Cluster(**{field: "fast"})
