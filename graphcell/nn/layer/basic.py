"""Fully connected layers, dropout, and layers that only rearrange."""

from __future__ import annotations

import math
from typing import Any

from graphcell.ir.dtypes import DType, float32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.layer import weights
from graphcell.nn.layer.activation import get_activation
from graphcell.tensor import operators as P
from graphcell.tensor.tensor import Tensor

__all__ = ["ClipByNorm", "Dense", "Dropout", "Flatten", "Identity", "Linear", "OneHot", "Pad"]


class Dense(Cell):
    """activation(x·weightᵀ + bias), over the last axis of x. `weight` is (out_channels, in_channels)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weight_init: Any = None,
        bias_init: Any = "zeros",
        has_bias: bool = True,
        activation: Any = None,
        dtype: DType = float32,
    ) -> None:
        super().__init__()
        self.in_channels = arguments.integer(self, "in_channels", in_channels)
        self.out_channels = arguments.integer(self, "out_channels", out_channels)
        self.has_bias = arguments.flag(self, "has_bias", has_bias)
        self.weight = weights.weight(weight_init, (self.out_channels, self.in_channels), dtype)
        self.bias = weights.bias(bias_init, self.out_channels, dtype) if has_bias else None
        if activation is None or isinstance(activation, str):
            self.activation = get_activation(activation)
        else:
            self.activation = arguments.function(self, "activation", activation)
        self.matmul = P.MatMul(transpose_b=True)
        self.bias_add = P.BiasAdd()

    def construct(self, x: Tensor) -> Tensor:
        x = arguments.as_tensor(x)
        shape = x.shape
        if shape[-1:] != self.weight.shape[1:]:
            raise ValueError(
                f"{type(self).__name__} needs an input whose last axis is {self.in_channels} for a MatMul "
                f"with its weight of shape {self.weight.shape}, got shape {shape}."
            )
        if len(shape) != 2:
            x = x.reshape((math.prod(shape[:-1]), shape[-1]))
        x = self.matmul(x, self.weight)
        if self.bias is not None:
            x = self.bias_add(x, self.bias)
        if len(shape) != 2:
            x = x.reshape(shape[:-1] + x.shape[1:])
        return x if self.activation is None else self.activation(x)

    def extend_repr(self) -> str:
        return f"in_channels={self.in_channels}, out_channels={self.out_channels}, has_bias={self.has_bias}"


class Linear(Dense):
    """`Dense` with the arguments of MindSpore 2."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: DType = float32,
    ) -> None:
        has_bias = arguments.flag(self, "bias", bias)
        inputs = arguments.integer(self, "in_features", in_features)
        outputs = arguments.integer(self, "out_features", out_features)
        super().__init__(inputs, outputs, weight_init, bias_init, has_bias, dtype=dtype)
        self.in_features, self.out_features = inputs, outputs


class Dropout(Cell):
    """While training, keeps each element with probability `keep_prob` and divides it by that.

    `p`, the probability of dropping one, may be given in its place.
    """

    def __init__(self, keep_prob: float = 0.5, p: float | None = None) -> None:
        super().__init__()
        if p is not None:
            if keep_prob != 0.5:
                raise ValueError(f"Dropout takes 'keep_prob' or 'p', not both, got {keep_prob} and {p}.")
            keep_prob = 1 - arguments.number(self, "p", p, 0, 1, "[)")
        self.keep_prob = arguments.number(self, "keep_prob", keep_prob, 0, 1, "(]")
        self.dropout = P.Dropout(self.keep_prob)

    def construct(self, x: Tensor) -> Tensor:
        return self.dropout(x)[0] if self.training and self.keep_prob < 1 else x

    def extend_repr(self) -> str:
        return f"keep_prob={self.keep_prob}"


class Flatten(Cell):
    """Joins all axes but the first into one."""

    def __init__(self) -> None:
        super().__init__()
        self.flatten = P.Flatten()

    def construct(self, x: Tensor) -> Tensor:
        return self.flatten(x)


class Identity(Cell):
    """Returns its input."""

    def construct(self, x: Any) -> Any:
        return x


class OneHot(Cell):
    """A new axis of length `depth` with `on_value` at each index, and `off_value` elsewhere."""

    def __init__(
        self,
        axis: int = -1,
        depth: int = 1,
        on_value: float = 1.0,
        off_value: float = 0.0,
        dtype: DType = float32,
    ) -> None:
        super().__init__()
        self.depth = arguments.integer(self, "depth", depth)
        self.on_value, self.off_value = Tensor(on_value, dtype), Tensor(off_value, dtype)
        self.onehot = P.OneHot(axis)

    def construct(self, indices: Tensor) -> Tensor:
        return self.onehot(indices, self.depth, self.on_value, self.off_value)


class Pad(Cell):
    """Adds zeros. `paddings` holds (before, after) for each axis."""

    def __init__(self, paddings: tuple[tuple[int, int], ...], mode: str = "CONSTANT") -> None:
        super().__init__()
        arguments.choice(self, "mode", mode, ("CONSTANT",))
        self.pad = P.Pad(paddings)

    def construct(self, x: Tensor) -> Tensor:
        return self.pad(x)


class ClipByNorm(Cell):
    """Scales x down, if need be, so that its L2 norm over `axis` (by default all) is at most `clip_norm`."""

    def __init__(self, axis: int | tuple[int, ...] | None = None) -> None:
        super().__init__()
        self.axis = () if axis is None else axis
        self.reduce_sum = P.ReduceSum(keep_dims=True)
        self.max_op = P.Maximum()
        self.sqrt = P.Sqrt()

    def construct(self, x: Tensor, clip_norm: Tensor | float) -> Tensor:
        x = arguments.as_tensor(x)
        # The root comes after the maximum, because its slope at zero is infinite.
        squares = self.max_op(self.reduce_sum(x * x, self.axis), clip_norm * clip_norm)
        return x * clip_norm / self.sqrt(squares)
