"""The layout and padding rules that pooling, resizing and convolution share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from graphcell.ir.types import Shape
from graphcell.ir.values import Value
from graphcell.tensor import shaping
from graphcell.tensor.arguments import to_choice, to_ints
from graphcell.tensor.operands import value_of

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
