"""Pooling layers."""

from __future__ import annotations

from typing import Any

from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.tensor import operators as P
from graphcell.tensor.tensor import Tensor

__all__ = ["AvgPool2d", "MaxPool2d"]


class _Pool2d(Cell):
    def __init__(self, kernel_size: Any, stride: Any, pad_mode: str, data_format: str) -> None:
        super().__init__()
        arguments.sizes(self, "kernel_size", kernel_size, 2)
        arguments.sizes(self, "stride", stride, 2)
        arguments.choice(self, "data_format", data_format, ("NCHW",))
        self.pad_mode = arguments.choice(self, "pad_mode", pad_mode, ("valid", "same"))
        self.kernel_size, self.stride = kernel_size, stride

    def extend_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, pad_mode={self.pad_mode}"


class MaxPool2d(_Pool2d):
    """The maximum of each window of images (N, C, H, W). `stride` is 1 unless given."""

    def __init__(
        self, kernel_size: Any = 1, stride: Any = 1, pad_mode: str = "valid", data_format: str = "NCHW"
    ) -> None:
        super().__init__(kernel_size, stride, pad_mode, data_format)
        self.max_pool = P.MaxPool(kernel_size, stride, pad_mode)

    def construct(self, x: Tensor) -> Tensor:
        return self.max_pool(x)


class AvgPool2d(_Pool2d):
    """The mean of each window of images (N, C, H, W), padding left out. `stride` is 1 unless given."""

    def __init__(
        self, kernel_size: Any = 1, stride: Any = 1, pad_mode: str = "valid", data_format: str = "NCHW"
    ) -> None:
        super().__init__(kernel_size, stride, pad_mode, data_format)
        self.avg_pool = P.AvgPool(kernel_size, stride, pad_mode)

    def construct(self, x: Tensor) -> Tensor:
        return self.avg_pool(x)
