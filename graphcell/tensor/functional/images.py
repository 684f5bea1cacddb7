"""Pooling and resizing, with PyTorch's arguments."""

from __future__ import annotations

import math
from typing import Any

from graphcell.ir.values import Value
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_choice, to_float, to_int, to_ints
from graphcell.tensor.operands import value_of
from graphcell.tensor.operators.resizing import cubic, linear, nearest, source_positions
from graphcell.tensor.tensor import Tensor, as_tensor, operation, public

__all__ = [
    "adaptive_avg_pool2d", "adaptive_max_pool2d", "avg_pool2d", "interpolate", "max_pool2d",
    "pixel_shuffle", "pixel_unshuffle",
]  # fmt: skip

_SPATIAL_AXES = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


@public
def max_pool2d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    *,
    ceil_mode: bool = False,
) -> Tensor:
    """The maximum of each window of (N, C, H, W). `stride` is `kernel_size` unless given."""
    stride = kernel_size if stride is None else stride
    return P.MaxPool(kernel_size, stride, "pad", padding=padding, dilation=dilation, ceil_mode=ceil_mode)(x)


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
    counting = {"count_include_pad": count_include_pad, "divisor_override": divisor_override or None}
    return P.AvgPool(kernel_size, stride, "pad", padding=padding, ceil_mode=ceil_mode, **counting)(input_x)  # type: ignore[arg-type]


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

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear" or, for images, "area".
    """
    x, mode = value_of(input), to_choice(mode, "mode", "nearest", "nearest-exact", "area", *_SPATIAL_AXES)
    if x.ndim < 3 or _SPATIAL_AXES.get(mode, x.ndim - 2) != x.ndim - 2:
        raise ValueError(f"the mode {mode!r} needs (N, C) and {_SPATIAL_AXES.get(mode, 'some')} more axes")
    if align_corners is not None and mode not in _SPATIAL_AXES:
        raise ValueError(f"align_corners does not apply to the mode {mode!r}")
    sizes, steps = _sizes_and_steps(x.shape[2:], size, scale_factor)
    if mode == "area":
        return value_of(adaptive_avg_pool2d(input, sizes))
    for axis, (new, step) in enumerate(zip(sizes, steps), 2):
        step = 0 if recompute_scale_factor else step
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
    each = list(given) if isinstance(given, tuple | list) else [given] * len(old)
    if len(each) != len(old):
        raise ValueError(f"needs one size or scale factor, or {len(old)} of them, not {given}")
    factors = [to_float(factor, "scale_factor") for factor in each] if size is None else []
    sizes = to_ints([math.floor(n * factor) for n, factor in zip(old, factors)] or each, "each new size", 1)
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
