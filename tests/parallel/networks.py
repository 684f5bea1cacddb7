"""Small networks and inputs that several test files share."""

from collections import Counter

import numpy as np

import graphcell as gc
from graphcell import nn, ops


def floats(*shape, seed=0):
    return gc.Tensor(np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32))


def integers(*shape, below):
    return gc.Tensor(np.random.default_rng(shape).integers(0, below, shape).astype(np.int32))


def spec(*shape, dtype=gc.float32):
    return gc.Tensor(shape=shape, dtype=dtype)


def kinds(plan, backward=None):
    return Counter(each.kind for each in plan.collectives if backward in (None, each.backward))


def strategies_of(plan, operator):
    return [strategy for name, strategy in plan.strategies.items() if f"/{operator}-op" in name]


class MLP(nn.Cell):
    def __init__(self, width=16, hidden=32, classes=8):
        super().__init__()
        self.first, self.relu, self.second = nn.Dense(width, hidden), nn.ReLU(), nn.Dense(hidden, classes)

    def construct(self, x):
        hidden = self.relu(self.first(x))
        return self.second(hidden)

    def shard_matmuls(self, data, model):
        self.first.matmul.shard(((data, 1), (model, 1)))
        self.second.matmul.shard(((data, model), (1, model)))
        return self

    def shard_megatron(self, data, model):
        self.first.bias_add.shard(((data, model), (model,)))
        self.relu.relu.shard(((data, model),))
        self.second.bias_add.shard(((data, 1), (1,)))
        return self.shard_matmuls(data, model)


class CNN(nn.Cell):
    def __init__(self, size=8, channels=4, hidden=32):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, channels, 3), nn.BatchNorm2d(channels)
        self.relu, self.pool, self.flatten = nn.ReLU(), nn.MaxPool2d(2, 2), nn.Flatten()
        self.dropout, self.mlp = nn.Dropout(0.8), MLP(channels * (size // 2) ** 2, hidden)

    def construct(self, x):
        return self.mlp(self.dropout(self.flatten(self.pool(self.relu(self.norm(self.conv(x)))))))

    def shard_megatron(self, data, model):
        self.mlp.shard_megatron(data, model)


class TransformerBlock(nn.Cell):
    """Attention with two heads and an MLP, each with its residual, and a classifier on the mean token."""

    def __init__(self, width=16):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Dense(width, width) for _ in range(4))
        self.norm, self.mlp, self.head = (
            nn.LayerNorm((width,)),
            MLP(width, 2 * width, width),
            nn.Dense(width, 8),
        )
        self.score, self.mix = ops.BatchMatMul(transpose_b=True), ops.BatchMatMul()
        self.softmax = ops.Softmax()

    def construct(self, x):
        batch, length, width = x.shape
        rows = x.reshape(-1, width)
        normal = self.norm(rows)
        q, k, v = [
            dense(normal).reshape(batch, length, 2, -1).transpose(0, 2, 1, 3)
            for dense in (self.query, self.key, self.value)
        ]
        mixed = self.mix(self.softmax(self.score(q, k)), v)
        rows = rows + self.out(mixed.transpose(0, 2, 1, 3).reshape(-1, width))
        return self.head((rows + self.mlp(rows)).reshape(x.shape).mean(1))

    def shard_megatron(self, data, model):
        for dense in (self.query, self.key, self.value):
            dense.matmul.shard(((data, 1), (model, 1)))
            dense.bias_add.shard(((data, model), (model,)))
        heads = (data, model, 1, 1)
        self.score.shard((heads, heads))
        self.softmax.shard((heads,))
        self.mix.shard((heads, heads))
        self.out.matmul.shard(((data, model), (1, model)))
        self.mlp.shard_megatron(data, model)
        return self


class Gradients(nn.Cell):
    """The gradients of all the inputs."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def construct(self, *inputs):
        return ops.GradOperation(get_all=True)(self.network)(*inputs)


def training_step(net, optimizer=nn.Adam):
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    return nn.TrainOneStepCell(nn.WithLossCell(net, loss), optimizer(net.trainable_params())).set_train()
