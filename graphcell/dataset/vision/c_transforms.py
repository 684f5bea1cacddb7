"""Every transform of images, under MindSpore 1.7's module name."""

from graphcell.dataset.vision import decoding, geometry, pixels, resampling
from graphcell.dataset.vision.decoding import *  # noqa: F403
from graphcell.dataset.vision.geometry import *  # noqa: F403
from graphcell.dataset.vision.pixels import *  # noqa: F403
from graphcell.dataset.vision.resampling import *  # noqa: F403

__all__: list[str] = []
__all__ += decoding.__all__
__all__ += geometry.__all__
__all__ += pixels.__all__
__all__ += resampling.__all__
