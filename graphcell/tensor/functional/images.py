"""Pooling, resizing and rearranging images, with PyTorch's arguments."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphcell.ir.primitives.composites import pad_last
from graphcell.ir.primitives.views import windows
from graphcell.ir.values import Value
from graphcell.tensor import indexing, shaping
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_choice, to_flag, to_float, to_int, to_ints
from graphcell.tensor.operands import value_of
from graphcell.tensor.operators.images import channels_first, to_pair
from graphcell.tensor.operators.resizing import cubic, linear, nearest, source_positions
from graphcell.tensor.public import operation, public
from graphcell.tensor.tensor import Tensor, as_tensor

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d", "avg_pool1d",
    "avg_pool2d", "channel_shuffle", "interpolate", "max_pool2d", "pixel_shuffle", "pixel_unshuffle",
    "unfold",
]  # fmt: skip

# Between sizes in such a ratio, PyTorch leaves the given scale factor aside.
_EXACT_RATIOS = {"nearest": (1, 2), "linear": (1,), "bilinear": (1,), "trilinear": (1,)}
_SPATIAL_AXES = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


@public
def max_pool2d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    return_indices: bool = False,
    ceil_mode: bool = False,
) -> Any:
    """The maximum of each window of (N, C, H, W). `stride` is `kernel_size` unless given.

    With `return_indices`, also its int64 position among the H·W pixels of its channel.
    """
    kind = P.MaxPoolWithArgmax if to_flag(return_indices, "return_indices") else P.MaxPool
    stride = kernel_size if stride is None else stride
    pooled = kind(kernel_size, stride, "pad", padding=padding, dilation=dilation, ceil_mode=ceil_mode)(x)
    if not return_indices:
        return pooled
    return pooled[0], pooled[1].long() % math.prod(as_tensor(x).shape[2:])


@public
def avg_pool2d(
    input_x: Any,
    kernel_size: Any = 1,
    stride: Any = 1,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of (N, C, H, W). `stride` is 1 unless given, as in MindSpore."""
    pool = P.AvgPool(
        kernel_size,
        stride,
        "pad",
        padding=padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor_override=divisor_override or None,
    )
    return pool(input_x)


def _as_row(sequences: Any) -> Tensor:
    x = as_tensor(sequences)
    if x.ndim != 3:
        raise ValueError("needs sequences of shape (N, C, L)")
    return x.expand_dims(2)


@public
def avg_pool1d(
    input_x: Any,
    kernel_size: int = 1,
    stride: int = 1,
    padding: int = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`avg_pool2d` for sequences (N, C, L)."""
    window, strides, margins = (1, kernel_size), (1, stride), (0, padding)
    return avg_pool2d(_as_row(input_x), window, strides, margins, ceil_mode, count_include_pad).squeeze(2)


@public
def adaptive_avg_pool1d(input: Any, output_size: int) -> Tensor:
    """Averages sequences (N, C, L) down to `output_size`."""
    return adaptive_avg_pool2d(_as_row(input), (1, *to_ints(output_size, "output_size"))).squeeze(2)


@public
def adaptive_max_pool1d(input: Any, output_size: int) -> Tensor:
    """Takes maxima of sequences (N, C, L) down to `output_size`."""
    return adaptive_max_pool2d(_as_row(input), (1, *to_ints(output_size, "output_size"))).squeeze(2)


@public
def adaptive_avg_pool2d(input: Any, output_size: Any) -> Tensor:
    """Averages images down to `output_size`."""
    return P.AdaptiveAvgPool2D(output_size)(input)


@public
def adaptive_max_pool2d(input: Any, output_size: Any) -> Tensor:
    """Takes maxima down to `output_size`."""
    return P.AdaptiveMaxPool2D(output_size)(input)


@operation
def interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Value:
    """Resizes (N, C, ...) to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear" or "area".
    """
    x, mode = value_of(input), to_choice(mode, "mode", "nearest", "nearest-exact", "area", *_SPATIAL_AXES)
    if x.ndim < 3 or _SPATIAL_AXES.get(mode, x.ndim - 2) != x.ndim - 2:
        raise ValueError(f"the mode {mode!r} needs (N, C) and {_SPATIAL_AXES.get(mode, 'some')} more axes")
    if align_corners is not None and mode not in _SPATIAL_AXES:
        raise ValueError(f"align_corners does not apply to the mode {mode!r}")
    sizes, steps = _sizes_and_steps(x.shape[2:], size, scale_factor)
    if mode == "area":
        return value_of((adaptive_avg_pool1d if x.ndim == 3 else adaptive_avg_pool2d)(input, sizes))
    for axis, (new, step) in enumerate(zip(sizes, steps), 2):
        is_exact = any(new == ratio * x.shape[axis] for ratio in _EXACT_RATIOS.get(mode, ()))
        step = 0 if recompute_scale_factor or is_exact else step
        sources = source_positions(x.shape[axis], new, bool(align_corners), mode != "nearest", step)
        if mode in _SPATIAL_AXES:
            x = (cubic if mode == "bicubic" else linear)(x, axis, sources)
        else:
            x = nearest(x, axis, sources + 0.5 * (mode == "nearest-exact"))
    return x


def _sizes_and_steps(old: tuple[int, ...], size: Any, scale_factor: Any) -> tuple[Any, list[float]]:
    if (size is None) == (scale_factor is None):
        raise ValueError("needs either size or scale_factor")
    given = scale_factor if size is None else size
    given = given.tolist() if isinstance(given, Tensor | np.ndarray) else given
    each = list(given) if isinstance(given, tuple | list) else [given] * len(old)
    if len(each) != len(old):
        raise ValueError(f"needs one size or scale factor, or {len(old)} of them, not {given}")
    factors = [to_float(factor, "scale_factor") for factor in each] if size is None else []
    scaled = [math.floor(n * factor) for n, factor in zip(old, factors)]
    sizes = to_ints(scaled or each, "each new size", minimum=1)
    return sizes, [1 / factor for factor in factors] or [0.0] * len(old)


@public
def pixel_shuffle(input: Any, upscale_factor: int) -> Tensor:
    """(..., C·r², H, W) to (..., C, H·r, W·r), for the factor r."""
    x, r = as_tensor(input), to_int(upscale_factor, "upscale_factor", minimum=1)
    if x.ndim < 3 or x.shape[-3] % r**2:
        raise ValueError(f"needs images with a number of channels that {r**2} divides")
    *batch, c, h, w = x.shape
    blocks = x.reshape(math.prod(batch) * c // r**2, r, r, h, w).transpose(0, 3, 1, 4, 2)
    return blocks.reshape(*batch, c // r**2, h * r, w * r)


@public
def pixel_unshuffle(input: Any, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    x, r = as_tensor(input), to_int(downscale_factor, "downscale_factor", minimum=1)
    if x.ndim < 3 or x.shape[-2] % r or x.shape[-1] % r:
        raise ValueError(f"needs images with a height and a width that {r} divides")
    *batch, c, h, w = x.shape
    blocks = x.reshape(math.prod(batch) * c, h // r, r, w // r, r).transpose(0, 2, 4, 1, 3)
    return blocks.reshape(*batch, c * r**2, h // r, w // r)


@public
def channel_shuffle(x: Any, groups: int) -> Tensor:
    """Interleaves `groups` runs of the channels of (N, C, ...)."""
    x, groups = as_tensor(x), to_int(groups, "groups", minimum=1)
    if x.ndim < 3 or x.shape[1] % groups:
        raise ValueError(f"needs an input of shape (N, C, ...) in which {groups} divides C")
    return x.unflatten(1, (groups, x.shape[1] // groups)).swapaxes(1, 2).reshape(x.shape)


@operation
def unfold(input: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Value:
    """Each window of (N, C, H, W) as a column of (N, C·h·w, windows)."""
    taps, gaps = to_pair(kernel_size, "kernel_size"), to_pair(dilation, "dilation")
    margins = tuple((margin, margin) for margin in to_pair(padding, "padding", minimum=0))
    image = pad_last(channels_first(input, "NCHW"), margins, 0)
    reach = tuple((count - 1) * gap + 1 for count, gap in zip(taps, gaps))
    if reach[0] > image.shape[2] or reach[1] > image.shape[3]:
        raise ValueError(f"a window of {reach} does not fit in the image")
    patches = windows(image, window=reach, strides=to_pair(stride, "stride"))
    patches = indexing.read(patches, (..., *[slice(None, None, gap) for gap in gaps]))
    return shaping.flatten(shaping.flatten(shaping.transpose(patches, (0, 1, 4, 5, 2, 3)), 4), 1, 3)
