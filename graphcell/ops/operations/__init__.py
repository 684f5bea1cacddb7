"""The operator classes, usually imported as P."""

from graphcell.tensor import operators as _operators
from graphcell.tensor.operators import *  # noqa: F403
from graphcell.transforms.custom import Custom, InsertGradientOf

__all__ = ["Custom", "InsertGradientOf"]
__all__ += _operators.__all__
