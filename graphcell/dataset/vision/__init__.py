"""Transforms of images: an (H, W, C) array goes in, and another comes out.

NumPy does what it can do for a whole batch at once. Pillow decodes, rotates and changes colours.
"""

from graphcell.dataset.vision import c_transforms
from graphcell.dataset.vision.c_transforms import *  # noqa: F403

__all__ = ["c_transforms"]
__all__ += c_transforms.__all__
