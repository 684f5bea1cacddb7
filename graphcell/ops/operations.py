"""The operator classes, usually imported as P."""

from graphcell.tensor import operators as _operators
from graphcell.tensor.operators import *  # noqa: F403

__all__ = [*_operators.__all__]
