"""Pooling layers."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from graphcell.ir.dtypes import int64
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.tensor import operators as P
from graphcell.tensor.tensor import Tensor

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d", "AvgPool1d",
    "AvgPool2d", "MaxPool1d", "MaxPool2d",
]  # fmt: skip


class _Pool(Cell):
    _dimensions: ClassVar[int] = 2

    def _window(
        self, kernel_size: Any, stride: Any, pad_mode: str, padding: Any, data_format: str
    ) -> dict[str, Any]:
        """Keeps the arguments as attributes, and gives them as the operator takes them."""
        if isinstance(padding, str):  # MindSpore 1.7 has `data_format` in this position
            padding, data_format = 0, padding
        if self._dimensions == 1:
            arguments.choice(self, "data_format", data_format, ("NCHW",))
        stride = kernel_size if stride is None else stride
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.pad_mode = arguments.choice(self, "pad_mode", pad_mode, ("valid", "same", "pad"))
        return {
            "kernel_size": self._pair("kernel_size", kernel_size),
            "strides": self._pair("stride", stride),
            "pad_mode": self.pad_mode,
            "padding": self._pair("padding", padding, least=0),
            "data_format": data_format,
        }

    def _pair(self, name: str, value: Any, least: int = 1) -> tuple[int, ...]:
        """A sequence is pooled as an image that is one pixel high."""
        return (least, *arguments.sizes(self, name, value, self._dimensions, least))[-2:]

    def _pooled(self, pool: Any, x: Tensor) -> Tensor:
        return pool(x) if self._dimensions == 2 else pool(arguments.as_image(self, x)).squeeze(2)

    def extend_repr(self) -> str:
        padding = f", padding={self.padding}" if self.pad_mode == "pad" else ""
        return f"kernel_size={self.kernel_size}, stride={self.stride}, pad_mode={self.pad_mode}{padding}"


class MaxPool2d(_Pool):
    """The maximum of each window of images (N, C, H, W). `stride` is 1 by default; None is `kernel_size`.

    With `pad_mode="pad"`, `padding` and `ceil_mode` are as in PyTorch. `return_indices` also gives each
    maximum's position in its flattened channel.
    """

    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        dilation: Any = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        window = self._window(kernel_size, stride, pad_mode, padding, data_format)
        self.return_indices = arguments.flag(self, "return_indices", return_indices)
        if return_indices:
            arguments.choice(self, "data_format", window["data_format"], ("NCHW",))
        operator = P.MaxPoolWithArgmax if return_indices else P.MaxPool
        self.max_pool = operator(**window, dilation=self._pair("dilation", dilation), ceil_mode=ceil_mode)

    def construct(self, x: Tensor) -> Any:
        if not self.return_indices:
            return self._pooled(self.max_pool, x)
        maxima, positions = self.max_pool(x if self._dimensions == 2 else arguments.as_image(self, x))
        positions = positions.astype(int64) % math.prod(x.shape[2:])
        return (maxima, positions) if self._dimensions == 2 else (maxima.squeeze(2), positions.squeeze(2))


class MaxPool1d(MaxPool2d):
    """`MaxPool2d` for sequences (N, C, L)."""

    _dimensions = 1


class AvgPool2d(_Pool):
    """The mean of each window of images (N, C, H, W). `stride` is 1 by default; None is `kernel_size`.

    The padding of `pad_mode="same"` is left out of the mean. With "pad", all else is as in PyTorch.
    """

    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        self.avg_pool = P.AvgPool(
            **self._window(kernel_size, stride, pad_mode, padding, data_format),
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            divisor_override=divisor_override,
        )

    def construct(self, x: Tensor) -> Tensor:
        return self._pooled(self.avg_pool, x)


class AvgPool1d(AvgPool2d):
    """`AvgPool2d` for sequences (N, C, L)."""

    _dimensions = 1


class _AdaptivePool(_Pool):
    _operator: ClassVar[type]

    def __init__(self, output_size: Any) -> None:
        super().__init__()
        self.output_size = output_size
        size = output_size if self._dimensions == 2 else self._pair("output_size", output_size)
        self.pool = self._operator(size)

    def construct(self, x: Tensor) -> Tensor:
        return self._pooled(self.pool, x)

    def extend_repr(self) -> str:
        return f"output_size={self.output_size}"


class AdaptiveAvgPool2d(_AdaptivePool):
    """Averages images (N, C, H, W) down to `output_size`: an int or a pair, in which None keeps a size."""

    _operator = P.AdaptiveAvgPool2D


class AdaptiveAvgPool1d(AdaptiveAvgPool2d):
    """`AdaptiveAvgPool2d` for sequences (N, C, L)."""

    _dimensions = 1


class AdaptiveMaxPool2d(_AdaptivePool):
    """Like `AdaptiveAvgPool2d`, with the maximum of each window."""

    _operator = P.AdaptiveMaxPool2D


class AdaptiveMaxPool1d(AdaptiveMaxPool2d):
    """`AdaptiveMaxPool2d` for sequences (N, C, L)."""

    _dimensions = 1
