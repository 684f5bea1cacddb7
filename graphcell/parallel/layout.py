"""How a tensor lies on the devices."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from graphcell.ir.primitives.collectives import Axes, Axis, extent, position
from graphcell.ir.types import Shape, StackDType, TensorType, stack_of
from graphcell.ir.values import NDArray


class Layout(NamedTuple):
    """Each dimension is cut along some axes of the device grid, and the tensor is repeated along the rest.

    Along the `partial` axes each device holds one term, and `combine` merges them into the value.
    """

    dims: tuple[Axes, ...]
    partial: Axes = ()
    combine: str = ""

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(map(extent, self.dims))

    @property
    def slices(self) -> int:
        return math.prod(self.counts)

    @property
    def axes(self) -> Axes:
        return (*itertools.chain(*self.dims), *self.partial)

    def fits(self, shape: Shape) -> bool:
        """Whether it cuts a tensor of `shape` into equal slices."""
        return len(shape) == len(self.dims) and not any(dim % n for dim, n in zip(shape, self.counts))

    def part(self, shape: Shape, rank: int) -> tuple[slice, ...]:
        """The part of a tensor of `shape` that `rank` holds."""
        sizes = [dim // extent(axes) for dim, axes in zip(shape, self.dims)]
        starts = [position(axes, rank) * size for axes, size in zip(self.dims, sizes)]
        return tuple(slice(start, start + size) for start, size in zip(starts, sizes))

    def cut(self, whole: NDArray, rank: int) -> NDArray:
        """A copy of the part that `rank` holds."""
        return np.array(whole[self.part(whole.shape, rank)], order="C")

    def assemble(self, parts: Sequence[NDArray]) -> NDArray:
        """The whole tensor, from each rank's part."""
        whole = np.empty([dim * n for dim, n in zip(parts[0].shape, self.counts)], parts[0].dtype)
        for rank, part in enumerate(parts):
            whole[self.part(whole.shape, rank)] = part
        return whole


def replicated(ndim: int) -> Layout:
    return Layout(((),) * ndim)


@functools.lru_cache(maxsize=1 << 14)
def local_type(type: TensorType, layout: Layout) -> TensorType:
    """The type of one device's part."""
    if isinstance(type.dtype, StackDType):
        return stack_of(local_type(type.dtype.element, layout))
    return type.with_shape(dim // count for dim, count in zip(type.shape, layout.counts))


def grid(counts: Iterable[int], devices: int) -> list[Axes]:
    """One axis for each count, filled by the ranks in row-major order. What is left over comes last."""
    found: list[Axes] = []
    for count in counts:
        devices //= count
        found.append((Axis(devices, count),) if count > 1 else ())
    return found


def joined(axes: Iterable[Axis]) -> Axes:
    """The same axes in their shortest spelling, so that equal layouts compare equal."""
    found: list[Axis] = []
    for axis in axes:
        if found and found[-1].stride == axis.stride * axis.size:
            axis = Axis(axis.stride, found.pop().size * axis.size)
        if axis.size > 1:
            found.append(axis)
    return tuple(found)


def unordered(axes: Iterable[Axis]) -> Axes:
    """The one spelling of a group whose order does not matter."""
    return joined(sorted(axes, reverse=True))


def fitted(axes: Axes, limit: int) -> Axes:
    """The longest leading part of `axes` whose extent divides `limit`."""
    found = []
    for stride, size in axes:
        part = math.gcd(size, limit)
        found.append(Axis(stride * size // part, part))
        limit //= part
        if part < size:
            break
    return joined(found)


def cuts(axes: Iterable[Axis]) -> list[int] | None:
    """The strides of the coarsest grid that has all of `axes`, or None: 3 x 4 and 2 x 6 share no grid."""
    strides = sorted({edge for stride, size in axes for edge in (stride, stride * size)})
    return None if any(b % a for a, b in itertools.pairwise(strides)) else strides


def refined(axes: Axes, strides: Sequence[int]) -> Axes:
    """`axes` as the axes of the grid with these `strides`."""
    pieces = [Axis(a, b // a) for a, b in itertools.pairwise(strides)][::-1]
    return tuple(piece for stride, size in axes for piece in pieces if stride <= piece.stride < stride * size)


def are_independent(axes: Axes) -> bool:
    """Whether they are different axes of one grid."""
    return all(b.stride % (a.stride * a.size) == 0 for a, b in itertools.pairwise(sorted(axes)))


def unused(axes: Axes, devices: int) -> Axes:
    """The axes along which something that is cut along `axes` is repeated."""
    strides = cuts((*axes, Axis(1, devices)))
    assert strides is not None
    taken = refined(axes, strides)
    return joined(axis for axis in refined((Axis(1, devices),), strides) if axis not in taken)
