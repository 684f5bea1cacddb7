"""Resizing, and the layout and padding rules that pooling and convolution share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcell.ir.primitives.indexing import gather
from graphcell.ir.primitives.views import reshaped
from graphcell.ir.types import Shape
from graphcell.ir.values import NDArray, Value
from graphcell.tensor import arithmetic, shaping
from graphcell.tensor.arguments import to_choice, to_flag, to_ints
from graphcell.tensor.operands import value_of
from graphcell.tensor.primitive import Primitive

Pair = tuple[int, int]


def to_pair(argument: Any, what: str, minimum: int = 1) -> Pair:
    sizes = to_ints(argument, what, minimum)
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
