"""Resizing as MindSpore does it. Pillow's own always antialiases, so it serves only where that is asked."""

from __future__ import annotations

import enum
import functools
import operator
from typing import Any

import numpy as np

from graphcell.dataset.vision.decoding import from_pillow, pillow, to_pillow
from graphcell.ir.values import NDArray
from graphcell.nn import arguments

__all__ = ["Inter"]

_CUBIC_SLOPE = -0.75  # at distance 1, as in OpenCV and PyTorch
_SMALL_SIDE = 64  # up to which dense matrices beat gathering


class Inter(enum.IntEnum):
    """Ways to interpolate. ANTIALIAS (Lanczos), AREA and PILCUBIC are Pillow's, and the others alias."""

    NEAREST = 0
    ANTIALIAS = 1
    BILINEAR = LINEAR = 2
    BICUBIC = CUBIC = 3
    AREA = 4
    PILCUBIC = 5


_PILLOW_FILTERS = {Inter.ANTIALIAS: "LANCZOS", Inter.AREA: "BOX", Inter.PILCUBIC: "BICUBIC"}


def to_interpolation(owner: object, given: Any) -> Inter:
    return arguments.instance(owner, "interpolation", given, Inter, "one of vision.Inter")


def resized(images: NDArray, height: int, width: int, way: Inter) -> NDArray:
    if way in _PILLOW_FILTERS:
        method = pillow().Resampling[_PILLOW_FILTERS[way]]
        pictures = [to_pillow(f"Inter.{way.name}", image) for image in images]
        return from_pillow([picture.resize((width, height), method) for picture in pictures])
    if way is Inter.NEAREST:
        rows = np.arange(height) * images.shape[1] // height
        return images.take(rows, axis=1).take(np.arange(width) * images.shape[2] // width, axis=2)
    # A matrix product would spread a NaN over the whole image, so floats never take that way.
    is_small = images.dtype == np.uint8 and max(*images.shape[1:3], height, width) <= _SMALL_SIDE
    result = (_by_matrices if is_small else _by_taps)(images, height, width, way)
    if images.dtype.kind != "f":
        result = np.floor(np.add(result, 0.5, out=result), out=result)
        if images.dtype.kind != "b" and way is Inter.BICUBIC:  # which overshoots
            result = result.clip(np.iinfo(images.dtype).min, np.iinfo(images.dtype).max)
    return result.astype(images.dtype, order="C", copy=False)


def _by_matrices(images: NDArray, height: int, width: int, way: Inter) -> NDArray:
    """Each plane gets products of its own, so its rounding does not depend on the batch."""
    planes = images.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    result = _matrix(images.shape[1], height, way).T @ planes @ _matrix(images.shape[2], width, way)
    return result.transpose(0, 2, 3, 1)


def _by_taps(images: NDArray, height: int, width: int, way: Inter) -> NDArray:
    count, old_height, old_width, channels = images.shape
    lines = images.reshape(count, old_height, -1)  # NumPy is slow over an innermost axis of three
    down = [(at, weights[:, None]) for at, weights in _taps(old_height, height, way)]
    across = [
        ((at[:, None] * channels + np.arange(channels)).ravel(), weights.repeat(channels))
        for at, weights in _taps(old_width, width, way)
    ]
    return _blended(_blended(lines, 1, down), 2, across).reshape(count, height, width, channels)


def _blended(array: NDArray, axis: int, taps: list[tuple[NDArray, NDArray]]) -> NDArray:
    dtype = np.result_type(array.dtype, np.float32)
    terms = (
        operator.imul(array.take(at, axis, mode="clip").astype(dtype, copy=False), weights.astype(dtype))
        for at, weights in taps
    )
    return functools.reduce(operator.iadd, terms)


@functools.lru_cache(maxsize=256)
def _matrix(old: int, new: int, way: Inter) -> NDArray:
    matrix = np.zeros((old, new), np.float32)
    for at, weights in _taps(old, new, way):
        matrix[at, np.arange(new)] += weights
    return matrix


def _taps(old: int, new: int, way: Inter) -> list[tuple[NDArray, NDArray]]:
    """For each of a new pixel's neighbours: where it is, and its weight."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = []
    for offset in (0, 1) if way is Inter.LINEAR else (-1, 0, 1, 2):
        positions = np.floor(centres) + offset
        distances = abs(positions - centres)
        weights = 1 - distances if way is Inter.LINEAR else _cubic(distances)
        taps.append((positions.clip(0, old - 1).astype(np.intp), weights))
    return taps


def _cubic(distance: NDArray) -> NDArray:
    near = ((_CUBIC_SLOPE + 2) * distance - (_CUBIC_SLOPE + 3)) * distance**2 + 1
    far = _CUBIC_SLOPE * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, far)
