"""Convolution layers."""

from __future__ import annotations

from typing import Any

from graphcell.ir.dtypes import DType, float32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.layer import weights
from graphcell.tensor import operators as P
from graphcell.tensor.tensor import Tensor

__all__ = ["Conv1d", "Conv2d"]


class Conv2d(Cell):
    """Cross-correlates images (N, in_channels, H, W) with `weight` (out_channels, in_channels / group, h, w).

    `pad_mode` 'same' gives ceil(size / stride) positions, 'valid' adds no padding, and 'pad' adds
    `padding`: one int, or (top, bottom, left, right).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int],
        stride: int | tuple[int, int] = 1,
        pad_mode: str = "same",
        padding: int | tuple[int, int, int, int] = 0,
        dilation: int | tuple[int, int] = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = "zeros",
        data_format: str = "NCHW",
        dtype: DType = float32,
    ) -> None:
        super().__init__()
        self.in_channels = arguments.integer(self, "in_channels", in_channels)
        self.out_channels = arguments.integer(self, "out_channels", out_channels)
        self.kernel_size = arguments.sizes(self, "kernel_size", kernel_size, 2)
        self.stride = arguments.sizes(self, "stride", stride, 2)
        self.pad_mode = arguments.choice(self, "pad_mode", pad_mode, ("same", "valid", "pad"))
        self.padding = padding
        self.dilation = arguments.sizes(self, "dilation", dilation, 2)
        self.group = arguments.integer(self, "group", group)
        self.has_bias = arguments.flag(self, "has_bias", has_bias)
        arguments.choice(self, "data_format", data_format, ("NCHW",))
        pads = arguments.sizes(self, "padding", padding, 4, least=0)
        if any(pads) and self.pad_mode != "pad":
            raise ValueError(f"{type(self).__name__}: 'padding' needs pad_mode='pad', got {pad_mode!r}.")
        if in_channels % group or out_channels % group:
            raise ValueError(
                f"{type(self).__name__}: 'group' must divide both numbers of channels, "
                f"got {group} for {in_channels} and {out_channels}."
            )

        shape = (self.out_channels, self.in_channels // self.group, *self.kernel_size)
        self.weight = weights.weight(weight_init, shape, dtype)
        self.bias = weights.bias(bias_init, self.out_channels, dtype) if has_bias else None
        self.conv2d = P.Conv2D(
            self.out_channels,
            self.kernel_size,
            pad_mode=self.pad_mode,
            pad=pads,
            stride=self.stride,
            dilation=self.dilation,
            group=self.group,
        )
        self.bias_add = P.BiasAdd()

    def construct(self, x: Tensor) -> Tensor:
        x = self.conv2d(x, self.weight)
        return x if self.bias is None else self.bias_add(x, self.bias)

    def extend_repr(self) -> str:
        return (
            f"in_channels={self.in_channels}, out_channels={self.out_channels}, "
            f"kernel_size={self.kernel_size}, stride={self.stride}, pad_mode={self.pad_mode}, "
            f"padding={self.padding}, dilation={self.dilation}, group={self.group}, has_bias={self.has_bias}"
        )


class Conv1d(Conv2d):
    """`Conv2d` over sequences (N, in_channels, L), as images one pixel high. So is its weight."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        pad_mode: str = "same",
        padding: int = 0,
        dilation: int = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = "zeros",
        dtype: DType = float32,
    ) -> None:
        if isinstance(weight_init, Tensor) and weight_init.ndim == 3:
            weight_init = weight_init.expand_dims(2)
        super().__init__(
            *(in_channels, out_channels, (1, kernel_size), (1, stride), pad_mode, (0, 0, padding, padding)),
            *((1, dilation), group, has_bias, weight_init, bias_init),
            dtype=dtype,
        )

    def construct(self, x: Tensor) -> Tensor:
        if x.ndim != 3:
            raise ValueError(f"Conv1d needs an input of shape (N, C, L), got {x.shape}.")
        return super().construct(arguments.as_tensor(x).expand_dims(2)).squeeze(2)
