"""The operator classes, usually imported as P."""

import typing as _typing

from graphcell.tensor import operators as _operators
from graphcell.tensor.operators import *  # noqa: F403
from graphcell.transforms.custom import Custom, InsertGradientOf

if not _typing.TYPE_CHECKING:  # a type checker would take a computed list to be empty
    __all__ = ["Custom", "InsertGradientOf"]
    __all__ += _operators.__all__
