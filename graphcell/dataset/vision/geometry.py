"""Transforms that move pixels: resizing, cropping, padding, flipping and rotating."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphcell.dataset.randomness import draw
from graphcell.dataset.vision.base import ImageTransform, to_range, to_size, within
from graphcell.dataset.vision.decoding import Decode, from_pillow, pillow, to_pillow
from graphcell.dataset.vision.resampling import Inter, resized, to_interpolation
from graphcell.ir.values import NDArray
from graphcell.nn import arguments
from graphcell.tensor.arguments import to_ints

__all__ = [
    "Border", "CenterCrop", "Pad", "RandomCrop", "RandomCropDecodeResize", "RandomHorizontalFlip",
    "RandomResizedCrop", "RandomRotation", "RandomVerticalFlip", "Resize",
]  # fmt: skip

Size = int | Sequence[int]


class Border(enum.StrEnum):
    """Ways to pad, as in `numpy.pad`."""

    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"


class Resize(ImageTransform):
    """To (height, width), or so that the shorter side is `size`."""

    def __init__(self, size: Size, interpolation: Inter = Inter.LINEAR) -> None:
        self.size = to_size(self, size)
        self.keeps_ratio = np.size(size) == 1
        self.interpolation = to_interpolation(self, interpolation)

    def _images(self, images: NDArray) -> NDArray:
        (height, width), sides = self.size, images.shape[1:3]
        if self.keeps_ratio:
            height, width = (side * self.size[0] // min(sides) for side in sides)
        return resized(images, height, width, self.interpolation)


class Pad(ImageTransform):
    """`padding` is one int, (left and right, top and bottom) or (left, top, right, bottom)."""

    def __init__(self, padding: Size, fill_value: Any = 0, padding_mode: Border = Border.CONSTANT) -> None:
        sides = to_ints(padding, "'padding'", minimum=0)
        if len(sides) not in (1, 2, 4):
            raise ValueError(f"'padding' must be one, two or four ints, got {padding}.")
        self.padding = sides * (4 // len(sides))
        self.fill_value, self.padding_mode = fill_value, Border(padding_mode)

    def _images(self, images: NDArray) -> NDArray:
        return self._padded(images, *self.padding)

    def _padded(self, images: NDArray, left: int, top: int, right: int, bottom: int) -> NDArray:
        if not (left or top or right or bottom):
            return images
        if self.padding_mode is not Border.CONSTANT:
            mode: Any = self.padding_mode.value
            return np.pad(images, [(0, 0), (top, bottom), (left, right), (0, 0)], mode)
        count, height, width, channels = images.shape
        if np.size(self.fill_value) not in (1, channels):
            raise ValueError(f"'fill_value' must be one number or {channels}, got {self.fill_value}.")
        shape = count, top + height + bottom, left + width + right, channels
        result = np.full(shape, self.fill_value, images.dtype)
        result[:, top : top + height, left : left + width] = images
        return result


class CenterCrop(ImageTransform):
    """The middle (height, width), or square. A smaller image is padded with zeros."""

    def __init__(self, size: Size) -> None:
        self.size = to_size(self, size)

    def _images(self, images: NDArray) -> NDArray:
        height, width = self.size
        rows, columns = max(height - images.shape[1], 0), max(width - images.shape[2], 0)
        images = Pad(0)._padded(images, columns // 2, rows // 2, (columns + 1) // 2, (rows + 1) // 2)
        top, left = (images.shape[1] - height) // 2, (images.shape[2] - width) // 2
        return images[:, top : top + height, left : left + width].copy()


class RandomCrop(ImageTransform):
    """A (height, width), or square, from anywhere in the image after `Pad(padding)`."""

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill_value: Any = 0,
        padding_mode: Border = Border.CONSTANT,
    ) -> None:
        self.size = to_size(self, size)
        self.pad = Pad(0 if padding is None else padding, fill_value, padding_mode)
        self.pad_if_needed = arguments.flag(self, "pad_if_needed", pad_if_needed)

    def _images(self, images: NDArray) -> NDArray:
        images = self.pad._images(images)
        rows, columns = (max(wanted - side, 0) for wanted, side in zip(self.size, images.shape[1:3]))
        if (rows or columns) and not self.pad_if_needed:
            raise ValueError(
                f"RandomCrop cannot take {self.size} from {images.shape[1:3]}. Pass pad_if_needed=True."
            )
        images = self.pad._padded(images, columns, rows, columns, rows)
        windows = sliding_window_view(images, (1, *self.size, images.shape[3]))
        tops, lefts = (draw(len(images), 2) * windows.shape[1:3]).astype(np.intp).T
        return windows[np.arange(len(images)), tops, lefts, 0, 0]


class RandomResizedCrop(ImageTransform):
    """A random box, resized to `size`. `scale` bounds its share of the area, and `ratio` width / height."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Inter = Inter.BILINEAR,
        max_attempts: int = 10,
    ) -> None:
        self.size = to_size(self, size)
        self.scale = to_range(self, "scale", scale, 0, math.inf)
        self.ratio = to_range(self, "ratio", ratio, 0, math.inf)
        arguments.positive(self, "ratio", self.ratio[0])
        self.interpolation = to_interpolation(self, interpolation)
        self.max_attempts = arguments.integer(self, "max_attempts", max_attempts)

    def _images(self, images: NDArray) -> NDArray:
        boxes = map(self._box, images, draw(len(images), 2 + 2 * self.max_attempts).tolist())
        return np.concatenate([resized(box[None], *self.size, self.interpolation) for box in boxes])

    def _box(self, image: NDArray, draws: list[float]) -> NDArray:
        (rows, columns, _), (down, across, *attempts) = image.shape, draws
        for share, shape in zip(attempts[::2], attempts[1::2]):
            area = rows * columns * within(self.scale, share)
            ratio = self.ratio[0] * (self.ratio[1] / self.ratio[0]) ** shape
            height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < height <= rows and 0 < width <= columns:
                break
        else:  # the largest box of an allowed shape, from the middle
            height = max(min(rows, round(columns / self.ratio[0])), 1)
            width = max(min(columns, round(rows * self.ratio[1])), 1)
            down = across = 0.5
        top, left = int(down * (rows - height + 1)), int(across * (columns - width + 1))
        return image[top : top + height, left : left + width]


class RandomCropDecodeResize(RandomResizedCrop):
    """`Decode`, and then `RandomResizedCrop`."""

    def __call__(self, data: Any) -> Any:
        return super().__call__(Decode()(data))


class _RandomFlip(ImageTransform):
    _axis: int

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = arguments.number(self, "prob", prob, 0, 1, "[]")

    def _images(self, images: NDArray) -> NDArray:
        result, chosen = images.copy(), draw(len(images), 1)[:, 0] < self.prob
        result[chosen] = images[chosen].take(np.arange(images.shape[self._axis])[::-1], self._axis)
        return result


class RandomHorizontalFlip(_RandomFlip):
    """Swaps left and right, with the chance `prob`."""

    _axis = 2


class RandomVerticalFlip(_RandomFlip):
    """Swaps top and bottom, with the chance `prob`."""

    _axis = 1


class RandomRotation(ImageTransform):
    """Turns a uint8 image anticlockwise about its middle, by an angle within `degrees` or ±`degrees`."""

    def __init__(self, degrees: Any, resample: Inter = Inter.NEAREST, *, fill_value: Any = 0) -> None:
        if not isinstance(degrees, list | tuple):
            degrees = -arguments.number(self, "degrees", degrees), degrees
        self.degrees = to_range(self, "degrees", degrees, -math.inf, math.inf)
        self.resample, self.fill_value = to_interpolation(self, resample), fill_value
        if resample not in (Inter.NEAREST, Inter.BILINEAR, Inter.BICUBIC):
            raise ValueError(f"RandomRotation takes NEAREST, BILINEAR or BICUBIC, not {resample.name}.")

    def _images(self, images: NDArray) -> NDArray:
        method = pillow().Resampling[self.resample.name]
        fill = tuple(np.broadcast_to(self.fill_value, images.shape[3]).tolist())
        angles = within(self.degrees, draw(len(images), 1)[:, 0])
        return from_pillow(
            [
                to_pillow(self, image).rotate(angle, method, fillcolor=fill)
                for image, angle in zip(images, angles)
            ]
        )
