"""Convolutions, with the weight as an argument."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_int, to_ints
from graphcell.tensor.operators.images import to_pair
from graphcell.tensor.public import public
from graphcell.tensor.tensor import Tensor, as_tensor

__all__ = ["conv1d", "conv2d", "conv_transpose2d"]


def _with_rank(x: Any, ndim: int, what: str) -> Tensor:
    x = as_tensor(x)
    if x.ndim != ndim:
        raise ValueError(f"needs {what} with {ndim} dimensions")
    return x


def sides(padding: Any) -> tuple[int, ...]:
    """(top, bottom, left, right)"""
    amounts = to_ints(padding, "padding", minimum=0)
    return (amounts[0], *amounts, amounts[1]) if len(amounts) == 2 else amounts


def _one(argument: Any, what: str, minimum: int = 1) -> int:
    found = to_ints(argument, what, minimum)
    if len(found) != 1:
        raise ValueError(f"{what} must be one int, not {found}")
    return found[0]


@public
def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    pad_mode: str = "valid",
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlates (N, C, H, W) with a weight (out, C / groups, h, w). `padding` needs pad_mode "pad"."""
    weight = _with_rank(weight, 4, "a weight")
    convolve = P.Conv2D(
        weight.shape[0], weight.shape[2:], 1, pad_mode, sides(padding), stride, dilation, groups
    )
    return convolve(input, weight) if bias is None else P.BiasAdd()(convolve(input, weight), bias)


@public
def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    pad_mode: str = "valid",
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` for sequences (N, C, L) and a weight (out, C / groups, k)."""
    x = _with_rank(input, 3, "an input").expand_dims(2)
    weight = _with_rank(weight, 3, "a weight").expand_dims(2)
    stride, dilation = (1, _one(stride, "stride")), (1, _one(dilation, "dilation"))
    padding = (0, _one(padding, "padding", minimum=0))
    return conv2d(x, weight, bias, stride, pad_mode, padding, dilation, groups).squeeze(2)


def transposed_shape(shape: Sequence[int], operator: P.Conv2DTranspose, channels: int, extra: Any) -> Any:
    """The shape that `operator` gives an input of `shape`. `extra` is added at the bottom and the right."""
    if len(shape) != 4:
        raise ValueError(
            f"A transposed convolution needs an input of shape (N, C, H, W), got {tuple(shape)}."
        )
    sizes = []
    for axis, (size, added) in enumerate(zip(shape[2:], to_pair(extra, "output_padding", minimum=0))):
        stride, reach = operator.stride[axis], (operator.kernel_size[axis] - 1) * operator.dilation[axis] + 1
        if added >= stride or (added and operator.pad_mode != "pad"):
            raise ValueError(
                f"output_padding needs pad_mode='pad', and must be below the stride, got {extra}."
            )
        if operator.pad_mode == "pad":
            sizes.append((size - 1) * stride + reach - sum(operator.pad[2 * axis : 2 * axis + 2]) + added)
        else:
            sizes.append(size * stride + (max(reach - stride, 0) if operator.pad_mode == "valid" else 0))
    return (shape[0], channels, *sizes)


@public
def conv_transpose2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    """The transpose of `conv2d`, as in PyTorch. The weight is (C, out / groups, h, w)."""
    x, weight = as_tensor(input), _with_rank(weight, 4, "a weight")
    settings = {"stride": stride, "dilation": dilation, "group": to_int(groups, "groups", minimum=1)}
    transpose = P.Conv2DTranspose(weight.shape[0], weight.shape[2:], "pad", sides(padding), **settings)
    y = transpose(x, weight, transposed_shape(x.shape, transpose, weight.shape[1] * groups, output_padding))
    return y if bias is None else P.BiasAdd()(y, bias)
