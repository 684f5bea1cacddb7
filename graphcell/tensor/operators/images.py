"""Pooling and resizing, and the layout and padding rules that they share with convolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.primitives.composites import max_pool, pad_last
from graphcell.ir.primitives.elementwise import cast
from graphcell.ir.primitives.indexing import gather
from graphcell.ir.primitives.reductions import argmax, reduce_sum
from graphcell.ir.primitives.sources import iota
from graphcell.ir.primitives.views import reshaped, windows
from graphcell.ir.types import Shape
from graphcell.ir.values import NDArray, Value
from graphcell.tensor import arithmetic, shaping
from graphcell.tensor.arguments import to_choice, to_flag, to_ints
from graphcell.tensor.operands import fitted, value_of
from graphcell.tensor.primitive import Primitive

Pair = tuple[int, int]


def to_pair(argument: Any, what: str) -> Pair:
    sizes = to_ints(argument, what, minimum=1)
    if len(sizes) not in (1, 2) and (len(sizes) != 4 or sizes[:2] != (1, 1)):
        raise ValueError(f"{what} must be an int, (height, width) or (1, 1, height, width), not {sizes}")
    return sizes[-2:][0], sizes[-1]


def to_format(data_format: Any) -> str:
    return to_choice(data_format, "data_format", "NCHW", "NHWC")


def channels_first(images: Any, data_format: str) -> Value:
    x = value_of(images)
    if x.ndim != 4:
        raise ValueError(f"needs four dimensions, {data_format}")
    return shaping.transpose(x, (0, 3, 1, 2)) if data_format == "NHWC" else x


def channels_restored(x: Value, data_format: str) -> Value:
    return shaping.transpose(x, (0, 2, 3, 1)) if data_format == "NHWC" else x


def same_padding(image: Shape, window: Sequence[int], strides: Pair) -> tuple[Pair, Pair]:
    """What makes the output ceil(size / stride) large. An odd pixel goes to the bottom or the right."""
    rows, columns = (
        max((math.ceil(size / stride) - 1) * stride + reach - size, 0)
        for size, reach, stride in zip(image[2:], window, strides)
    )
    return (rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2)


class _Pool(Primitive):
    def __init__(
        self, kernel_size: Any = 1, strides: Any = 1, pad_mode: str = "valid", data_format: str = "NCHW"
    ) -> None:
        self.kernel_size, self.strides = to_pair(kernel_size, "kernel_size"), to_pair(strides, "strides")
        self.pad_mode = to_choice(pad_mode, "pad_mode", "valid", "same")
        self.data_format = to_format(data_format)

    def _image(self, x: Any) -> tuple[Value, tuple[Pair, Pair]]:
        """The image as NCHW, and its padding."""
        image = channels_first(x, self.data_format)
        if image.dtype.kind != "float":
            raise TypeError("needs an image of floats")
        if self.pad_mode == "same":
            return image, same_padding(image.shape, self.kernel_size, self.strides)
        if any(reach > size for reach, size in zip(self.kernel_size, image.shape[2:])):
            raise ValueError(f"a window of {self.kernel_size} does not fit in the image")
        return image, ((0, 0), (0, 0))

    def _windows(self, x: Value, padding: tuple[Pair, Pair], fill: float) -> Value:
        return windows(pad_last(x, padding, fill), window=self.kernel_size, strides=self.strides)


class MaxPool(_Pool):
    def _apply(self, x: Any) -> Any:
        image, padding = self._image(x)
        pooled = max_pool(image, window=self.kernel_size, strides=self.strides, padding=padding)
        return channels_restored(pooled, self.data_format)


class MaxPoolWithArgmax(MaxPool):
    """Also gives each maximum's position in its own image, flattened as (channel, row, column)."""

    def _apply(self, x: Any) -> tuple[Value, Value]:
        image, padding = self._image(x)
        patches = self._windows(image, padding, -math.inf)
        winner = argmax(shaping.flatten(patches, 4), axis=4)
        channel, row, column = (iota(type=winner.type, axis=axis) for axis in (1, 2, 3))
        row = row * self.strides[0] + arithmetic.floor_divide(winner, self.kernel_size[1]) - padding[0][0]
        column = column * self.strides[1] + arithmetic.floor_mod(winner, self.kernel_size[1]) - padding[1][0]
        row, column = arithmetic.maximum(row, 0), arithmetic.maximum(column, 0)  # padding ties with -inf
        position = (channel * image.shape[2] + row) * image.shape[3] + column
        return super()._apply(x), channels_restored(cast(position, dtypes.int32), self.data_format)


class AvgPool(_Pool):
    """Padding is not counted in the average."""

    def _apply(self, x: Any) -> Value:
        image, padding = self._image(x)
        wide = cast(image, dtypes.accumulator(image.dtype))
        count: Any = math.prod(self.kernel_size)
        if padding != ((0, 0), (0, 0)):
            ones = fitted(1, wide.type.with_shape(image.shape[2:]))
            count = reduce_sum(self._windows(ones, padding, 0), axes=(2, 3))
        mean = arithmetic.divide(reduce_sum(self._windows(wide, padding, 0), axes=(4, 5)), count)
        return channels_restored(cast(mean, image.dtype), self.data_format)


class _Resize(Primitive):
    def __init__(self, size: Any, align_corners: bool = False) -> None:
        self.size, self.align_corners = to_pair(size, "size"), to_flag(align_corners, "align_corners")

    def _apply(self, x: Any) -> Value:
        image = channels_first(x, "NCHW")
        for axis, new in zip((2, 3), self.size):
            old, ends = image.shape[axis], int(self.align_corners and new > 1)
            if not old:
                raise ValueError("cannot resize an image with no pixels")
            image = self._resampled(image, axis, np.arange(new) * (old - ends) / (new - ends))
        return image

    def _resampled(self, x: Value, axis: int, sources: NDArray) -> Value:
        raise NotImplementedError


def _lines(x: Value, axis: int, sources: NDArray) -> Value:
    return gather(x, value_of(np.minimum(sources, x.shape[axis] - 1).astype(np.int64)), axis=axis)


class ResizeNearestNeighbor(_Resize):
    def _resampled(self, x: Value, axis: int, sources: NDArray) -> Value:
        return _lines(x, axis, sources + 0.5 * self.align_corners)


class ResizeBilinear(_Resize):
    def _resampled(self, x: Value, axis: int, sources: NDArray) -> Value:
        (x,) = arithmetic.as_floats(x)
        before, after = _lines(x, axis, sources), _lines(x, axis, sources + 1)
        weight = reshaped(value_of(sources % 1, x.dtype), (len(sources), 1)[: 4 - axis])
        return before + arithmetic.multiply(after - before, weight)
