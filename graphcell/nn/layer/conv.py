"""Convolution layers."""

from __future__ import annotations

from typing import Any

from graphcell.ir.dtypes import DType, float32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.layer import weights
from graphcell.tensor import operators as P
from graphcell.tensor.functional.convolutions import transposed_shape
from graphcell.tensor.tensor import Tensor

__all__ = ["Conv1d", "Conv1dTranspose", "Conv2d", "Conv2dTranspose"]


class Geometry(Cell):
    """What a convolution over `rank` axes keeps of its arguments."""

    has_bias: bool

    def __init__(
        self,
        rank: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any,
        pad_mode: str,
        padding: Any,
        dilation: Any,
        group: int,
    ) -> None:
        super().__init__()
        self.in_channels = arguments.integer(self, "in_channels", in_channels)
        self.out_channels = arguments.integer(self, "out_channels", out_channels)
        self.kernel_size = arguments.sizes(self, "kernel_size", kernel_size, rank)
        self.stride = arguments.sizes(self, "stride", stride, rank)
        self.pad_mode = arguments.choice(self, "pad_mode", pad_mode, ("same", "valid", "pad"))
        self.padding, self._pads = padding, arguments.paddings(self, padding, self.pad_mode, rank)
        self.dilation = arguments.sizes(self, "dilation", dilation, rank)
        self.group = arguments.groups(self, group, in_channels, out_channels)

    def extend_repr(self) -> str:
        return (
            f"in_channels={self.in_channels}, out_channels={self.out_channels}, "
            f"kernel_size={self.kernel_size}, stride={self.stride}, pad_mode={self.pad_mode}, "
            f"padding={self.padding}, dilation={self.dilation}, group={self.group}, has_bias={self.has_bias}"
        )


class _Convolution(Geometry):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int],
        stride: int | tuple[int, int] = 1,
        pad_mode: str = "same",
        padding: int | tuple[int, ...] = 0,
        dilation: int | tuple[int, int] = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = "zeros",
        data_format: str = "NCHW",
        dtype: DType = float32,
    ) -> None:
        geometry = kernel_size, stride, pad_mode, padding, dilation, group
        super().__init__(2, in_channels, out_channels, *geometry)
        self.has_bias = arguments.flag(self, "has_bias", has_bias)
        self.data_format = arguments.choice(self, "data_format", data_format, ("NCHW", "NHWC"))

        self.weight = weights.weight(weight_init, self._weight_shape(), dtype)
        self.bias = weights.bias(bias_init, self.out_channels, dtype) if has_bias else None
        self.bias_add = P.BiasAdd(self.data_format)
        self._add_operator(
            pad_mode=self.pad_mode,
            pad=self._pads,
            stride=self.stride,
            dilation=self.dilation,
            group=self.group,
        )

    def _weight_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def _add_operator(self, **geometry: Any) -> None:
        raise NotImplementedError

    def _biased(self, x: Tensor) -> Tensor:
        return x if self.bias is None else self.bias_add(x, self.bias)


class Conv2d(_Convolution):
    """Cross-correlates images (N, in_channels, H, W) with `weight` (out_channels, in_channels / group, h, w).

    `pad_mode` 'same' gives ceil(size / stride) positions, 'valid' adds no padding, and 'pad' adds
    `padding`: one int, (rows, columns) or (top, bottom, left, right). With `data_format="NHWC"` the
    channels come last, in the weight too.
    """

    def _weight_shape(self) -> tuple[int, ...]:
        inputs, (height, width) = self.in_channels // self.group, self.kernel_size
        if self.data_format == "NHWC":
            return self.out_channels, height, width, inputs
        return self.out_channels, inputs, height, width

    def _add_operator(self, **geometry: Any) -> None:
        self.conv2d = P.Conv2D(self.out_channels, self.kernel_size, data_format=self.data_format, **geometry)

    def construct(self, x: Tensor) -> Tensor:
        return self._biased(self.conv2d(x, self.weight))


class Conv2dTranspose(_Convolution):
    """The transpose of `Conv2d`, with its arguments. `weight` is (in_channels, out_channels / group, h, w).

    `pad_mode` 'same' gives size·stride positions. With 'pad', `padding` and `output_padding` are PyTorch's.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int],
        stride: int | tuple[int, int] = 1,
        pad_mode: str = "same",
        padding: int | tuple[int, ...] = 0,
        dilation: int | tuple[int, int] = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = "zeros",
        *,
        output_padding: int | tuple[int, int] = 0,
        dtype: DType = float32,
    ) -> None:
        geometry = kernel_size, stride, pad_mode, padding, dilation, group
        super().__init__(in_channels, out_channels, *geometry, has_bias, weight_init, bias_init, dtype=dtype)
        self.output_padding = arguments.sizes(self, "output_padding", output_padding, 2, least=0)

    def _weight_shape(self) -> tuple[int, ...]:
        return self.in_channels, self.out_channels // self.group, *self.kernel_size

    def _add_operator(self, **geometry: Any) -> None:
        self.conv2d_transpose = P.Conv2DTranspose(self.in_channels, self.kernel_size, **geometry)

    def construct(self, x: Tensor) -> Tensor:
        shape = transposed_shape(x.shape, self.conv2d_transpose, self.out_channels, self.output_padding)
        return self._biased(self.conv2d_transpose(x, self.weight, shape))


class _OverSequences(_Convolution):
    """Comes before a 2-D layer among the bases, and gives it images and kernels that are one pixel high."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        pad_mode: str = "same",
        padding: int | tuple[int, int] = 0,
        dilation: int = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = "zeros",
        dtype: DType = float32,
    ) -> None:
        if isinstance(weight_init, Tensor) and weight_init.ndim == 3:
            weight_init = weight_init.expand_dims(2)
        pads = 0, 0, *arguments.sizes(self, "padding", padding, 2, least=0)
        geometry = (1, kernel_size), (1, stride), pad_mode, pads, (1, dilation), group
        super().__init__(in_channels, out_channels, *geometry, has_bias, weight_init, bias_init, dtype=dtype)

    def construct(self, x: Tensor) -> Tensor:
        return super().construct(arguments.as_image(self, x)).squeeze(2)


class Conv1d(_OverSequences, Conv2d):
    """`Conv2d` over sequences (N, in_channels, L), as images one pixel high. So is its weight."""


class Conv1dTranspose(_OverSequences, Conv2dTranspose):
    """`Conv2dTranspose` over sequences (N, in_channels, L), as images one pixel high. So is its weight."""
