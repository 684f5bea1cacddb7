"""The base class of transforms of images, and the checks of their arguments."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphcell.dataset.transforms.base import Transform
from graphcell.ir.values import NDArray
from graphcell.nn import arguments


class ImageTransform(Transform):
    """Takes (H, W), (H, W, C) or (..., H, W, C), and hands `_images` (N, H, W, C)."""

    def _batch(self, rows: NDArray) -> NDArray:
        if rows.ndim < 3 or not rows.size or rows.dtype.kind not in "buif":
            hint = " Decode the file's bytes first." if rows.ndim == 2 and rows.dtype == np.uint8 else ""
            raise ValueError(
                f"{type(self).__name__} needs an image, (H, W) or (H, W, C), "
                f"got {rows.dtype.name}{list(rows.shape[1:])}.{hint}"
            )
        if rows.ndim == 3:
            return self._grey(rows)
        images = self._images(rows.reshape(-1, *rows.shape[-3:]))
        return images.reshape(*rows.shape[:-3], *images.shape[1:])

    def _grey(self, images: NDArray) -> NDArray:
        result = self._images(images[..., None])
        return result[..., 0] if result.shape[-1] == 1 else result

    def _images(self, images: NDArray) -> NDArray:
        raise NotImplementedError


def to_size(owner: object, size: Any) -> tuple[int, int]:
    height, width = arguments.sizes(owner, "size", size, 2)
    return height, width


def to_range(owner: object, name: str, given: Any, low: float, high: float) -> tuple[float, float]:
    if not isinstance(given, list | tuple) or len(given) != 2:
        raise TypeError(f"{type(owner).__name__}: {name!r} must be (least, most), got {given!r}")
    least = arguments.number(owner, name, given[0], low, high, "[]")
    return least, arguments.number(owner, name, given[1], least, high, "[]")


def within(bounds: Any, fractions: Any) -> Any:
    return bounds[0] + (bounds[1] - bounds[0]) * fractions
