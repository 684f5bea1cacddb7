"""MindSpore's import path for initializers."""

import typing as _typing

from graphcell.tensor import initializers as _initializers
from graphcell.tensor.initializers import *  # noqa: F403

if not _typing.TYPE_CHECKING:  # a type checker would take a computed list to be empty
    __all__ = [*_initializers.__all__]
