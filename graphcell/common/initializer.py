"""MindSpore's import path for initializers."""

from graphcell.tensor import initializers as _initializers
from graphcell.tensor.initializers import *  # noqa: F403

__all__ = [*_initializers.__all__]
