"""Seeded random programs, with random strategies on 2 to 16 devices, give the single-device numbers."""

import math
import os
import random

import pytest

import graphcell as gc
from graphcell import nn, ops
from graphcell.ir.verifier import verify
from graphcell.parallel import plan
from tests.parallel.networks import floats, integers

SIZE = 24  # every value is SIZE x SIZE, so any two fit together
KINDS = (
    *("weight", "weight", "product", "binary", "bias", "reduce", "softmax", "scan", "transpose"),
    *("gather", "dropout", "concat", "reshape", "shared sum"),
)


class Layer(nn.Cell):
    """Makes a new value from two earlier ones. `counts(n)` gives n counts whose product fits the devices."""

    def __init__(self, rng, counts, depth):
        super().__init__()
        self.kind = rng.choice(KINDS + ("branch", "loop") * (depth < 2))
        self.weight = gc.Parameter(floats(SIZE, SIZE, seed=rng.randrange(99)) / 5)
        self.vector = gc.Parameter(floats(SIZE, seed=rng.randrange(99)))
        self.axis, self.ids = rng.randrange(2), integers(SIZE, below=SIZE)
        a, b, c = counts(3)
        along = (a, 1) if self.axis else (1, a)
        self.op, strategy = {
            "weight": (ops.MatMul(transpose_b=True), ((a, b), (c, b))),
            "product": (ops.MatMul(transpose_a=True), ((b, a), (b, c))),
            "binary": (rng.choice([ops.Add, ops.Sub, ops.Mul, ops.Maximum])(), ((a, b), (a, b))),
            "bias": (ops.BiasAdd(), ((a, b), (b,))),
            "reduce": (rng.choice([ops.ReduceMean, ops.ReduceMax, ops.ReduceSum])(True), ((a, b),)),
            "softmax": (ops.Softmax(self.axis), (along,)),
            "scan": (ops.CumSum(), (along,)),
            "transpose": (ops.Transpose(), ((a, b),)),
            "gather": (ops.Gather(), ((a, b), (c,))),
            "dropout": (ops.Dropout(0.7), ((a, b),)),
            "concat": (ops.Concat(self.axis), (along, along)),
        }.get(self.kind, (ops.Tanh(), ((a, b),)))
        if rng.random() < 0.75:
            self.op.shard(strategy, (counts(2),) if self.kind == "weight" and rng.random() < 0.3 else None)
        if self.kind in ("branch", "loop"):
            self.one, self.other = Layer(rng, counts, depth + 1), Layer(rng, counts, depth + 1)

    def construct(self, x, y):
        kind, op = self.kind, self.op
        if kind == "branch":
            return self.one(x, y) if x.sum() > y.sum() else self.other(y, x) * 0.5
        if kind == "loop":
            count = gc.Tensor(0)
            while count < 2:
                x, y, count = op(self.one(x, y)), self.other(y, x) * 0.5, count + 1
            return x + y
        if kind == "weight":
            return op(x, self.weight)
        if kind in ("product", "binary"):
            return op(x, y) / 3
        if kind == "bias":
            return op(x, self.vector)
        if kind in ("reduce", "scan"):
            return y + op(x, self.axis) / SIZE
        if kind == "transpose":
            return op(x, (1, 0))
        if kind == "gather":
            return op(x, self.ids, self.axis)
        if kind == "dropout":
            return op(x)[0]
        if kind == "concat":
            return op((x, y))[5 : SIZE + 5] if self.axis == 0 else op((x, y))[:, ::2]
        if kind == "reshape":
            return op(x).reshape(6, 4, 2, 12).transpose(2, 0, 3, 1).reshape(SIZE, SIZE)
        if kind == "shared sum":
            return op(x @ self.weight - y + -(y @ self.weight.T))
        return op(x)


class RandomNet(nn.Cell):
    def __init__(self, rng, devices):
        super().__init__()

        def counts(number):
            found = []
            for _ in range(number):
                left = math.gcd(devices // math.prod(found), SIZE)
                found.append(rng.choice([count for count in range(1, left + 1) if left % count == 0]))
            return tuple(rng.sample(found, number))

        self.layers = nn.CellList([Layer(rng, counts, 0) for _ in range(rng.randint(2, 5))])
        self.sources = [(-1, rng.randrange(2 + i)) for i in range(len(self.layers))]

    def construct(self, x, y):
        values = [x, y]
        for layer, (first, second) in zip(self.layers, self.sources):
            values.append(layer(values[first], values[second]))
        return (values[-1] * values[-2]).mean()


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHCELL_RANDOM_PLANS", 30))))
def test_a_random_training_step_gives_the_single_device_numbers(seed):
    rng = random.Random(seed)
    devices = rng.choice([2, 3, 4, 6, 8, 12, 16])
    net = RandomNet(rng, devices)
    step = nn.TrainOneStepCell(net, nn.Momentum(net.trainable_params(), 0.1, 0.9))
    inputs = floats(SIZE, SIZE, seed=1), floats(SIZE, SIZE, seed=2)
    found = plan(
        step,
        *inputs,
        devices=devices,
        mode=rng.choice(["semi_auto_parallel", "sharding_propagation"] * 3 + ["auto_parallel"]),
        cluster=rng.choice(["cpu", "pcie"]),
        enable_parallel_optimizer=rng.random() < 0.3,
        parallel_optimizer_threshold=0,
        dataset_strategy=rng.choice([None, "data_parallel", "full_batch"]),
    )
    verify(found._partition(devices - 1).graph)
    assert found.verify() < 1e-8
