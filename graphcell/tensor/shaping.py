"""Functions that rearrange elements. They take values and the user's unchecked axes and shapes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from graphcell.ir.primitives import views
from graphcell.ir.primitives.views import broadcast_to, reshaped, slice_axis
from graphcell.ir.values import Value
from graphcell.tensor.arguments import kind_of, to_axes, to_axis, to_choice, to_ints
from graphcell.tensor.operands import common_dtype, stretched, value_of


def reshape(x: Value, shape: Any) -> Value:
    sizes = to_ints(shape, "each size in a shape", minimum=-1)
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) > 1:
        raise ValueError(f"only one size can be -1, not two as in {sizes}")
    result = [x.type.size // known if size == -1 and known else size for size in sizes]
    if -1 in result or math.prod(result) != x.type.size:
        raise ValueError(f"cannot arrange {x.type.size} elements in the shape {sizes}")
    return reshaped(x, result)


def transpose(x: Value, perm: Any) -> Value:
    given = to_ints(perm, "an axis")
    axes = tuple(to_axis(axis, x.ndim) for axis in given)
    if sorted(axes) != list(range(x.ndim)):
        raise ValueError(f"the permutation {given} must name each of the {x.ndim} axes once")
    return x if axes == tuple(range(x.ndim)) else views.transpose(x, perm=axes)


def swap_axes(x: Value, first: Any, second: Any) -> Value:
    perm, first, second = list(range(x.ndim)), to_axis(first, x.ndim), to_axis(second, x.ndim)
    perm[first], perm[second] = second, first
    return transpose(x, perm)


def move_axes(x: Value, source: Any, destination: Any) -> Value:
    """NumPy's moveaxis."""
    moved, places = ([to_axis(a, x.ndim) for a in to_ints(axes, "an axis")] for axes in (source, destination))
    if not len(moved) == len(places) == len(set(places)):
        raise ValueError(f"needs one distinct destination for each axis, not {destination} for {source}")
    perm = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved)):
        perm.insert(place, axis)
    return transpose(x, perm)


def expand_dims(x: Value, axis: Any) -> Value:
    axis = to_axis(axis, x.ndim + 1)
    return reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def squeeze(x: Value, axis: Any) -> Value:
    named = axis is not None and to_ints(axis, "an axis")
    axes = to_axes(axis, x.ndim)
    if named and any(x.shape[axis] != 1 for axis in axes):
        raise ValueError(f"can only drop axes of size 1, not {named}")
    return reshaped(x, [size for axis, size in enumerate(x.shape) if size != 1 or axis not in axes])


def flatten(x: Value, start: Any = 0, end: Any = -1) -> Value:
    """Merge the axes from `start` to `end`, both included."""
    shape = x.shape or (1,)
    start, end = to_axis(start, len(shape)), to_axis(end, len(shape))
    if start > end:
        raise ValueError(f"the first axis to merge, {start}, comes after the last, {end}")
    return reshaped(x, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


def flatten_in_order(x: Value, order: Any, start: Any, end: Any) -> Value:
    """In the order "F", the axes are reversed first."""
    is_reversed = to_choice(order, "order", "C", "F") == "F"
    return flatten(transpose(x, range(x.ndim)[::-1]) if is_reversed else x, start, end)


def expand(x: Value, shape: Any) -> Value:
    """Broadcast to `shape`, in which -1 keeps a size."""
    sizes = to_ints(shape, "each size in a shape", minimum=-1)
    added = len(sizes) - x.ndim
    if -1 in sizes[: max(added, 0)]:
        raise ValueError(f"a new axis has no size for -1 to keep, in {sizes}")
    return stretched(x, tuple(x.shape[i - added] if size == -1 else size for i, size in enumerate(sizes)))


def tile(x: Value, multiples: Any) -> Value:
    counts = to_ints(multiples, "each multiple", minimum=0)
    pairs = list(itertools.zip_longest(counts[::-1], x.shape[::-1], fillvalue=1))[::-1]
    spaced = reshaped(x, [dim for count, size in pairs for dim in ((size,) if count == 1 else (1, size))])
    wide = [dim for count, size in pairs for dim in ((size,) if count == 1 else (count, size))]
    return reshaped(broadcast_to(spaced, wide), [count * size for count, size in pairs])


def values_of(tensors: Any) -> list[Value]:
    """A sequence of tensors, promoted to one dtype."""
    if not isinstance(tensors, tuple | list):
        raise TypeError(f"needs a tuple or list of tensors, not {kind_of(tensors)}")
    if not tensors:
        raise ValueError("needs at least one tensor")
    values = [value_of(tensor) for tensor in tensors]
    dtype = common_dtype(*values)
    return [value_of(value, dtype) for value in values]


def concat(parts: Sequence[Value], axis: Any) -> Value:
    axis = to_axis(axis, parts[0].ndim)
    return views.concat(*parts, axis=axis) if len(parts) > 1 else parts[0]


def stack(parts: Sequence[Value], axis: Any) -> Value:
    if len({part.shape for part in parts}) > 1:
        raise ValueError("needs tensors of one shape")
    return concat([expand_dims(part, axis) for part in parts], axis)


def split(x: Value, axis: int, sizes: Sequence[int]) -> tuple[Value, ...]:
    if sum(sizes) != x.shape[axis]:
        raise ValueError(f"parts of sizes {tuple(sizes)} do not add up to axis {axis}")
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return tuple(slice_axis(x, axis, start, stop) for start, stop in edges)


def unstack(x: Value, axis: Any) -> tuple[Value, ...]:
    axis = to_axis(axis, x.ndim)
    return tuple(squeeze(part, axis) for part in split(x, axis, [1] * x.shape[axis]))
