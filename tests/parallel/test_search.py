import functools
import itertools
import math
import re

import pytest

import graphcell as gc
from benchmarks import gpt
from graphcell import nn, ops
from graphcell.ir.primitives.collectives import Axis
from graphcell.ir.primitives.operators import port
from graphcell.parallel import Cluster, Plan, plan
from graphcell.parallel.layout import joined
from graphcell.parallel.planner import make_plan
from graphcell.parallel.program import Options
from graphcell.parallel.propagation import propagate
from graphcell.transforms.planning import traced
from tests.parallel.networks import CNN, MLP, floats, integers, spec, strategies_of, training_step

# Slow enough for small networks to be worth splitting.
SLOW = Cluster(
    devices_per_host=2,
    flops=1e9,
    intra_host_latency=1e-7,
    intra_host_bandwidth=4e8,
    inter_host_latency=1e-6,
    inter_host_bandwidth=1e8,
)


def splits(count):
    return [counts for counts in itertools.product((1, 2, 4), repeat=count) if math.prod(counts) <= 4]


class Chain(nn.Cell):
    def __init__(self, width, hidden, classes):
        super().__init__()
        self.first, self.second = (
            nn.Dense(*sizes, has_bias=False) for sizes in [(width, hidden), (hidden, classes)]
        )

    def construct(self, x):
        return self.second(self.first(x))


def chain_step(sizes):
    net = Chain(*sizes)
    return net, gc.value_and_grad(net, None, net.trainable_params())


@pytest.mark.parametrize(("sizes", "batch"), [((8, 8, 8), 512), ((64, 256, 8), 16), ((256, 16, 64), 64)])
def test_auto_equals_brute_force(sizes, batch):
    """Partitions and measures every way to lay both products on a 2 x 2 grid."""
    found = plan(chain_step(sizes)[1], spec(batch, sizes[0]), devices=4, cluster=SLOW)
    grouping, router = found._grouping, found._router
    products = [grouping.group_of[operator.ports[0]] for operator in found._operators]
    grid = (Axis(2, 2), Axis(1, 2))
    ways = [
        tuple(joined(axis for axis, owner in zip(grid, owners) if owner == factor) for factor in range(3))
        for owners in itertools.product(range(4), repeat=2)
    ]
    times = []
    for picks in itertools.product(ways, repeat=len(products)):
        choices = propagate(grouping, router, dict(zip(products, picks)), ())
        times.append(Plan(found._program, found._options, grouping, [], choices, {}, router).step_time)
    assert len(times) == 256 and found.step_time == pytest.approx(min(times), rel=1e-6)


def test_no_strategy_that_a_user_could_write_beats_auto_under_any_limit():
    program = traced(chain_step((64, 256, 8))[1], [spec(16, 64)])
    first, second = dict.fromkeys(
        node.params["application"] for node in program.graph.nodes if node.primitive is port
    )
    every = []
    for (a, b, c), (d, e, f) in itertools.product(splits(3), repeat=2):
        vars(first)["in_strategy"], vars(second)["in_strategy"] = ((a, b), (c, b)), ((d, e), (f, e))
        every.append(make_plan(program, Options(4, "sharding_propagation", SLOW)))
    assert len({tuple(each.strategies.values()) for each in every}) == 100
    vars(first)["in_strategy"] = vars(second)["in_strategy"] = None
    for limit in sorted({each.peak_memory for each in every})[::12]:
        found = make_plan(program, Options(4, "auto_parallel", SLOW, limit))
        assert found.peak_memory <= limit
        assert (
            found.step_time <= min(each.step_time for each in every if each.peak_memory <= limit) * 1.000001
        )


MODELS = {
    "mlp": (lambda: MLP(256, 1024, 64), lambda: (spec(64, 256), spec(64, dtype=gc.int32))),
    "cnn": (lambda: CNN(16, 8, 256), lambda: (spec(32, 2, 16, 16), spec(32, dtype=gc.int32))),
    "transformer": (
        lambda: gpt.GPT(2, 64, 4, 16, 128),
        lambda: (spec(8, 16, dtype=gc.int32), spec(128, dtype=gc.int32)),
    ),
}


@functools.cache
def traced_step(model, megatron):
    build, inputs = MODELS[model]
    net = build()
    if megatron:
        net.shard_megatron(*megatron)
    return traced(training_step(net), inputs())


@pytest.mark.parametrize("cluster", [SLOW, None], ids=["slow", "default"])
@pytest.mark.parametrize("model", MODELS)
def test_auto_is_never_slower_than_data_parallel_or_megatron(model, cluster):
    def step_time(megatron, mode):
        options = Options(4, mode, cluster or Cluster(), cluster and cluster.memory)
        return make_plan(traced_step(model, megatron), options).step_time

    others = [
        step_time(None, "data_parallel"),
        *(step_time(grid, "semi_auto_parallel") for grid in [(1, 4), (2, 2)]),
    ]
    assert step_time(None, "auto_parallel") <= min(others)


def deep_step():
    net = nn.SequentialCell([nn.Dense(256, 256, has_bias=False) for _ in range(3)])
    return training_step(net), (spec(2048, 256), spec(2048, dtype=gc.int32))


def test_auto_turns_to_model_parallelism_when_the_weights_do_not_fit():
    step, inputs = deep_step()
    free = plan(step, *inputs, devices=4, cluster="cpu")
    assert strategies_of(free, "MatMul") == [((4, 1), (1, 1))] * 3
    limit = 0.9 * free.peak_memory
    tight = plan(step, *inputs, devices=4, cluster="cpu", memory_limit=limit)
    assert tight.peak_memory <= limit < free.peak_memory
    assert any(math.prod(weight) > 1 for _, weight in strategies_of(tight, "MatMul"))
    assert tight.step_time > free.step_time


def test_when_nothing_fits_the_error_names_a_limit_that_does():
    step, inputs = training_step(MLP(64, 64, 64)), (floats(8, 64), integers(8, below=64))
    with pytest.raises(RuntimeError, match="does not fit in 1000 B") as error:
        plan(step, *inputs, devices=4, memory_limit=1000)
    needed = int(re.search(r"\((\d+) bytes\)", str(error.value))[1])
    found = plan(step, *inputs, devices=4, memory_limit=needed)
    assert found.peak_memory <= needed
    assert found.verify() < 1e-9


def test_a_limit_is_enforced_in_the_other_modes_too():
    with pytest.raises(RuntimeError, match="the data_parallel plan needs"):
        plan(MLP(), spec(8, 16), mode="data_parallel", cluster=Cluster(memory=100))


def test_auto_keeps_given_strategies_however_slow():
    net = MLP(16, 24)
    net.first.matmul.shard(((1, 2), (3, 2)))
    found = plan(net, floats(6, 16), devices=6)
    assert found.parameter_memory["first.weight"] == 16 * 24 * 4 / 6
    assert found.verify() < 1e-12


def test_repeated_layers_share_their_strategies_and_stay_unallocated():
    net = gpt.GPT(5, 4096, 32, 512, 8192)
    inputs = spec(32, 512, dtype=gc.int32), spec(32 * 512, dtype=gc.int32)
    found = plan(gpt.training_step(net), *inputs, devices=32)
    matmuls = strategies_of(found, "MatMul")
    assert matmuls[6:12] == matmuls[12:18] == matmuls[18:24]
    net.shard_megatron(4, 8)
    assert (
        found.step_time
        <= plan(gpt.training_step(net), *inputs, devices=32, mode="semi_auto_parallel").step_time
    )
    assert all(weight._value.make is not None for weight in net.get_parameters())


def test_the_layers_of_a_deep_mlp_alternate_between_columns_and_rows():
    net = nn.SequentialCell([nn.Dense(512, 512, activation="relu") for _ in range(60)])
    step, inputs = training_step(net), (spec(16, 512), spec(16, dtype=gc.int32))
    found = plan(step, *inputs, devices=4, cluster="cpu")
    for index, layer in enumerate(net):
        layer.matmul.shard(((1, 4), (1, 4)) if index % 2 else ((1, 1), (4, 1)))
    assert (
        found.step_time
        <= plan(step, *inputs, devices=4, cluster="cpu", mode="sharding_propagation").step_time
    )


def test_auto_shards_the_optimizer_only_when_allowed():
    step, inputs = deep_step()
    held = [
        plan(step, *inputs, devices=4, cluster="cpu", enable_parallel_optimizer=on).parameter_memory[
            "0.weight"
        ]
        for on in (False, True)
    ]
    assert held == [256 * 256 * 4, 256 * 256]


def test_one_device_needs_no_collectives():
    found = plan(ops.MatMul(), floats(3, 5), floats(5, 2), devices=1)
    assert (found.collectives, found.verify()) == ([], 0)
