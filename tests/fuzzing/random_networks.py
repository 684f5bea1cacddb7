"""Random stacks of layers as users write them, which is where the rewrites of whole graphs apply.

All of them are smooth, so rounding cannot send a gradient down another branch.
"""

import math
import random

import numpy as np

import graphcell as gc
from graphcell import Parameter, Tensor, nn, ops

SIZES = [1, 2, 3, 5, 8, 16, 17, 24, 32, 40, 64, 70]


def parameter(rng, *shape):
    return Parameter(Tensor((rng.normal(size=shape) / math.sqrt(shape[0])).astype(np.float32)))


class Mixer(nn.Cell):
    """Like each layer here, it maps (batch, length, width) to the same."""

    def __init__(self, pick, rng, length, width):
        super().__init__()
        hidden = pick([*SIZES, 130, 256])
        self.norm = pick([nn.LayerNorm((width,)), nn.Softmax(), nn.Tanh()] if width > 2 else [nn.Tanh()])
        self.up, self.down = nn.Dense(width, hidden, bias_init="normal"), parameter(rng, hidden, width)
        self.activation = pick([nn.GELU(), nn.Sigmoid(), nn.Tanh()])

    def construct(self, x):
        return x + self.activation(self.up(self.norm(x))) @ self.down


class Attention(nn.Cell):
    def __init__(self, pick, rng, length, width):
        super().__init__()
        self.heads = pick([count for count in (1, 2, 3, 4, 8) if width % count == 0])
        self.qkv, self.keys = parameter(rng, width, 3 * width), pick([length, length, (length + 1) // 2])
        self.masking = pick(["none", "added", "filled", "learned"])
        hidden = pick([np.triu(np.ones((length, self.keys), bool), 1), rng.random((length, self.keys)) < 0.3])
        hidden[:, 0] = False
        self.hidden, self.fill = Tensor(hidden), pick([-1e9, -math.inf])
        self.mask = Tensor(np.where(hidden, self.fill, 0).astype(np.float32))
        self.bias = parameter(rng, self.heads, length, self.keys)

    def construct(self, x):
        parts = (x @ self.qkv).reshape(x.shape[0], x.shape[1], 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        q, k, v = parts[0], parts[1][:, :, : self.keys], parts[2][:, :, : self.keys]
        scores = q @ k.transpose(0, 1, 3, 2) / math.sqrt(q.shape[-1])
        if self.masking == "added":
            scores = scores + self.mask
        elif self.masking == "filled":
            scores = scores.masked_fill(self.hidden, self.fill)
        elif self.masking == "learned":
            scores = scores + self.bias
        return x + (ops.softmax(scores, -1) @ v).transpose(0, 2, 1, 3).reshape(x.shape)


class Recurrence(nn.Cell):
    def __init__(self, pick, rng, length, width):
        super().__init__()
        self.input, self.hidden = nn.Dense(width, 2 * width), parameter(rng, width, 2 * width)
        self.steps, self.stride = pick([length, length, min(length, 3)]), pick([1, 1, 2])
        self.backwards, self.keeps_all = pick([False, True]), self.steps <= 8 and pick([False, True])

    def construct(self, x):
        h, width, states = x[:, 0] * 0, x.shape[2], []
        for t in range(0, self.steps, self.stride):
            gates = self.input(x[:, self.steps - 1 - t if self.backwards else t]) + h @ self.hidden
            keep = ops.sigmoid(gates[:, :width])
            h = keep * h + (1 - keep) * ops.tanh(gates[:, width:])
            if self.keeps_all:
                states.append(h)
        return x + (ops.stack(states, 1).mean(1) if self.keeps_all else h)[:, None]


class Convolution(nn.Cell):
    """The width is its channels."""

    def __init__(self, pick, rng, length, width):
        super().__init__()
        self.rows, hidden = pick([n for n in range(1, length + 1) if length % n == 0]), pick(SIZES)
        self.stride, groups = pick([1, 1, 2]), pick([1, 1, math.gcd(width, hidden)])
        first = nn.Conv2d(width, hidden, pick([1, 3, 3, 5]), group=groups, has_bias=pick([False, True]))
        norm = nn.BatchNorm2d(hidden, eps=0.1, moving_mean_init="normal")
        self.body = nn.SequentialCell(first, norm, nn.Tanh(), nn.Conv2d(hidden, width, 3, self.stride))

    def construct(self, x):
        y = self.body(x.transpose(0, 2, 1).reshape(x.shape[0], x.shape[2], self.rows, -1))
        y = y.reshape(x.shape[0], x.shape[2], -1).transpose(0, 2, 1)
        return x + (y if self.stride == 1 else y.mean(1)[:, None])


class Iteration(nn.Cell):
    """A loop and a branch that the graph keeps, since a tensor decides them."""

    def __init__(self, pick, rng, length, width):
        super().__init__()
        self.weight, self.gate = parameter(rng, width, width), nn.Dense(width, width)
        self.trips, self.turn, self.length = Tensor(pick([0, 1, 3, 4])), pick([0, 1, 2]), length
        self.reads_rows = pick([False, True])

    def construct(self, x):
        h, i = x, Tensor(0)
        while i < self.trips:
            drive = self.gate(x[:, i % self.length])[:, None] if self.reads_rows else self.gate(x)
            if i == self.turn:
                h = h * ops.sigmoid(drive)
            else:
                h = ops.tanh(h @ self.weight + drive)
            i = i + 1
        return h


class Tied(nn.Cell):
    """One weight in several roles, so that its update must wait for all that read it."""

    def __init__(self, pick, rng, length, width):
        super().__init__()
        words = pick([*SIZES, 300])
        self.table, self.ids = parameter(rng, words, width), Tensor(rng.integers(words, size=length))
        self.repeats, self.normalise = pick([1, 1, 4]), pick([nn.Softmax(), nn.Tanh(), nn.GELU()])

    def construct(self, x):
        x = x + self.table[self.ids]
        for _ in range(self.repeats):
            x = ops.tanh(x + self.normalise(x @ self.table.T) @ self.table / 4)
        return x


class Hourglass(nn.Cell):
    """Down and up again, with a skip connection. The width is its channels."""

    def __init__(self, pick, rng, length, width):
        super().__init__()
        self.rows, hidden = pick([n for n in range(1, length + 1) if length % n == 0]), pick(SIZES[:9])
        self.down = pick([nn.AvgPool2d(2, 2, "same"), nn.Conv2d(width, width, pick([2, 3]), 2, group=width)])
        larger = nn.Conv2dTranspose(width, hidden, pick([2, 3, 4]), 2)
        self.up = nn.SequentialCell(larger, pick([nn.GroupNorm(1, hidden, eps=0.1), nn.Tanh()]))
        self.mix = nn.Conv2d(width + hidden, width, pick([1, 3]), dilation=pick([1, 1, 2]))

    def construct(self, x):
        image = x.transpose(0, 2, 1).reshape(x.shape[0], x.shape[2], self.rows, -1)
        coarse = self.up(self.down(image))[:, :, : image.shape[2], : image.shape[3]]
        y = self.mix(ops.concat([image, coarse], 1))
        return ops.tanh(y.reshape(x.shape[0], x.shape[2], -1).transpose(0, 2, 1))


class Sequential(nn.Cell):
    def __init__(self, pick, rng, length, width):
        super().__init__()
        kind, hidden, both = pick([nn.LSTM, nn.GRU]), pick(SIZES), pick([False, True])
        self.layer = kind(width, hidden, pick([1, 1, 2]), batch_first=True, bidirectional=both)
        self.out = nn.Dense(hidden * (1 + both), width)

    def construct(self, x):
        return x + self.out(self.layer(x)[0]).cumsum(1) / x.shape[1]


KINDS = [Mixer, Attention, Recurrence, Convolution, Iteration, Tied, Hourglass, Sequential]


def random_network(seed, sizes=SIZES):
    """A network, its input, and what is to be done with it."""
    pick, rng = random.Random(seed).choice, np.random.default_rng(seed)
    gc.set_seed(seed)
    batch, length, width = pick([1, 1, 2, 5, 16]), pick(sizes), pick(sizes)
    kinds = [pick(KINDS) for _ in range(pick([1, 2, 2, 3]))]
    net = nn.SequentialCell([kind(pick, rng, length, width) for kind in kinds])
    use, x = pick(["infer", "differentiate", "train"]), rng.normal(size=(batch, length, width))
    return net.set_train(use != "infer"), x.astype(np.float32), use
