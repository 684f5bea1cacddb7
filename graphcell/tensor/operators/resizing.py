"""Resampling: each new line is a weighted sum of a few old ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphcell.ir.primitives.indexing import gather
from graphcell.ir.values import NDArray, Value
from graphcell.tensor import arithmetic
from graphcell.tensor.arguments import to_flag
from graphcell.tensor.operands import value_of
from graphcell.tensor.operators.images import channels_first, to_pair
from graphcell.tensor.primitive import Primitive

__all__ = ["ResizeBilinear", "ResizeBilinearV2", "ResizeNearestNeighbor"]

_SHARPNESS = -0.75  # of the cubic kernel, as in PyTorch and OpenCV


def source_positions(old: int, new: int, align_corners: bool, half_pixel: bool, step: float = 0) -> NDArray:
    """Where each new pixel lies among the old ones. `step` replaces old / new."""
    if not old:
        raise ValueError("cannot resize an axis with no pixels")
    if align_corners:
        return np.arange(new) * (old - 1) / max(new - 1, 1)
    centres = np.arange(new) + 0.5 * half_pixel
    return (centres * step if step else centres * old / new) - 0.5 * half_pixel


def nearest(x: Value, axis: int, sources: NDArray) -> Value:
    """The lines at or before `sources`."""
    lines = np.clip(np.floor(sources), 0, x.shape[axis] - 1).astype(np.int64)
    return gather(x, value_of(lines), axis=axis)


@arithmetic.formula
def linear(x: Value, axis: int, sources: NDArray) -> Value:
    before, after = nearest(x, axis, sources), nearest(x, axis, sources + 1)
    return before + _weighted(after - before, axis, sources % 1)


@arithmetic.formula
def cubic(x: Value, axis: int, sources: NDArray) -> Value:
    terms = [
        _weighted(nearest(x, axis, sources + tap), axis, _cubic_kernel(np.abs(sources % 1 - tap)))
        for tap in (-1, 0, 1, 2)
    ]
    return terms[0] + terms[1] + terms[2] + terms[3]


def _cubic_kernel(distance: NDArray) -> NDArray:
    near = ((_SHARPNESS + 2) * distance - (_SHARPNESS + 3)) * distance**2 + 1
    return np.where(distance <= 1, near, _SHARPNESS * (distance - 1) * (distance - 2) ** 2)


def _weighted(x: Value, axis: int, weights: NDArray) -> Value:
    return arithmetic.multiply(x, value_of(weights.reshape(-1, *[1] * (x.ndim - 1 - axis)), x.dtype))


class _Resize(Primitive):
    def __init__(self, size: Any, align_corners: bool = False, half_pixel_centers: bool = False) -> None:
        self.size, self.align_corners = to_pair(size, "size"), to_flag(align_corners, "align_corners")
        self.half_pixel_centers = to_flag(half_pixel_centers, "half_pixel_centers")
        if align_corners and half_pixel_centers:
            raise ValueError("takes align_corners or half_pixel_centers, not both")

    def _apply(self, x: Any) -> Value:
        image = channels_first(x, "NCHW")
        for axis, new in zip((2, 3), self.size):
            sources = source_positions(image.shape[axis], new, self.align_corners, self.half_pixel_centers)
            image = self._resampled(image, axis, sources)
        return image

    def _resampled(self, x: Value, axis: int, sources: NDArray) -> Value:
        raise NotImplementedError


class ResizeNearestNeighbor(_Resize):
    """Resizes images (N, C, H, W) to `size` by repeating or dropping pixels."""

    def _resampled(self, x: Value, axis: int, sources: NDArray) -> Value:
        return nearest(x, axis, sources + 0.5 * (self.align_corners or self.half_pixel_centers))


class ResizeBilinear(_Resize):
    """Resizes images (N, C, H, W) to `size` by linear interpolation along both axes."""

    def _resampled(self, x: Value, axis: int, sources: NDArray) -> Value:
        return linear(x, axis, sources)


class ResizeBilinearV2(Primitive):
    """(x, size): `ResizeBilinear` with the size as an input."""

    def __init__(self, align_corners: bool = False, half_pixel_centers: bool = False) -> None:
        ResizeBilinear(1, align_corners, half_pixel_centers)  # it checks them
        self.align_corners, self.half_pixel_centers = align_corners, half_pixel_centers

    def _apply(self, x: Any, size: Any) -> Value:
        return ResizeBilinear(size, self.align_corners, self.half_pixel_centers)._apply(x)
