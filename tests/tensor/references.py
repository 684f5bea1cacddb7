"""Slow, plain definitions of the operators that NumPy and SciPy lack. Nothing here uses graphcell."""

import math

import numpy as np
from scipy import ndimage


def same_pads(size, reach, stride):
    total = max((-(-size // stride) - 1) * stride + reach - size, 0)
    return total // 2, total - total // 2


def conv2d(x, w, stride=(1, 1), pads=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    reach = [(taps - 1) * gap + 1 for taps, gap in zip(w.shape[2:], dilation)]
    if pads == "same":
        pads = tuple(map(same_pads, x.shape[2:], reach, stride))
    x = np.pad(x, ((0, 0), (0, 0), *pads))
    size = [(whole - span) // step + 1 for whole, span, step in zip(x.shape[2:], reach, stride)]
    out = np.zeros((len(x), len(w), *size), x.dtype)
    for n, o, i, j in np.ndindex(out.shape):
        first = o // (len(w) // groups) * w.shape[1]
        patch = x[n, first : first + w.shape[1], i * stride[0] :, j * stride[1] :]
        out[n, o, i, j] = (patch[:, : reach[0] : dilation[0], : reach[1] : dilation[1]] * w[o]).sum()
    return out


def conv2d_transpose(g, w, shape, **options):
    """Element by element, from <conv(x), g> = <x, transpose(g)>."""
    basis = np.eye(np.prod(shape), dtype=g.dtype).reshape(-1, *shape)
    return np.array([(conv2d(unit, w, **options) * g).sum() for unit in basis]).reshape(shape)


def pool(reduce, x, window, stride, same=False):
    """`reduce` sees only the pixels of each window that are inside the image."""
    pads = [same_pads(size, window, stride) if same else (0, 0) for size in x.shape[2:]]
    size = [(whole + sum(pad) - window) // stride + 1 for whole, pad in zip(x.shape[2:], pads)]
    out = np.zeros((*x.shape[:2], *size), x.dtype)
    for n, c, i, j in np.ndindex(out.shape):
        top, left = i * stride - pads[0][0], j * stride - pads[1][0]
        out[n, c, i, j] = reduce(x[n, c, max(top, 0) : top + window, max(left, 0) : left + window])
    return out


def max_pool_with_argmax(x, window, stride, same):
    """For distinct pixels, each of which can be found by its value."""
    values = pool(np.max, x, window, stride, same)
    found = [[image.ravel().tolist().index(v) for v in best.ravel()] for image, best in zip(x, values)]
    return values, np.array(found, np.int32).reshape(values.shape)


def resize(x, size, align_corners, order):
    scales = [(old - align_corners) / (new - align_corners) for old, new in zip(x.shape[2:], size)]
    grid = np.meshgrid(*[np.arange(new) * scale for new, scale in zip(size, scales)], indexing="ij")
    grid = np.floor(grid) if order == 0 and not align_corners else grid
    planes = [
        ndimage.map_coordinates(p, grid, order=order, mode="nearest") for p in x.reshape(-1, *x.shape[2:])
    ]
    return np.array(planes).reshape(*x.shape[:2], *size)


def standardised(x, axes, epsilon):
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return (x - mean) / np.sqrt(variance + epsilon), mean, variance


def updated(x, index, values, ufunc=None):
    x = x.copy()
    if ufunc is None:
        x[index] = values
    else:
        ufunc.at(x, index, values)
    return x


def top_k(x, k):
    order = np.argsort(-x, axis=-1, kind="stable")[..., :k]
    return np.take_along_axis(x, order, -1), order.astype(np.int32)


def sort(x, axis, descending):
    order = np.argsort(-x if descending else x, axis=axis, kind="stable")
    return np.take_along_axis(x, order, axis), order.astype(np.int32)


def cumsum(x, axis, exclusive, reverse):
    count = x.shape[axis]
    earlier = np.tri(count, k=-int(exclusive), dtype=x.dtype)
    sums = np.moveaxis(x, axis, -1) @ (earlier if reverse else earlier.T)
    return np.moveaxis(sums, -1, axis)


def adaptive_pool(reduce, x, size):
    def spans(old, new):
        return [slice(math.floor(i * old / new), math.ceil((i + 1) * old / new)) for i in range(new)]

    rows, columns = map(spans, x.shape[2:], size)
    return np.moveaxis([[reduce(x[..., r, c], axis=(2, 3)) for c in columns] for r in rows], (0, 1), (2, 3))


# Optimizers' steps at a rate of 0.1: (weight, two states, gradient) gives the new weight and states.


def adagrad(w, squares, _, g, l1=0.0, l2=0.0):
    squares = squares + g**2
    rate = 0.1 / np.sqrt(squares)
    moved = w - rate * g
    return np.sign(moved) * np.maximum(abs(moved) - rate * l1, 0) / (1 + rate * l2), squares


def adam_weight_decay(w, m, v, g):
    m, v = 0.9 * m + 0.1 * g, 0.8 * v + 0.2 * g**2
    return w * (1 - 0.1 * 0.3) - 0.1 * m / (np.sqrt(v) + 0.01), m, v


def adamax(w, m, v, g):
    m, v = 0.9 * m + 0.1 * g, np.maximum(0.8 * v, abs(g))
    return w - 0.2 * m / (v + 0.01), m, v


def adadelta(w, squares, steps, g):
    squares = 0.9 * squares + 0.1 * g**2
    step = g * np.sqrt((steps + 0.01) / (squares + 0.01))
    return w - 0.1 * step, squares, 0.9 * steps + 0.1 * step**2


def rmsprop(w, square, velocity, g):
    square = 0.9 * square + 0.1 * g**2
    velocity = 0.8 * velocity + 0.1 * g / np.sqrt(square + 0.01)
    return w - velocity, square, velocity


def ftrl(w, squares, z, g):
    grown = squares + g**2
    z = z + g - (np.sqrt(grown) - np.sqrt(squares)) / 0.1 * w
    return np.where(abs(z) > 1, (np.sign(z) - z) / (np.sqrt(grown) / 0.1 + 0.6), 0), grown, z
