"""Between files' bytes, arrays and Pillow's images."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from graphcell.dataset.transforms.base import Transform
from graphcell.extras import require
from graphcell.ir.values import NDArray
from graphcell.nn import arguments

__all__ = ["Decode", "ToPIL"]

EXTENSIONS = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # not EPS, for which Pillow runs a program


def pillow(module: str = "Image") -> Any:
    return require(f"PIL.{module}", "data")


class Decode(Transform):
    """An image file's bytes become RGB pixels, uint8 (H, W, 3), or with `to_pil` a Pillow image.

    `rgb` is MindSpore 1.7's, and must be True there too.
    """

    def __init__(self, to_pil: bool = False, *, rgb: bool = True) -> None:
        if not arguments.flag(self, "rgb", rgb):
            raise ValueError("Decode always gives RGB, so 'rgb' must be True.")
        self.to_pil = arguments.flag(self, "to_pil", to_pil)

    def __call__(self, data: Any) -> Any:
        images = pillow()
        if not isinstance(data, bytes | bytearray):
            data = np.asarray(data)
            if (data.ndim, data.dtype) != (1, np.uint8) and data.dtype.kind != "S":
                raise ValueError(f"Decode needs a file's bytes, got {data.dtype.name}{list(data.shape)}.")
            data = data.tobytes()
        try:
            image = images.open(io.BytesIO(data), formats=_FORMATS)
            if image.mode.startswith("I"):  # 16 bits of grey, which `convert` would clip and not scale
                image = images.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("RGBA" if "transparency" in image.info else "RGB").convert("RGB")
        except images.UnidentifiedImageError:
            raise ValueError(f"Decode: this is not an image file. It starts with {data[:16]!r}.") from None
        except (OSError, ValueError, SyntaxError, EOFError, images.DecompressionBombError) as error:
            raise ValueError(f"Decode: the image is truncated, damaged or too large ({error}).") from None
        return image if self.to_pil else np.array(image)


class ToPIL(Transform):
    """uint8 pixels become a Pillow image, for a function of yours that is next in the same `map`."""

    def __call__(self, data: Any) -> Any:
        return to_pillow(self, np.asarray(data))


def to_pillow(owner: object, pixels: NDArray) -> Any:
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        name = owner if isinstance(owner, str) else type(owner).__name__
        raise ValueError(
            f"{name} needs a uint8 image with 1, 3 or 4 channels, "
            f"got {pixels.dtype.name}{list(pixels.shape)}."
        )
    return pillow().fromarray(np.ascontiguousarray(pixels))


def from_pillow(images: list[Any]) -> NDArray:
    """As (N, H, W, C)."""
    return np.array([np.atleast_3d(np.asarray(image)) for image in images])
