"""Operators that move elements along an axis, or between axes, by a fixed rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.primitives.composites import pad_last
from graphcell.ir.primitives.elementwise import cast, select
from graphcell.ir.primitives.indexing import gather
from graphcell.ir.primitives.sources import iota
from graphcell.ir.primitives.views import reshaped, slice_axis, spread
from graphcell.ir.values import Value
from graphcell.tensor import shaping
from graphcell.tensor.arguments import to_axis, to_choice, to_int, to_ints
from graphcell.tensor.operands import common_shape, stretched, value_of
from graphcell.tensor.operators.elementwise import applying
from graphcell.tensor.operators.images import channels_first
from graphcell.tensor.positions import along_axis, integers, require_within
from graphcell.tensor.primitive import Primitive

__all__ = [
    "BatchToSpaceND", "DepthToSpace", "InvertPermutation", "Meshgrid", "MirrorPad", "ReverseSequence",
    "Roll", "SpaceToBatchND", "SpaceToDepth",
]  # fmt: skip


def padded_from_itself(x: Value, paddings: Sequence[Sequence[int]], mode: str) -> Value:
    """Pad the last axes in one of `numpy.pad`'s modes: reflect, symmetric, edge or wrap."""
    for axis, (before, after) in enumerate(paddings, x.ndim - len(paddings)):
        if not before and not after:
            continue
        size = x.shape[axis]
        if not size or (mode != "edge" and max(before, after) > size - (mode == "reflect")):
            raise ValueError(f"axis {axis} is too short for a padding of {(before, after)}")
        sources = np.pad(np.arange(size), (before, after), mode)  # type: ignore[call-overload]
        x = gather(x, value_of(sources, dtypes.int64), axis=axis)
    return x


class MirrorPad(Primitive):
    """(x, paddings): pads with a mirror image, without the edge (REFLECT) or with it (SYMMETRIC)."""

    def __init__(self, mode: str = "REFLECT") -> None:
        self.mode = to_choice(mode, "mode", "REFLECT", "SYMMETRIC")

    def _apply(self, x: Any, paddings: Any) -> Value:
        x = value_of(x)
        pairs = [to_ints(pair, "each padding", minimum=0) for pair in paddings]
        if len(pairs) != x.ndim or any(len(pair) != 2 for pair in pairs):
            raise ValueError(f"needs (before, after) for each axis, not {pairs}")
        return padded_from_itself(x, pairs, self.mode.lower())


class Roll(Primitive):
    """Moves elements along each `axis` by its `shift`. Those that pass the end come back at the start."""

    def __init__(self, shift: Any, axis: Any) -> None:
        self.shift, self.axis = to_ints(shift, "shift"), to_ints(axis, "axis")
        if len(self.shift) != len(self.axis):
            raise ValueError(f"needs one shift for each axis, not {shift} for {axis}")

    def _apply(self, x: Any) -> Value:
        x = value_of(x)
        for shift, given in zip(self.shift, self.axis):
            axis = to_axis(given, x.ndim)
            size = x.shape[axis]
            if cut := -shift % max(size, 1):
                x = shaping.concat([slice_axis(x, axis, cut, size), slice_axis(x, axis, 0, cut)], axis)
        return x


class ReverseSequence(Primitive):
    """(x, seq_lengths): reverses the first seq_lengths[i] steps of each sample i."""

    def __init__(self, seq_dim: int, batch_dim: int = 0) -> None:
        self.seq_dim, self.batch_dim = to_int(seq_dim, "seq_dim"), to_int(batch_dim, "batch_dim")

    def _apply(self, x: Any, seq_lengths: Any) -> Value:
        x, lengths = value_of(x), integers(seq_lengths)
        time, batch = to_axis(self.seq_dim, x.ndim), to_axis(self.batch_dim, x.ndim)
        if time == batch or lengths.shape != (x.shape[batch],):
            raise ValueError("needs two different axes, and a length for each sample")
        require_within(lengths, 0, x.shape[time] + 1, f"the lengths of {x.shape[time]} steps")
        ends = spread(cast(lengths, dtypes.int64), [axis for axis in range(x.ndim) if axis != batch], x.shape)
        steps = iota(type=ends.type, axis=time)
        return along_axis(x, select(steps < ends, ends - 1 - steps, steps), time)


class _Blocks(Primitive):
    def __init__(self, block_size: int) -> None:
        self.block_size = to_int(block_size, "block_size", minimum=1)


class SpaceToDepth(_Blocks):
    """Moves each square block of pixels into the channels, ordered as (row, column, channel)."""

    def _apply(self, x: Any) -> Value:
        x, side = channels_first(x, "NCHW"), self.block_size
        n, c, h, w = x.shape
        if h % side or w % side:
            raise ValueError(f"needs a height and a width that {side} divides")
        blocks = shaping.transpose(reshaped(x, (n, c, h // side, side, w // side, side)), (0, 3, 5, 1, 2, 4))
        return reshaped(blocks, (n, c * side**2, h // side, w // side))


class DepthToSpace(_Blocks):
    """The inverse of `SpaceToDepth`."""

    def _apply(self, x: Any) -> Value:
        x, side = channels_first(x, "NCHW"), self.block_size
        n, c, h, w = x.shape
        if c % side**2:
            raise ValueError(f"needs a number of channels that {side**2} divides")
        blocks = shaping.transpose(reshaped(x, (n, side, side, c // side**2, h, w)), (0, 3, 4, 1, 5, 2))
        return reshaped(blocks, (n, c // side**2, h * side, w * side))


class _BatchBlocks(Primitive):
    """For (N, ..., *spatial), with a block size and a pair of margins for each spatial axis."""

    def __init__(self, block_shape: Any, margins: Any) -> None:
        self.margins = tuple(to_ints(pair, "each margin", minimum=0) for pair in margins)
        sizes = to_ints(block_shape, "block_shape", minimum=1)
        self.block_shape = sizes * len(self.margins) if len(sizes) == 1 else sizes
        if {len(pair) for pair in self.margins} != {2} or len(self.margins) != len(self.block_shape):
            raise ValueError(f"needs (before, after) for each size in {block_shape}, not {margins}")

    def _first_spatial_axis(self, x: Value) -> int:
        if x.ndim <= len(self.block_shape):
            raise ValueError(f"needs a batch axis and {len(self.block_shape)} spatial ones")
        return x.ndim - len(self.block_shape)


class SpaceToBatchND(_BatchBlocks):
    """Pads the last axes, and makes a sample of the elements at each position within their blocks."""

    def __init__(self, block_shape: Any, paddings: Any) -> None:
        super().__init__(block_shape, paddings)

    def _apply(self, x: Any) -> Value:
        x = value_of(x)
        first = self._first_spatial_axis(x)
        x = pad_last(x, tuple((before, after) for before, after in self.margins), 0)
        for axis, block in reversed(list(enumerate(self.block_shape, first))):
            if x.shape[axis] % block:
                raise ValueError(f"needs a padded size on axis {axis} that {block} divides")
            parts = reshaped(x, (*x.shape[:axis], x.shape[axis] // block, block, *x.shape[axis + 1 :]))
            x = shaping.flatten(shaping.move_axes(parts, axis + 1, 0), 0, 1)
        return x


class BatchToSpaceND(_BatchBlocks):
    """The inverse of `SpaceToBatchND`."""

    def __init__(self, block_shape: Any, crops: Any) -> None:
        super().__init__(block_shape, crops)

    def _apply(self, x: Any) -> Value:
        x = value_of(x)
        pairs = zip(self.block_shape, self.margins)
        for axis, (block, (before, after)) in enumerate(pairs, self._first_spatial_axis(x)):
            if x.shape[0] % block or before + after > x.shape[axis] * block:
                raise ValueError(f"needs a batch that the blocks {self.block_shape} divide, and room to crop")
            parts = reshaped(x, (block, x.shape[0] // block, *x.shape[1:]))
            x = shaping.flatten(shaping.move_axes(parts, 0, axis + 1), axis, axis + 1)
            x = slice_axis(x, axis, before, x.shape[axis] - after)
        return x


class Meshgrid(Primitive):
    """NumPy's meshgrid of a tuple of vectors."""

    def __init__(self, indexing: str = "xy") -> None:
        self.indexing = to_choice(indexing, "indexing", "xy", "ij")

    def _apply(self, vectors: Any) -> tuple[Value, ...]:
        values = shaping.values_of(vectors)
        if any(value.ndim != 1 for value in values):
            raise ValueError("needs tensors with one dimension")
        axes = list(range(len(values)))
        axes[:2] = axes[1::-1] if self.indexing == "xy" else axes[:2]
        lines = [reshaped(x, x.shape + (1,) * (len(axes) - 1 - axis)) for x, axis in zip(values, axes)]
        shape = common_shape([line.shape for line in lines])
        return tuple(stretched(line, shape) for line in lines)


def _invert_permutation(permutation: Any) -> tuple[int, ...]:
    order = to_ints(permutation, "each position")
    if sorted(order) != list(range(len(order))):
        raise ValueError(f"{order} is not a permutation of 0 to {len(order) - 1}")
    return tuple(map(order.index, range(len(order))))


InvertPermutation = applying("InvertPermutation", _invert_permutation, "The inverse of a tuple of positions.")
