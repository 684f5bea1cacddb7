"""Networks: `Cell`, and the layers, losses and optimizers built on it.

All of them are ordinary Cells over `graphcell.tensor`. The frontend parses them as it parses a user's, so
a layer's `construct` is the whole of its implementation, in both modes.
"""

import typing as _typing

from graphcell.nn import dynamic_lr, layer, learning_rate_schedule, loss, metrics, optim, wrap
from graphcell.nn.cell import Cell
from graphcell.nn.dynamic_lr import *  # noqa: F403
from graphcell.nn.jacobians import Jvp, Vjp
from graphcell.nn.layer import *  # noqa: F403
from graphcell.nn.learning_rate_schedule import *  # noqa: F403
from graphcell.nn.loss import *  # type: ignore[no-redef]  # noqa: F403
from graphcell.nn.metrics import *  # noqa: F403
from graphcell.nn.optim import *  # noqa: F403
from graphcell.nn.sharding import MicroBatchInterleaved, PipelineCell
from graphcell.nn.wrap import *  # noqa: F403

if not _typing.TYPE_CHECKING:  # a type checker would take a computed list to be empty
    __all__ = [
        "Cell", "Jvp", "MicroBatchInterleaved", "PipelineCell", "Vjp", *dynamic_lr.__all__, *layer.__all__,
        *learning_rate_schedule.__all__, *loss.__all__, *metrics.__all__, *optim.__all__, *wrap.__all__,
    ]  # fmt: skip
