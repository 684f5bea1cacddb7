"""Matrix products and convolutions. They do not promote: both inputs have one dtype."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from graphcell.ir.primitives.contractions import ConvGeometry, conv, conv_input_grad
from graphcell.ir.types import Shape
from graphcell.ir.values import Value
from graphcell.tensor import shaping
from graphcell.tensor.arguments import to_choice, to_flag, to_int, to_ints, to_shape
from graphcell.tensor.arithmetic import batch_matmul
from graphcell.tensor.operands import value_of
from graphcell.tensor.operators.images import (
    channels_first,
    channels_restored,
    same_padding,
    to_format,
    to_pair,
)
from graphcell.tensor.primitive import Primitive

__all__ = [
    "BatchMatMul", "Conv2D", "Conv2DBackpropInput", "Conv2DTranspose", "DepthwiseConv2dNative", "MatMul",
]  # fmt: skip


class BatchMatMul(Primitive):
    """The product over the last two axes. The others broadcast."""

    _casts = "floats"

    def __init__(self, transpose_a: bool = False, transpose_b: bool = False) -> None:
        self.transpose_a = to_flag(transpose_a, "transpose_a")
        self.transpose_b = to_flag(transpose_b, "transpose_b")

    def _apply(self, a: Any, b: Any) -> Value:
        return batch_matmul(value_of(a), value_of(b), self.transpose_a, self.transpose_b)


class MatMul(BatchMatMul):
    """The product of two matrices."""

    def _apply(self, a: Any, b: Any) -> Value:
        a, b = value_of(a), value_of(b)
        if not a.ndim == b.ndim == 2:
            raise ValueError("needs two matrices; BatchMatMul and `@` take other ranks")
        return super()._apply(a, b)


class _Convolution(Primitive):
    """The kernel is (out, in / group, height, width), or (out, height, width, in / group) for NHWC."""

    _casts = "floats"

    def __init__(
        self,
        out_channel: int,
        kernel_size: Any,
        mode: int = 1,
        pad_mode: str = "valid",
        pad: Any = 0,
        stride: Any = 1,
        dilation: Any = 1,
        group: int = 1,
        data_format: str = "NCHW",
    ) -> None:
        if mode != 1:
            raise ValueError(f"mode must be 1, cross-correlation, not {mode!r}")
        self.out_channel = to_int(out_channel, "out_channel", minimum=1)
        self.kernel_size = to_pair(kernel_size, "kernel_size")
        self.pad_mode = to_choice(pad_mode, "pad_mode", "valid", "same", "pad")
        self.stride, self.dilation = to_pair(stride, "stride"), to_pair(dilation, "dilation")
        self.group = to_int(group, "group", minimum=1)
        self.data_format = to_format(data_format)
        pads = to_ints(pad, "pad", minimum=0)
        self.pad = pads * 4 if len(pads) == 1 else pads
        if len(self.pad) != 4:
            raise ValueError(f"pad must be an int or (top, bottom, left, right), not {pad}")
        if any(self.pad) and self.pad_mode != "pad":
            raise ValueError(f"pad must be 0 unless pad_mode is 'pad', not {pad}")

    def _kernel(self, weight: Any) -> Value:
        kernel = channels_first(weight, self.data_format)
        if (kernel.shape[0], kernel.shape[2:]) != (self.out_channel, self.kernel_size):
            raise ValueError(f"needs {self.out_channel} kernels of size {self.kernel_size}")
        return kernel

    def _geometry(self, image: Shape) -> ConvGeometry:
        top, bottom, left, right = self.pad
        padding = ((top, bottom), (left, right))
        if self.pad_mode == "same":
            reach = [(taps - 1) * gap + 1 for taps, gap in zip(self.kernel_size, self.dilation)]
            padding = same_padding(image, reach, self.stride)
        return ConvGeometry(self.stride, padding, self.dilation, self.group)


class Conv2D(_Convolution):
    """(x, weight): cross-correlates images with a weight of shape (out, in / group, height, width)."""

    def _apply(self, x: Any, weight: Any) -> Value:
        image = channels_first(x, self.data_format)
        result = conv(image, self._kernel(weight), geometry=self._geometry(image.shape))
        return channels_restored(result, self.data_format)


class Conv2DBackpropInput(_Convolution):
    """The transpose of the Conv2D with these attributes, whose input has the shape `input_size`."""

    def __init__(
        self,
        out_channel: int,
        kernel_size: Any,
        pad_mode: str = "valid",
        pad: Any = 0,
        pad_list: Any = None,
        mode: int = 1,
        stride: Any = 1,
        dilation: Any = 1,
        group: int = 1,
        data_format: str = "NCHW",
    ) -> None:
        if pad_list is not None:
            pad_mode, pad = "pad", pad_list
        super().__init__(out_channel, kernel_size, mode, pad_mode, pad, stride, dilation, group, data_format)

    def _apply(self, dout: Any, weight: Any, input_size: Any) -> Value:
        shape = to_shape(input_size)
        if len(shape) != 4:
            raise ValueError(f"input_size must have four sizes, not {shape}")
        if self.data_format == "NHWC":
            shape = (shape[0], shape[3], *shape[1:3])
        dout, kernel = channels_first(dout, self.data_format), self._kernel(weight)
        result = conv_input_grad(dout, kernel, geometry=self._geometry(shape), shape=shape)
        return channels_restored(result, self.data_format)


class Conv2DTranspose(Conv2DBackpropInput):
    """The same as `Conv2DBackpropInput`."""


class DepthwiseConv2dNative(_Convolution):
    """Each channel has `channel_multiplier` kernels of its own: (multiplier, channels, height, width)."""

    def __init__(
        self,
        channel_multiplier: int,
        kernel_size: Any,
        mode: int = 3,
        pad_mode: str = "valid",
        pad: Any = 0,
        stride: Any = 1,
        dilation: Any = 1,
        group: int = 1,
    ) -> None:
        if (mode, group) != (3, 1):
            raise ValueError(f"mode must be 3 and group 1, not {mode!r} and {group!r}")
        super().__init__(channel_multiplier, kernel_size, 1, pad_mode, pad, stride, dilation)

    def _apply(self, x: Any, weight: Any) -> Value:
        image, kernel = channels_first(x, self.data_format), self._kernel(weight)
        if kernel.shape[1] != image.shape[1]:
            raise ValueError("needs kernels for each of the image's channels")
        kernel = shaping.reshape(shaping.swap_axes(kernel, 0, 1), (-1, 1, *self.kernel_size))
        return conv(image, kernel, geometry=replace(self._geometry(image.shape), groups=image.shape[1]))
