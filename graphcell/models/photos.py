"""Turns a photo into the array that an ImageNet classifier was trained on."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcell.extras import require
from graphcell.ir.values import NDArray

INTERPOLATIONS = ("nearest", "lanczos", "bilinear", "bicubic")  # in the order of Pillow's numbers


def prepared(
    image: Any,
    size: int,
    crop_fraction: float,
    interpolation: str,
    mean: Sequence[float],
    std: Sequence[float],
) -> NDArray:
    photo = _upright_rgb(image)
    shorter = int(size / crop_fraction)
    width, height = (side * shorter // min(photo.size) for side in photo.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    photo = photo.resize((width, height), INTERPOLATIONS.index(interpolation))
    pixels = np.asarray(photo.crop((left, top, left + size, top + size)))
    return np.ascontiguousarray(((pixels / 255 - mean) / std).transpose(2, 0, 1), np.float32)


def _upright_rgb(image: Any) -> Any:
    images = require("PIL.Image", "models")
    if isinstance(image, str | os.PathLike):
        with images.open(image) as opened:
            return _upright_rgb(opened)
    if not isinstance(image, images.Image):
        array = np.asarray(image)
        if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
            raise TypeError(
                "A photo is a file's name, a PIL image, or uint8 of shape (height, width, channels), "
                f"not {array.dtype}{list(array.shape)}."
            )
        image = images.fromarray(array)
    image = require("PIL.ImageOps", "models").exif_transpose(image)
    if image.mode.startswith("I;16"):  # `convert` would clip it to white
        image = images.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")
