"""Random chains of the public operators, each of which takes a tensor of any shape."""

import math
import random

import numpy as np

from graphcell import Tensor, ops

DIMS = [1, 2, 3, 4, 5, 8, 9, 16, 17, 33]
LARGEST = 40_000


class Chain:
    """It has one method for each kind of step. `values` are the results so far, which later steps reuse."""

    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.pick = self.random.choice
        while math.prod(shape := [self.pick(DIMS) for _ in range(self.pick([1, 2, 3, 4, 4]))]) > LARGEST // 4:
            pass
        self.inputs, self.steps = [Tensor(self.rng.normal(size=shape))], []
        kinds = [self.map, self.view, self.view, self.indexed, self.reduced, self.product, self.image]
        values = [self.inputs[0]]
        for _ in range(self.random.randrange(2, 9)):
            position, first = self.pick([-1, -1, -1, self.random.randrange(len(values))]), len(self.inputs)
            x = values[position] if values[position].ndim else values[position := 0]
            step = self.pick(kinds)(x)
            if 0 < (made := step(x, *self.inputs[first:])).size <= LARGEST and made.ndim <= 6:
                self.steps.append((step, position, first, len(self.inputs)))
                values.append(made)
        self.results = [-1, self.random.randrange(len(values))]

    def __call__(self, *inputs):
        values = [inputs[0]]
        for step, position, first, stop in self.steps:
            values.append(step(values[position], *inputs[first:stop]))
        return sum(ops.sin(values[position]).sum() for position in self.results), values[-1]

    def weight(self, *shape):
        """The step takes it as a further argument."""
        self.inputs.append(Tensor(self.rng.normal(size=shape) / math.sqrt(math.prod(shape[1:]))))

    def axis(self, x):
        return self.random.randrange(x.ndim)

    def map(self, x):
        self.weight(*[self.pick([1, dim]) for dim in x.shape[self.axis(x) :]])
        function = self.pick([ops.tanh, ops.gelu, ops.silu, ops.softplus, ops.elu, ops.cos, ops.atan])
        combine = self.pick([ops.add, ops.mul, ops.sub, ops.logaddexp, lambda a, w: ops.where(w > 0, a, w)])
        return lambda x, w: function(combine(x, w))

    def view(self, x):
        axis, other, count = self.axis(x), self.axis(x), self.pick([1, 2, 3])
        order, before = self.random.sample(range(x.ndim), x.ndim), (slice(None),) * axis
        cut = slice(self.pick([None, x.shape[axis] // 2]), None, self.pick([1, 2, 3, -1, -2]))
        choices = [
            lambda x: x.transpose(*order),
            lambda x: x.reshape(*[x.shape[k] for k in order]),
            lambda x: x.reshape(x.shape[axis], -1),
            lambda x: x[(*before, cut)],
            lambda x: ops.roll(x, count, axis),
            lambda x: ops.repeat_interleave(x, count, axis),
            lambda x: ops.tile(x, tuple(count if k == axis else 1 for k in range(x.ndim))),
            lambda x: ops.concat([x * 2, ops.flip(x, (other,))], axis),
            lambda x: ops.stack([x, x * x], axis),
            lambda x: ops.pad(x, (count, 1), value=0.5),
            lambda x: ops.tril(x, count - 2) if x.ndim > 1 else x,
            lambda x: ops.diagonal(x, 0, axis, other) if axis != other else x,
        ]
        return self.pick(choices)

    def indexed(self, x):
        axis = self.axis(x)
        size, before = x.shape[axis], (slice(None),) * axis
        rows = Tensor(self.rng.integers(size, size=self.pick([(3,), (17,), (2, 4)])))
        each = Tensor(self.rng.integers(size, size=x.shape))

        def assigned(x):
            y = x * 1.5
            y[(*before, slice(size // 2, None))] = x[(*before, slice(size - size // 2))]
            return y

        choices = [
            lambda x: x[(*before, rows)],
            lambda x: ops.gather_elements(x, axis, each),
            lambda x: ops.tensor_scatter_elements(x, each, x * x, axis, "add"),
            assigned,
        ]
        return self.pick(choices)

    def reduced(self, x):
        axis, keep = self.axis(x), self.pick([False, True])
        choices = [
            lambda x: x.mean(axis, keep),
            lambda x: x - x.mean(axis, True),
            lambda x: ops.logsumexp(x, axis, keep),
            lambda x: ops.softmax(x, axis),
            lambda x: ops.log_softmax(x, axis),
            lambda x: x.cumsum(axis) / 4,
            lambda x: x * ops.rsqrt((x * x).mean(axis, True) + 0.1),
            lambda x: ops.tanh(x).prod(axis, keep),
        ]
        return self.pick(choices)

    def product(self, x):
        axis = self.axis(x)
        if x.ndim > 1 and self.random.random() < 0.4 and x.size * x.shape[-2] < 20 * LARGEST:
            return lambda x: ops.softmax(x @ x.swapaxes(-1, -2) / x.shape[-1]) @ ops.tanh(x)
        self.weight(self.pick(DIMS), x.shape[axis])
        return lambda x, w: ops.tensordot(x, w, ((axis,), (1,)))

    def image(self, x):
        if x.ndim != 4:
            channels = self.pick([dim for dim in DIMS if x.size % dim == 0])
            return lambda x: x.reshape(math.gcd(x.size // channels, 16), channels, 1, -1).swapaxes(2, 3)
        window, stride = tuple(min(self.pick([1, 2, 3]), dim) for dim in x.shape[2:]), self.pick([1, 1, 2])
        size, mode = (self.pick(DIMS), self.pick(DIMS)), self.pick(["nearest", "bilinear"])
        if self.random.random() < 0.5:
            self.weight(self.pick(DIMS), x.shape[1], *window)
            padding = self.pick(["same", "valid"])
            return lambda x, w: ops.conv2d(x, w, stride=stride, pad_mode=padding)
        choices = [
            lambda x: ops.avg_pool2d(x, window, stride),
            lambda x: ops.adaptive_avg_pool2d(x, size),
            lambda x: ops.interpolate(x, size, mode=mode),
            lambda x: ops.pad(x, (1, 2, 0, 1), "replicate"),
            lambda x: ops.group_norm(x, 1, eps=0.1),
        ]
        return self.pick(choices)
