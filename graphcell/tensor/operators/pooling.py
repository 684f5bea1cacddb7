"""Pooling over windows of a given size, or over as many windows as the result needs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.primitives.composites import max_pool, pad_last
from graphcell.ir.primitives.elementwise import cast
from graphcell.ir.primitives.indexing import gather
from graphcell.ir.primitives.reductions import argmax, reduce_sum
from graphcell.ir.primitives.sources import iota
from graphcell.ir.primitives.views import reshaped, windows
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic, indexing, reducing, shaping
from graphcell.tensor.arguments import to_choice, to_flag, to_int, to_ints
from graphcell.tensor.operands import fitted, value_of
from graphcell.tensor.operators.images import (
    Pair,
    channels_first,
    channels_restored,
    same_padding,
    to_format,
    to_pair,
)
from graphcell.tensor.positions import along_axis
from graphcell.tensor.primitive import Primitive

__all__ = ["AdaptiveAvgPool2D", "AdaptiveMaxPool2D", "AvgPool", "MaxPool", "MaxPoolWithArgmax"]

Padding = tuple[Pair, ...]
_NO_PADDING = ((0, 0), (0, 0))


class _Pool(Primitive):
    dilation: Pair = (1, 1)

    def __init__(
        self, kernel_size: Any, strides: Any, pad_mode: str, data_format: str, padding: Any, ceil_mode: bool
    ) -> None:
        self.kernel_size, self.strides = to_pair(kernel_size, "kernel_size"), to_pair(strides, "strides")
        self.pad_mode = to_choice(pad_mode, "pad_mode", "valid", "same", *["pad"] * (padding is not None))
        self.data_format, self.ceil_mode = to_format(data_format), to_flag(ceil_mode, "ceil_mode")
        self.padding = to_pair(0 if padding is None else padding, "padding", minimum=0)
        if (any(self.padding) or ceil_mode) and self.pad_mode != "pad":
            raise ValueError(f"padding and ceil_mode need pad_mode='pad', not {pad_mode!r}")
        if any(2 * pad > taps for pad, taps in zip(self.padding, self.kernel_size)):
            raise ValueError(f"padding can be at most half of kernel_size {kernel_size}, not {padding}")

    @property
    def _reach(self) -> tuple[int, ...]:
        return tuple((taps - 1) * gap + 1 for taps, gap in zip(self.kernel_size, self.dilation))

    def _image(self, x: Any) -> tuple[Value, Padding]:
        """The image as NCHW, and its padding."""
        image = channels_first(x, self.data_format)
        if image.dtype.kind != "float":
            raise TypeError("needs an image of floats")
        if self.pad_mode == "same":
            return image, same_padding(image.shape, self._reach, self.strides)
        return image, tuple(map(self._pads, image.shape[2:], self._reach, self.strides, self.padding))

    def _pads(self, size: int, reach: int, stride: int, pad: int) -> Pair:
        room = size + 2 * pad - reach
        overhang = -room % stride if self.ceil_mode else 0
        if room + overhang < 0:
            raise ValueError(f"a window of {self._reach} does not fit in the image")
        starts_in_image = room + overhang < size + pad
        return pad, pad + overhang * starts_in_image

    def _windows(self, x: Value, padding: Padding, fill: float) -> Value:
        patches = windows(pad_last(x, padding, fill), window=self._reach, strides=self.strides)
        return indexing.read(patches, (..., *[slice(None, None, gap) for gap in self.dilation]))


class MaxPool(_Pool):
    """The maximum of each window. With `pad_mode="pad"` and a `padding`, all else is as in PyTorch."""

    def __init__(
        self,
        kernel_size: Any = 1,
        strides: Any = 1,
        pad_mode: str = "valid",
        data_format: str = "NCHW",
        *,
        padding: Any = None,
        ceil_mode: bool = False,
        dilation: Any = 1,
    ) -> None:
        super().__init__(kernel_size, strides, pad_mode, data_format, padding, ceil_mode)
        self.dilation = to_pair(dilation, "dilation")

    def _apply(self, x: Any) -> Any:
        image, padding = self._image(x)
        if self.dilation == (1, 1):
            pooled = max_pool(image, window=self.kernel_size, strides=self.strides, padding=padding)
        else:
            pooled = _first_maximum(shaping.flatten(self._windows(image, padding, -math.inf), 4), 4)
        return channels_restored(pooled, self.data_format)


def _first_maximum(x: Value, axis: int) -> Value:
    """In a tie the gradient goes to one element, as in `max_pool`."""
    return shaping.squeeze(along_axis(x, reducing.argmax(x, axis, True), axis), axis)


class MaxPoolWithArgmax(MaxPool):
    """Also gives each maximum's position in its own image, flattened as (channel, row, column)."""

    def _apply(self, x: Any) -> tuple[Value, Value]:
        image, padding = self._image(x)
        winner = argmax(shaping.flatten(self._windows(image, padding, -math.inf), 4), axis=4)
        width = self.kernel_size[1]
        taps = arithmetic.floor_divide(winner, width), arithmetic.floor_mod(winner, width)
        position = iota(type=winner.type, axis=1)
        for i, tap in enumerate(taps):
            line = iota(type=winner.type, axis=2 + i) * self.strides[i] + tap * self.dilation[i]
            line = arithmetic.maximum(line - padding[i][0], 0)  # padding ties with -inf
            position = position * image.shape[2 + i] + line
        return super()._apply(x), channels_restored(cast(position, dtypes.int32), self.data_format)


class AvgPool(_Pool):
    """The mean of each window. Padding is left out of it, but for `padding` with `count_include_pad`."""

    def __init__(
        self,
        kernel_size: Any = 1,
        strides: Any = 1,
        pad_mode: str = "valid",
        data_format: str = "NCHW",
        *,
        padding: Any = None,
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, strides, pad_mode, data_format, padding, ceil_mode)
        self.count_include_pad = to_flag(count_include_pad, "count_include_pad")
        self.divisor = None if divisor_override is None else to_int(divisor_override, "divisor_override", 1)

    def _apply(self, x: Any) -> Value:
        image, padding = self._image(x)
        wide = cast(image, dtypes.accumulator(image.dtype))
        counted = self.padding if self.count_include_pad else (0, 0)
        left_out = tuple((before - pad, after - pad) for (before, after), pad in zip(padding, counted))
        count: Any = self.divisor or math.prod(self.kernel_size)
        if left_out != _NO_PADDING and self.divisor is None:
            ones = fitted(1, wide.type.with_shape(n + 2 * pad for n, pad in zip(image.shape[2:], counted)))
            count = reduce_sum(self._windows(ones, left_out, 0), axes=(2, 3))
        mean = arithmetic.divide(reduce_sum(self._windows(wide, padding, 0), axes=(4, 5)), count)
        return channels_restored(cast(mean, image.dtype), self.data_format)


class _AdaptivePool(Primitive):
    def __init__(self, output_size: Any) -> None:
        sizes = output_size if isinstance(output_size, tuple | list) else (output_size,) * 2
        to_ints([size for size in sizes if size is not None], "output_size", minimum=1)
        if len(sizes) != 2:
            raise ValueError(f"output_size must be an int or (height, width), not {output_size}")
        self.output_size = tuple(sizes)

    def _apply(self, x: Any) -> Value:
        x = value_of(x)
        if x.ndim not in (3, 4) or x.dtype.kind != "float" or not all(x.shape[-2:]):
            raise ValueError("needs images of floats, (N, C, H, W) or (C, H, W), that are not empty")
        return arithmetic.formula(self._pooled)(x)

    def _pooled(self, x: Value) -> Value:
        for axis in (x.ndim - 1, x.ndim - 2):
            old = x.shape[axis]
            new = self.output_size[axis - x.ndim] or old
            starts, stops = np.arange(new) * old // new, -(-np.arange(1, new + 1) * old // new)
            lines = starts[:, None] + np.arange((stops - starts).max())
            if old % new:  # a short window repeats its last line
                grouped = gather(x, value_of(np.minimum(lines, stops[:, None] - 1), dtypes.int64), axis=axis)
            else:
                grouped = reshaped(x, (*x.shape[:axis], *lines.shape, *x.shape[axis + 1 :]))
            inside = (lines < stops[:, None]).reshape(lines.shape + (1,) * (x.ndim - 1 - axis))
            x = self._reduced(grouped, axis + 1, inside)
        return x

    def _reduced(self, grouped: Value, axis: int, inside: Any) -> Value:
        raise NotImplementedError


class AdaptiveAvgPool2D(_AdaptivePool):
    """The means of windows that are sized to give `output_size`, in which None keeps a size."""

    def _reduced(self, grouped: Value, axis: int, inside: Any) -> Value:
        if inside.all():
            return reducing.mean(grouped, axis)
        total = reducing.total(arithmetic.where(inside, grouped, 0), axis)
        return arithmetic.divide(total, inside.sum(1))


class AdaptiveMaxPool2D(_AdaptivePool):
    """The maxima of windows that are sized to give `output_size`, in which None keeps a size."""

    def _reduced(self, grouped: Value, axis: int, inside: Any) -> Value:
        return _first_maximum(grouped, axis)
