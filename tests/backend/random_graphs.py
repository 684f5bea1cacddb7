"""Random programs over small whole numbers, so that every order of summation gives the same bits."""

import math
import os
import random

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.graph import open_region
from graphcell.ir.primitives import effects, indexing, sources
from graphcell.ir.primitives import elementwise as e
from graphcell.ir.primitives import reductions as r
from graphcell.ir.primitives import views as v
from graphcell.ir.primitives.contractions import ConvGeometry, conv, conv_input_grad, conv_weight_grad, matmul
from graphcell.ir.primitives.control import branch, loop
from graphcell.ir.types import TensorType


def seeds(usual_count):
    """`GRAPHCELL_FUZZ_SEEDS=start:stop` asks for a longer run."""
    return range(*map(int, os.environ.get("GRAPHCELL_FUZZ_SEEDS", f"0:{usual_count}").split(":")))


def bounded(x):
    """Back to [-3, 4], which keeps sums exact."""
    return e.cast((e.cast(x, dtypes.int32) & 7) - 3, x.dtype)


class RandomProgram:
    DIMS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 17, 32, 33, 48)
    DTYPES = (*[dtypes.float32] * 3, dtypes.float64, dtypes.int32, dtypes.int8)
    LARGEST = 60_000

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.dtype = self.random.choice(self.DTYPES)
        shapes = [self.shape() for _ in range(2)]
        rng = np.random.default_rng(seed)
        self.arrays = [
            np.array(rng.integers(-3, 5, shape)).astype(self.dtype.numpy) for shape in shapes + shapes[:1]
        ]
        self.updates = dict(enumerate(self.random.sample(range(3), self.random.randrange(4))))

    def __call__(self, *inputs):
        self.random = random.Random(self.seed)
        values = self.grow(list(inputs), self.random.randrange(3, 16), depth=0)
        new = [self.shaped_like(inputs[position], values) for position in self.updates.values()]
        return [*new, values[-1], *self.random.sample(values, 3)]

    def shape(self):
        dims = [self.random.choice(self.DIMS) for _ in range(self.random.randrange(5))]
        return tuple(dims) if math.prod(dims) <= self.LARGEST // 2 else self.shape()

    def grow(self, values, steps, depth):
        makers = [self.binary] * 5 + [self.reduction] * 3 + [self.transpose, self.reshape, self.matmul] * 2
        makers += [self.reverse, self.slice, self.pad, self.concat]
        makers += [self.indexed, self.windows, self.convolution]
        for _ in range(steps):
            x = self.random.choice(values[-3:] if self.random.random() < 0.7 else values)
            if self.random.random() < 0.05:
                effects.check(e.cast(x, dtypes.int8) < 100, error=ValueError, message="always holds")
            if depth < 2 and self.random.random() < 0.08:
                values += self.control(x, values, depth + 1)
            else:
                made = self.random.choice(makers)(x, values) if x.ndim else self.binary(x, values)
                values.append(made if 0 < made.type.size <= self.LARGEST and made.ndim <= 6 else x)
        return values

    def resized(self, x, shape):
        size, flat = math.prod(shape), v.reshaped(x, (x.type.size,))
        if size > x.type.size:
            copies = -(-size // x.type.size)
            flat = v.reshaped(v.broadcast_to(flat, (copies, x.type.size)), (copies * x.type.size,))
        return v.reshaped(v.slice_axis(flat, 0, 0, size), shape)

    def shaped_like(self, x, values):
        same = [y for y in values if y.type.size == x.type.size]
        if self.random.random() < 0.75 and same:
            return v.reshaped(self.random.choice(same[-4:]), x.shape)
        kept = [self.random.choice([1, dim]) for dim in x.shape]
        return v.broadcast_to(self.resized(self.random.choice(values), kept), x.shape)

    def axes(self, x):
        return tuple(sorted(self.random.sample(range(x.ndim), self.random.randint(1, x.ndim))))

    def binary(self, x, values):
        y = self.shaped_like(x, values)
        operation = self.random.choice([e.add, e.sub, e.mul, e.maximum, lambda x, y: e.select(x < y, -x, y)])
        return bounded(operation(x, y))

    def reduction(self, x, values):
        axes = self.axes(x)
        if self.random.random() < 0.15:
            return bounded(r.cumsum(x, axis=axes[0], reverse=self.random.random() < 0.5))
        if self.random.random() < 0.15:
            return bounded(e.cast(r.argmax(x, axis=axes[0]), x.dtype))
        reduced = self.random.choice([r.reduce_sum, r.reduce_sum, r.reduce_max])(x, axes=axes)
        return bounded(x - v.spread(reduced, axes, x.shape) if self.random.random() < 0.6 else reduced)

    def transpose(self, x, values):
        return v.transpose(x, perm=tuple(self.random.sample(range(x.ndim), x.ndim)))

    def reshape(self, x, values):
        dims, rest = [], x.type.size
        for _ in range(self.random.randrange(4)):
            dims.append(self.random.choice([dim for dim in self.DIMS if rest % dim == 0]))
            rest //= dims[-1]
        return v.reshape(x, shape=tuple(self.random.sample([*dims, rest], len(dims) + 1)))

    def reverse(self, x, values):
        return v.reverse(x, axes=self.axes(x))

    def slice(self, x, values):
        starts = tuple(self.random.choice([0, self.random.randrange(dim)]) for dim in x.shape)
        steps = tuple(self.random.choice([1, 1, 2, 3]) for _ in x.shape)
        sizes = tuple(len(range(*bounds)) for bounds in zip(starts, x.shape, steps))
        return v.slice_(x, starts=starts, sizes=sizes, steps=steps)

    def pad(self, x, values):
        starts, ends = (tuple(self.random.choice([0, 0, 1, 3]) for _ in x.shape) for _ in range(2))
        steps = tuple(self.random.choice([1, 1, 1, 2]) for _ in x.shape)
        shape = tuple(a + (dim - 1) * step + 1 + b for a, dim, step, b in zip(starts, x.shape, steps, ends))
        return v.pad(x, starts=starts, steps=steps, shape=shape, value=2)

    def concat(self, x, values):
        return v.concat(self.shaped_like(x, values), x, axis=self.random.randrange(x.ndim))

    def windows(self, x, values):
        window = tuple(self.random.randint(1, min(dim, 4)) for dim in x.shape[-2:])
        strides = tuple(self.random.randint(1, 3) for _ in window)
        patches = v.windows(x, window=window, strides=strides)
        if self.random.random() < 0.5:
            return r.reduce_max(patches, axes=tuple(range(x.ndim, patches.ndim)))
        return bounded(v.overlap_add(patches, shape=x.shape, strides=strides))

    def indexed(self, x, values):
        axis = self.random.randrange(x.ndim)
        index = e.cast(
            self.resized(self.random.choice(values), (self.random.choice(self.DIMS[:9]),)), dtypes.int64
        )
        picked = indexing.gather(x, index, axis=axis)
        write = self.random.choice([None, indexing.scatter, indexing.scatter_add])
        return (
            bounded(write(x, self.shaped_like(picked, [picked, *values]), index, axis=axis))
            if write
            else picked
        )

    def matmul(self, x, values):
        x = v.reshaped(x, (1, *x.shape)) if x.ndim == 1 else x
        flip_a, flip_b = self.random.random() < 0.5, self.random.random() < 0.5
        sides = (x.shape[-2 if flip_a else -1], self.random.choice(self.DIMS))
        y = self.resized(self.random.choice(values), x.shape[:-2] + (sides[::-1] if flip_b else sides))
        return bounded(matmul(x, y, transpose_a=flip_a, transpose_b=flip_b))

    def convolution(self, x, values):
        if x.dtype.kind != "float":
            return x
        pick = self.random.choice
        if x.ndim != 4:
            sides = pick(self.DIMS[:9]), pick(self.DIMS[:9])
            x = self.resized(x, (pick([1, 3, 16]), pick(self.DIMS[:11]), *sides))
        groups = pick([count for count in (1, 1, 2, x.shape[1]) if x.shape[1] % count == 0])
        padding = (pick([0, 1, 2]), pick([0, 1])), (pick([0, 1]), pick([0, 3]))
        geometry = ConvGeometry((pick([1, 1, 2]), pick([1, 1, 3])), padding, (pick([1, 2]), 1), groups)
        kernel = (groups * pick([1, 2, 5, 16]), x.shape[1] // groups, pick([1, 2, 3]), pick([1, 3]))
        if min(geometry.output_size(x.shape, kernel)) < 1:
            return x
        w = self.resized(pick(values), kernel)
        y = bounded(conv(x, w, geometry=geometry))
        by_input = conv_input_grad(y, w, geometry=geometry, shape=x.shape)
        return bounded(pick([y, by_input, conv_weight_grad(x, y, geometry=geometry, shape=kernel)]))

    def control(self, x, values, depth):
        def region(*carried):
            grown = self.grow([*values, *carried], self.random.randrange(4), depth)
            return [self.shaped_like(like, grown) for like in carried]

        carried = [x, self.random.choice(values)]
        if self.random.random() < 0.5:
            sides = [open_region(lambda: region(*carried)) for _ in range(2)]
            return list(branch(self.resized(x, ()) > 0, *sides))
        start, trips = sources.zeros(TensorType(dtypes.int64)), self.random.randrange(4)
        return list(
            loop([start, *carried], lambda i, *_: i < trips, lambda i, *rest: [i + 1, *region(*rest)])[1:]
        )
