"""Layers that resize, shuffle or pad images."""

from __future__ import annotations

from typing import Any

from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.tensor import functional as F
from graphcell.tensor import operators as P
from graphcell.tensor.tensor import Tensor

__all__ = [
    "ChannelShuffle", "ConstantPad1d", "ConstantPad2d", "PixelShuffle", "PixelUnshuffle", "ReflectionPad1d",
    "ReflectionPad2d", "ReplicationPad1d", "ReplicationPad2d", "ResizeBilinear", "Upsample", "ZeroPad2d",
]  # fmt: skip


class Upsample(Cell):
    """`ops.interpolate` as a layer."""

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        if (size is None) == (scale_factor is None):
            raise ValueError("Upsample needs either 'size' or 'scale_factor'.")
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def construct(self, x: Tensor) -> Tensor:
        return F.interpolate(
            x, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )


class ResizeBilinear(Cell):
    """`ops.ResizeBilinear`, with the size or a whole scale factor given in the call."""

    def __init__(self, half_pixel_centers: bool = False) -> None:
        super().__init__()
        self.half_pixel_centers = arguments.flag(self, "half_pixel_centers", half_pixel_centers)

    def construct(
        self, x: Tensor, size: Any = None, scale_factor: int | None = None, align_corners: bool = False
    ) -> Tensor:
        if (size is None) == (scale_factor is None):
            raise ValueError("ResizeBilinear needs either 'size' or 'scale_factor'.")
        size = size if scale_factor is None else [n * scale_factor for n in x.shape[2:]]
        return P.ResizeBilinear(size, align_corners, self.half_pixel_centers)(x)


class PixelShuffle(Cell):
    """(..., C·r², H, W) to (..., C, H·r, W·r), for the factor r."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = arguments.integer(self, "upscale_factor", upscale_factor)

    def construct(self, x: Tensor) -> Tensor:
        return F.pixel_shuffle(x, self.upscale_factor)


class PixelUnshuffle(Cell):
    """The inverse of `PixelShuffle`."""

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = arguments.integer(self, "downscale_factor", downscale_factor)

    def construct(self, x: Tensor) -> Tensor:
        return F.pixel_unshuffle(x, self.downscale_factor)


class ChannelShuffle(Cell):
    """Interleaves `groups` runs of the channels of (N, C, ...)."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = arguments.integer(self, "groups", groups)

    def construct(self, x: Tensor) -> Tensor:
        if x.ndim < 2 or x.shape[1] % self.groups:
            raise ValueError(
                f"ChannelShuffle needs (N, C, ...) where {self.groups} divides C, got {x.shape}."
            )
        return F.unflatten(x, 1, (self.groups, x.shape[1] // self.groups)).swapaxes(1, 2).reshape(x.shape)


class _Pad(Cell):
    _mode = "constant"
    _sides = 4
    value: float | None = None

    def __init__(self, padding: Any) -> None:
        super().__init__()
        self.padding = arguments.sizes(self, "padding", padding, self._sides, least=None)

    def construct(self, x: Tensor) -> Tensor:
        return F.pad(x, self.padding, self._mode, self.value)


class ZeroPad2d(_Pad):
    """Pads the last two axes with zeros. `padding` is an int, or (left, right, top, bottom)."""


class ConstantPad2d(_Pad):
    """Like `ZeroPad2d`, with `value`."""

    def __init__(self, padding: Any, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ReflectionPad2d(_Pad):
    """Like `ZeroPad2d`, with the mirror image of the pixels next to the edge."""

    _mode = "reflect"


class ReplicationPad2d(_Pad):
    """Like `ZeroPad2d`, with copies of the edge."""

    _mode = "replicate"


class ConstantPad1d(ConstantPad2d):
    """`ConstantPad2d` of the last axis alone. `padding` is an int, or (left, right)."""

    _sides = 2


class ReflectionPad1d(ReflectionPad2d):
    """`ReflectionPad2d` of the last axis alone."""

    _sides = 2


class ReplicationPad1d(ReplicationPad2d):
    """`ReplicationPad2d` of the last axis alone."""

    _sides = 2
