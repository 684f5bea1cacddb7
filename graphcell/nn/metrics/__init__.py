"""Metrics: a net's outputs go in, batch by batch, and one figure comes out. They run on NumPy."""

from graphcell.nn.metrics import by_name, classification, error, metric
from graphcell.nn.metrics.by_name import *  # noqa: F403
from graphcell.nn.metrics.classification import *  # noqa: F403
from graphcell.nn.metrics.error import *  # noqa: F403
from graphcell.nn.metrics.metric import *  # noqa: F403

__all__: list[str] = []
__all__ += by_name.__all__
__all__ += classification.__all__
__all__ += error.__all__
__all__ += metric.__all__
