"""The operators as functions, usually imported as F."""

import typing as _typing

from graphcell.nn.precision import mixed_precision_cast
from graphcell.nn.sharding import shard
from graphcell.tensor import functional as _functional
from graphcell.tensor.functional import *  # noqa: F403
from graphcell.transforms.gradients import grad, value_and_grad
from graphcell.transforms.jacobians import jvp
from graphcell.transforms.jacobians import vjp_at as vjp

if not _typing.TYPE_CHECKING:  # a type checker would take a computed list to be empty
    __all__ = ["grad", "jvp", "mixed_precision_cast", "shard", "value_and_grad", "vjp"]
    __all__ += _functional.__all__
