"""Primitives that move elements and compute nothing. Back ends turn them into index arithmetic."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcell.ir.factors import Factors, by_axis, named
from graphcell.ir.primitive import Cotangents, Primitive, Step, partials
from graphcell.ir.primitives.typing_rules import DATA, require, require_alike, require_axes
from graphcell.ir.types import Shape, TensorType
from graphcell.ir.values import NDArray, Value

Ints = tuple[int, ...]
HALO = "an axis along which its windows would cross from one slice into the next"


def reshaped(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else reshape(x, shape=tuple(shape))


def broadcast_to(x: Value, shape: Sequence[int]) -> Value:
    """NumPy's broadcast: missing axes are added in front."""
    if x.shape == tuple(shape):
        return x
    return broadcast(reshaped(x, (1,) * (len(shape) - x.ndim) + x.shape), shape=tuple(shape))


def spread(reduced: Value, axes: Sequence[int], shape: Shape) -> Value:
    """Repeat the result of a reduction along the `axes` that it removed from `shape`."""
    kept = [1 if axis in axes else dim for axis, dim in enumerate(shape)]
    return broadcast_to(reshaped(reduced, kept), shape)


def slice_axis(x: Value, axis: int, start: int, stop: int) -> Value:
    starts = tuple(start if i == axis else 0 for i in range(x.ndim))
    sizes = tuple(stop - start if i == axis else dim for i, dim in enumerate(x.shape))
    return slice_(x, starts=starts, sizes=sizes, steps=(1,) * x.ndim)


# ---------------------------------------------------------------- reshape, broadcast, transpose


def _reshape_type(x: TensorType, shape: Shape) -> TensorType:
    require(math.prod(shape) == x.size, "reshape", f"to {shape} must keep the number of elements", x)
    return x.with_shape(shape)


@functools.lru_cache(maxsize=1024)
def _reshape_factors(x: TensorType, shape: Shape) -> Factors:
    """Two dimensions share a factor if as many elements lie before each: their slices are the same runs."""

    def names(side: str, dims: Shape) -> list[Any]:
        return [math.prod(dims[:i]) if dim > 1 and x.size else (side, i) for i, dim in enumerate(dims)]

    old, new = names("old", x.shape), names("new", shape)
    whole = dict.fromkeys(set(old) ^ set(new), "an axis that it merges into the one before")
    return named([x.shape], [old], [(new, shape)], whole=whole, linear=True)


@functools.lru_cache(maxsize=1024)
def _broadcast_factors(x: TensorType, shape: Shape) -> Factors:
    stretched = [axis if dim == shape[axis] else ("one", axis) for axis, dim in enumerate(x.shape)]
    return named([x.shape], [stretched], [(range(x.ndim), shape)])


def _transpose_factors(x: TensorType, perm: Ints) -> Factors:
    return named([x.shape], [range(x.ndim)], [(perm, _transpose_type(x, perm).shape)], linear=True)


def _broadcast_type(x: TensorType, shape: Shape) -> TensorType:
    valid = len(shape) == x.ndim and all(old in (1, new) for old, new in zip(x.shape, shape))
    require(valid, "broadcast", f"to {shape} can only stretch axes of size 1", x)
    return x.with_shape(shape)


def _broadcast_gradient(g: Value, out: Value, x: Value, shape: Shape) -> Value:
    from graphcell.ir.primitives.reductions import reduce_sum  # each is the other's gradient

    axes = tuple(axis for axis, dim in enumerate(x.shape) if dim != shape[axis])
    return reshaped(reduce_sum(g, axes=axes), x.shape)


def _transpose_type(x: TensorType, perm: Ints) -> TensorType:
    require(sorted(perm) == list(range(x.ndim)), "transpose", f"needs each axis once, not {perm}", x)
    return x.with_shape(x.shape[axis] for axis in perm)


def _reverse_type(x: TensorType, axes: Ints) -> TensorType:
    require_axes("reverse", axes, x)
    return x


reshape: Primitive = Primitive(
    "reshape",
    _reshape_type,
    lambda x, shape: x.reshape(shape),
    partials(lambda g, out, x, shape: reshaped(g, x.shape)),
    factors=_reshape_factors,
)
broadcast: Primitive = Primitive(
    "broadcast",
    _broadcast_type,
    lambda x, shape: np.broadcast_to(x.copy(), shape),
    partials(_broadcast_gradient),
    factors=_broadcast_factors,
)
transpose: Primitive = Primitive(
    "transpose",
    _transpose_type,
    lambda x, perm: x.transpose(perm),
    partials(lambda g, out, x, perm: transpose(g, perm=tuple(map(perm.index, range(x.ndim))))),
    factors=_transpose_factors,
)
reverse: Primitive = Primitive(
    "reverse",
    _reverse_type,
    lambda x, axes: np.flip(x, axes),
    partials(lambda g, out, x, axes: reverse(g, axes=axes)),
    factors=lambda x, axes: by_axis([x], x.shape, axes, "an axis that it reverses"),
)

# ---------------------------------------------------------------- slice, pad, concat


def _fits(starts: Ints, sizes: Ints, steps: Ints, whole: Shape) -> bool:
    return len(starts) == len(sizes) == len(steps) == len(whole) and all(
        start >= 0 and step >= 1 and (size == 0 or start + (size - 1) * step < dim)
        for start, size, step, dim in zip(starts, sizes, steps, whole)
    )


def _index(starts: Ints, sizes: Ints, steps: Ints) -> tuple[slice, ...]:
    return tuple(slice(start, start + size * step, step) for start, size, step in zip(starts, sizes, steps))


def _slice_type(x: TensorType, starts: Ints, sizes: Ints, steps: Ints) -> TensorType:
    require(_fits(starts, sizes, steps, x.shape), "slice", f"of {sizes} from {starts} must fit", x)
    return x.with_shape(sizes)


def _pad_type(x: TensorType, starts: Ints, steps: Ints, shape: Shape, value: Any) -> TensorType:
    require(_fits(starts, x.shape, steps, shape), "pad", f"from {starts} must fit in {shape}", x)
    return x.with_shape(shape)


def _pad(x: NDArray, starts: Ints, steps: Ints, shape: Shape, value: Any) -> NDArray:
    result = np.full(shape, value, x.dtype)
    result[_index(starts, x.shape, steps)] = x
    return result


def _concat_type(*parts: TensorType, axis: int) -> TensorType:
    require_alike("concat", DATA, *parts)
    require_axes("concat", (axis,), parts[0])
    others = {(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}
    require(len(others) == 1, "concat", f"needs shapes that differ only on axis {axis}", *parts)
    shape = parts[0].shape
    return parts[0].with_shape((*shape[:axis], sum(part.shape[axis] for part in parts), *shape[axis + 1 :]))


def _concat_gradient(step: Step, cotangents: Cotangents) -> Cotangents:
    (g,), axis = cotangents, step.params["axis"]
    assert g is not None
    edges = itertools.accumulate((part.shape[axis] for part in step.inputs), initial=0)
    return [
        slice_axis(g, axis, start, stop) if needed else None
        for (start, stop), needed in zip(itertools.pairwise(edges), step.needed)
    ]


def _resized(x: TensorType, shape: Shape, reason: str) -> Factors:
    return by_axis([x], shape, [axis for axis, dim in enumerate(shape) if dim != x.shape[axis]], reason)


def _concat_factors(*parts: TensorType, axis: int) -> Factors:
    return by_axis(parts, _concat_type(*parts, axis=axis).shape, [axis], "the axis that it joins")


# out[i] = x[starts + i * steps], for i below `sizes`.
slice_: Primitive = Primitive(
    "slice",
    _slice_type,
    lambda x, starts, sizes, steps: x[_index(starts, sizes, steps)],
    partials(
        lambda g, out, x, starts, sizes, steps: pad(g, starts=starts, steps=steps, shape=x.shape, value=0)
    ),
    factors=lambda x, sizes, **_: _resized(x, sizes, "an axis that it takes only part of"),
)
# out[starts + i * steps] = x[i], and the rest of `shape` holds the Python number `value`.
pad: Primitive = Primitive(
    "pad",
    _pad_type,
    _pad,
    partials(lambda g, out, x, starts, steps, **_: slice_(g, starts=starts, sizes=x.shape, steps=steps)),
    factors=lambda x, shape, **_: _resized(x, shape, "an axis that it pads"),
)
concat: Primitive = Primitive(
    "concat",
    _concat_type,
    lambda *parts, axis: np.concatenate(parts, axis),
    _concat_gradient,
    factors=_concat_factors,
)

# ---------------------------------------------------------------- sliding windows


def _windows_shape(shape: Shape, window: Ints, strides: Ints) -> Shape:
    lead = len(shape) - len(window)
    counts = [(dim - size) // stride + 1 for dim, size, stride in zip(shape[lead:], window, strides)]
    return (*shape[:lead], *counts, *window)


def _windows_type(x: TensorType, window: Ints, strides: Ints) -> TensorType:
    valid = 0 < len(window) == len(strides) <= x.ndim and min(*window, *strides) >= 1
    valid = valid and all(size <= dim for size, dim in zip(window, x.shape[-len(window) :]))
    require(valid, "windows", f"of {window} must fit in the last axes", x)
    return x.with_shape(_windows_shape(x.shape, window, strides))


def _windows(x: NDArray, window: Ints, strides: Ints) -> NDArray:
    axes = tuple(range(x.ndim - len(window), x.ndim))
    every: Any = np.lib.stride_tricks.sliding_window_view(x, window, axes)
    return every[(..., *[slice(None, None, stride) for stride in strides], *[slice(None)] * len(window))]


def _overlap_add_type(x: TensorType, shape: Shape, strides: Ints) -> TensorType:
    valid = x.shape == _windows_shape(shape, x.shape[len(shape) :], strides)
    require(valid, "overlap_add", f"needs the windows of {shape}", x)
    return x.with_shape(shape)


def _overlap_add(x: NDArray, shape: Shape, strides: Ints) -> NDArray:
    result: Any = np.zeros(shape, np.result_type(x.dtype, np.float32) if x.dtype.kind in "fV" else x.dtype)
    counts = x.shape[len(shape) - len(strides) : len(shape)]
    for offset in np.ndindex(x.shape[len(shape) :]):
        result[(..., *_index(offset, counts, strides))] += x[(..., *offset)]
    return result


def overlapping_axes(image: Shape, window: Ints, strides: Ints) -> list[int]:
    """The axes of `image` that cannot be cut between windows, because those do not tile them exactly."""
    axes = range(len(image) - len(window), len(image))
    return [
        axis for axis, size, stride in zip(axes, window, strides) if size > stride or image[axis] % stride
    ]


def _window_factors(x: TensorType, result: Shape, image: Shape, window: Ints, strides: Ints) -> Factors:
    inside = range(len(image), len(image) + len(window))
    return by_axis([x], result, [*overlapping_axes(image, window, strides), *inside], HALO, x.size)


# out[..., p, k] = x[..., p * strides + k], over the last len(window) axes.
windows: Primitive = Primitive(
    "windows",
    _windows_type,
    _windows,
    partials(lambda g, out, x, window, strides: overlap_add(g, shape=x.shape, strides=strides)),
    factors=lambda x, window, strides: _window_factors(
        x, _windows_shape(x.shape, window, strides), x.shape, window, strides
    ),
)
# The transpose of `windows`: each element of `shape` is the sum of its places in the windows.
overlap_add: Primitive = Primitive(
    "overlap_add",
    _overlap_add_type,
    _overlap_add,
    partials(lambda g, out, x, shape, strides: windows(g, window=x.shape[len(shape) :], strides=strides)),
    factors=lambda x, shape, strides: _window_factors(x, shape, shape, x.shape[len(shape) :], strides),
)
