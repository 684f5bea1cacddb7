"""A linear layer, a BatchNorm and an activation as one Cell."""

from __future__ import annotations

from typing import Any

from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.layer.activation import LeakyReLU, as_activation
from graphcell.nn.layer.basic import Dense
from graphcell.nn.layer.conv import Conv2d
from graphcell.nn.layer.normalization import BatchNorm1d, BatchNorm2d
from graphcell.tensor.tensor import Tensor

__all__ = ["Conv2dBnAct", "DenseBnAct"]


class _Combined(Cell):
    def _add_tail(self, norm: Cell | None, activation: Any, alpha: float) -> None:
        self.batchnorm = norm
        found = as_activation(self, activation)
        is_leaky = isinstance(activation, str) and isinstance(found, LeakyReLU)
        self.activation = LeakyReLU(alpha) if is_leaky else found

    def _tail(self, x: Tensor) -> Tensor:
        x = x if self.batchnorm is None else self.batchnorm(x)
        return x if self.activation is None else self.activation(x)


class Conv2dBnAct(_Combined):
    """`Conv2d`, then `BatchNorm2d` if `has_bn`, then `activation`. `alpha` is the slope of "leakyrelu"."""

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
        has_bn: bool = False,
        momentum: float = 0.997,
        eps: float = 1e-5,
        activation: Any = None,
        alpha: float = 0.2,
    ) -> None:
        super().__init__()
        geometry = kernel_size, stride, pad_mode, padding, dilation, group
        self.conv = Conv2d(in_channels, out_channels, *geometry, has_bias, weight_init, bias_init)
        self.has_bn = arguments.flag(self, "has_bn", has_bn)
        self._add_tail(BatchNorm2d(out_channels, eps, momentum) if has_bn else None, activation, alpha)

    def construct(self, x: Tensor) -> Tensor:
        return self._tail(self.conv(x))


class DenseBnAct(_Combined):
    """`Dense`, then `BatchNorm1d` if `has_bn`, then `activation`. `alpha` is the slope of "leakyrelu"."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weight_init: Any = None,
        bias_init: Any = "zeros",
        has_bias: bool = True,
        has_bn: bool = False,
        momentum: float = 0.9,
        eps: float = 1e-5,
        activation: Any = None,
        alpha: float = 0.2,
    ) -> None:
        super().__init__()
        self.dense = Dense(in_channels, out_channels, weight_init, bias_init, has_bias)
        self.has_bn = arguments.flag(self, "has_bn", has_bn)
        self._add_tail(BatchNorm1d(out_channels, eps, momentum) if has_bn else None, activation, alpha)

    def construct(self, x: Tensor) -> Tensor:
        return self._tail(self.dense(x))
