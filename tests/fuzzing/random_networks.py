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


def random_network(seed, sizes=SIZES):
    """A network, its input, and whether it is to be trained."""
    pick, rng = random.Random(seed).choice, np.random.default_rng(seed)
    gc.set_seed(seed)
    batch, length, width = pick([1, 1, 2, 5, 16]), pick(sizes), pick(sizes)
    kinds = [pick([Mixer, Attention, Recurrence, Convolution]) for _ in range(pick([1, 2, 2, 3]))]
    net, trains = (
        nn.SequentialCell([kind(pick, rng, length, width) for kind in kinds]),
        pick([False, True, True]),
    )
    return net.set_train(trains), rng.normal(size=(batch, length, width)).astype(np.float32), trains
