"""Transforms of pixels' values and of their layout."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcell.dataset.randomness import draw
from graphcell.dataset.transforms.base import Transform
from graphcell.dataset.vision.base import ImageTransform, to_range, within
from graphcell.dataset.vision.decoding import from_pillow, pillow, to_pillow
from graphcell.ir.values import NDArray
from graphcell.nn import arguments
from graphcell.tensor.arguments import to_dtype

__all__ = ["HWC2CHW", "Grayscale", "Normalize", "RandomColorAdjust", "Rescale", "ToTensor"]


class Rescale(Transform):
    """x·rescale + shift, as float32."""

    def __init__(self, rescale: float, shift: float) -> None:
        self.rescale = arguments.finite(self, "rescale", rescale)
        self.shift = arguments.finite(self, "shift", shift)

    def _batch(self, rows: NDArray) -> NDArray:
        result = rows.astype(np.float32)
        result *= self.rescale
        result += self.shift
        return result


class Normalize(ImageTransform):
    """(x − mean) / std for each channel, as float32. It does not divide by 255.

    After `ToTensor` or `HWC2CHW`, pass `is_hwc=False`.
    """

    def __init__(self, mean: Sequence[float], std: Sequence[float], is_hwc: bool = True) -> None:
        self.mean = np.array([arguments.finite(self, "mean", value) for value in np.ravel(mean)], np.float32)
        self.std = np.array([arguments.positive(self, "std", value) for value in np.ravel(std)], np.float32)
        self.is_hwc = arguments.flag(self, "is_hwc", is_hwc)
        if len(self.mean) != len(self.std):
            raise ValueError(f"Normalize needs a std for each mean, got {std} for {mean}.")

    def _grey(self, images: NDArray) -> NDArray:
        return self._images(np.expand_dims(images, 3 if self.is_hwc else 1)).reshape(images.shape)

    def _images(self, images: NDArray) -> NDArray:
        channels = images.shape[3 if self.is_hwc else 1]
        if len(self.mean) not in (1, channels):
            raise ValueError(
                f"Normalize has {len(self.mean)} means, and with is_hwc={self.is_hwc} an image of shape "
                f"{images.shape[1:]} has {channels} channels."
            )
        result = images.astype(np.float32)
        result -= self._spread(self.mean, images)
        result /= self._spread(self.std, images)
        return result

    def _spread(self, values: NDArray, images: NDArray) -> NDArray:
        """A whole line of pixels, because NumPy is slow over an innermost axis of three."""
        if len(values) == 1:
            return values
        return np.tile(values, (images.shape[2], 1)) if self.is_hwc else values[:, None, None]


class HWC2CHW(ImageTransform):
    """Moves the channels to the front. An (H, W) image stays as it is."""

    def _grey(self, images: NDArray) -> NDArray:
        return images

    def _images(self, images: NDArray) -> NDArray:
        return np.ascontiguousarray(images.transpose(0, 3, 1, 2))


class ToTensor(ImageTransform):
    """Moves the channels to the front and divides by 255. The result is still a NumPy array."""

    def __init__(self, output_type: Any = np.float32) -> None:
        self.output_type = to_dtype(output_type)
        if self.output_type.kind != "float":
            raise TypeError(f"ToTensor gives fractions, which {self.output_type.name} cannot hold.")

    def _grey(self, images: NDArray) -> NDArray:
        return self._images(images[..., None])

    def _images(self, images: NDArray) -> NDArray:
        result = images.transpose(0, 3, 1, 2).astype(self.output_type.numpy, order="C")
        result /= 255
        return result


class Grayscale(ImageTransform):
    """The luma of a uint8 image, in one channel or three."""

    def __init__(self, num_output_channels: int = 1) -> None:
        self.channels = arguments.integer(self, "num_output_channels", num_output_channels)
        if self.channels not in (1, 3):
            raise ValueError(f"Grayscale gives 1 or 3 channels, not {self.channels}.")

    def _images(self, images: NDArray) -> NDArray:
        return from_pillow([to_pillow(self, image).convert("L") for image in images]).repeat(self.channels, 3)


class RandomColorAdjust(ImageTransform):
    """Scales the brightness, contrast and saturation of a uint8 image, and then turns its hue.

    Each argument is (least, most), or how far it may stray from no change. Hue is in turns, up to ±0.5.
    """

    def __init__(self, brightness: Any = 0, contrast: Any = 0, saturation: Any = 0, hue: Any = 0) -> None:
        self.factors = {
            "Brightness": self._range("brightness", brightness, 1, 0, math.inf),
            "Contrast": self._range("contrast", contrast, 1, 0, math.inf),
            "Color": self._range("saturation", saturation, 1, 0, math.inf),
        }
        self.hue = self._range("hue", hue, 0, -0.5, 0.5)

    def _range(self, name: str, given: Any, neutral: float, low: float, high: float) -> tuple[float, float]:
        if not isinstance(given, list | tuple):
            reach = arguments.number(self, name, given)
            given = max(neutral - reach, low), neutral + reach
        return to_range(self, name, given, low, high)

    def _images(self, images: NDArray) -> NDArray:
        return from_pillow(list(map(self._adjusted, images, draw(len(images), 4).tolist())))

    def _adjusted(self, pixels: NDArray, draws: list[float]) -> Any:
        image = to_pillow(self, pixels)
        for (name, bounds), fraction in zip(self.factors.items(), draws):
            if bounds != (1, 1):
                image = getattr(pillow("ImageEnhance"), name)(image).enhance(within(bounds, fraction))
        if (turn := round(256 * within(self.hue, draws[3]))) and image.mode != "L":
            hue, *rest = image.convert("RGB").convert("HSV").split()
            turned = pillow().merge("HSV", [hue.point(lambda value: (value + turn) % 256), *rest])
            image = pillow().merge(image.mode, [*turned.convert("RGB").split(), *image.split()[3:]])
        return image
