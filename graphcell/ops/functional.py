"""The operators as functions, usually imported as F."""

from graphcell.nn.sharding import shard
from graphcell.tensor import functional as _functional
from graphcell.tensor.functional import *  # noqa: F403
from graphcell.transforms.gradients import grad, value_and_grad

__all__ = ["grad", "shard", "value_and_grad"]
__all__ += _functional.__all__
