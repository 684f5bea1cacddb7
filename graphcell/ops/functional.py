"""The operators as functions, usually imported as F."""

from graphcell.nn.sharding import shard
from graphcell.tensor import functional as _functional
from graphcell.tensor.functional import *  # noqa: F403
from graphcell.transforms.gradients import grad, value_and_grad
from graphcell.transforms.jacobians import jvp
from graphcell.transforms.jacobians import vjp_at as vjp

__all__ = ["grad", "jvp", "shard", "value_and_grad", "vjp"]
__all__ += _functional.__all__
