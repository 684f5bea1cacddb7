"""Fully connected layers, dropout, and layers that only rearrange."""

from __future__ import annotations

import math
from typing import Any

from graphcell.ir.dtypes import DType, accumulator, float32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.layer import weights
from graphcell.nn.layer.activation import as_activation
from graphcell.nn.reporting import warn
from graphcell.tensor import functional as F
from graphcell.tensor import operators as P
from graphcell.tensor.tensor import Tensor

__all__ = [
    "ClipByNorm", "Dense", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "Flatten", "Identity", "Linear",
    "MatMul", "Norm", "OneHot", "Pad", "Tril", "Triu", "Unflatten",
]  # fmt: skip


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
        self.activation = as_activation(self, activation)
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

    `p`, the probability of dropping one, may be given in its place. `dtype` has no effect, as in MindSpore.
    """

    def __init__(self, keep_prob: float = 0.5, p: float | None = None, dtype: DType = float32) -> None:
        super().__init__()
        if p is not None:
            if keep_prob != 0.5:
                raise ValueError(f"Dropout takes 'keep_prob' or 'p', not both, got {keep_prob} and {p}.")
            keep_prob = 1 - arguments.number(self, "p", p, 0, 1, "[)")
        self.keep_prob = arguments.number(self, "keep_prob", keep_prob, 0, 1, "(]")
        if p is None and keep_prob < 0.5:
            warn(
                f"Dropout({keep_prob}) keeps that share of its input, as in MindSpore, where PyTorch's drops "
                f"it. Write Dropout(p={keep_prob}) to drop it, or Dropout(p={1 - keep_prob:g}) to keep it."
            )
        self.dropout = P.Dropout(self.keep_prob)

    def construct(self, x: Tensor) -> Tensor:
        return self.dropout(x)[0] if self.training and self.keep_prob < 1 else x

    def extend_repr(self) -> str:
        return f"keep_prob={self.keep_prob}"


class Dropout2d(Dropout):
    """`Dropout` of whole channels of (N, C, ...). `p` is the probability of dropping one."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p=p)
        self.dropout = P.Dropout2D(self.keep_prob)


class Dropout1d(Dropout2d):
    """`Dropout2d` for sequences (N, C, L)."""


class Dropout3d(Dropout2d):
    """`Dropout2d` for volumes (N, C, D, H, W)."""


class Flatten(Cell):
    """Joins the axes from `start_dim` to `end_dim`: by default all but the first."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.axes = tuple(
            arguments.integer(self, "an axis", axis, least=None) for axis in (start_dim, end_dim)
        )
        self.flatten = P.Flatten()

    def construct(self, x: Tensor) -> Tensor:
        if self.axes == (1, -1):
            return self.flatten(x)
        return F.flatten(x, start_dim=self.axes[0], end_dim=self.axes[1])


class Unflatten(Cell):
    """Turns one axis into several, of the sizes `unflattened_size`."""

    def __init__(self, axis: int, unflattened_size: tuple[int, ...]) -> None:
        super().__init__()
        self.axis, self.unflattened_size = arguments.integer(self, "axis", axis, least=None), unflattened_size

    def construct(self, x: Tensor) -> Tensor:
        return F.unflatten(x, self.axis, self.unflattened_size)


class MatMul(Cell):
    """NumPy's matmul, after swapping the last two axes of the operands that are to be transposed."""

    def __init__(self, transpose_x1: bool = False, transpose_x2: bool = False) -> None:
        super().__init__()
        self.transpose_x1 = arguments.flag(self, "transpose_x1", transpose_x1)
        self.transpose_x2 = arguments.flag(self, "transpose_x2", transpose_x2)

    def construct(self, x1: Tensor, x2: Tensor) -> Tensor:
        left = F.swapaxes(x1, -2, -1) if self.transpose_x1 and x1.ndim > 1 else x1
        return F.matmul(left, F.swapaxes(x2, -2, -1) if self.transpose_x2 and x2.ndim > 1 else x2)


class Norm(Cell):
    """The L2 norm over `axis`, by default over everything."""

    def __init__(self, axis: int | tuple[int, ...] = (), keep_dims: bool = False) -> None:
        super().__init__()
        self.norm = P.LpNorm(axis, 2, keep_dims)

    def construct(self, x: Tensor) -> Tensor:
        return self.norm(x)


class Tril(Cell):
    """(x, k=0): zeroes what is above diagonal k of the last two axes."""

    def construct(self, x: Tensor, k: int = 0) -> Tensor:
        return F.tril(x, k)


class Triu(Cell):
    """(x, k=0): zeroes what is below diagonal k of the last two axes."""

    def construct(self, x: Tensor, k: int = 0) -> Tensor:
        return F.triu(x, k)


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
    """`paddings` holds (before, after) for each axis. `mode` is "CONSTANT", "REFLECT" or "SYMMETRIC"."""

    def __init__(self, paddings: tuple[tuple[int, int], ...], mode: str = "CONSTANT") -> None:
        super().__init__()
        self.mode = arguments.choice(self, "mode", mode, ("CONSTANT", "REFLECT", "SYMMETRIC"))
        self.paddings = P.Pad(paddings).paddings
        self.pad = P.Pad(paddings) if self.mode == "CONSTANT" else P.MirrorPad(self.mode)

    def construct(self, x: Tensor) -> Tensor:
        return self.pad(x) if self.mode == "CONSTANT" else self.pad(x, self.paddings)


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
        if x.dtype.kind != "float":
            x = x.astype(float32)
        wide = x.astype(accumulator(x.dtype), copy=False)  # the squares would overflow float16
        limit = Tensor(clip_norm, wide.dtype)
        # The root comes after the maximum, because its slope at zero is infinite.
        norm = self.sqrt(self.max_op(self.reduce_sum(wide * wide, self.axis), limit * limit))
        return (wide * limit / norm.masked_fill(norm == 0, 1)).astype(x.dtype, copy=False)
