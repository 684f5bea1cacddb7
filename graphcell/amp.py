"""MindSpore 2's import path for mixed precision."""

from graphcell.train.amp import *  # noqa: F403
from graphcell.train.amp import __all__ as __all__
