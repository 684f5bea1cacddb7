"""Every operator class, by family. `graphcell.ops.operations` is their public path."""

import typing as _typing

from graphcell.tensor.operators import (
    activations,
    ascend,
    boxes,
    collectives,
    contractions,
    effects,
    elementwise,
    gathers,
    losses,
    matrices,
    normalization,
    optimizer_steps,
    pooling,
    random,
    rearranging,
    reductions,
    resizing,
    shapes,
    sources,
    transcendentals,
    updates,
)
from graphcell.tensor.operators.activations import *  # noqa: F403
from graphcell.tensor.operators.ascend import *  # noqa: F403
from graphcell.tensor.operators.boxes import *  # noqa: F403
from graphcell.tensor.operators.collectives import *  # noqa: F403
from graphcell.tensor.operators.contractions import *  # noqa: F403
from graphcell.tensor.operators.effects import *  # noqa: F403
from graphcell.tensor.operators.elementwise import *  # noqa: F403
from graphcell.tensor.operators.gathers import *  # noqa: F403
from graphcell.tensor.operators.losses import *  # noqa: F403
from graphcell.tensor.operators.matrices import *  # noqa: F403
from graphcell.tensor.operators.normalization import *  # noqa: F403
from graphcell.tensor.operators.optimizer_steps import *  # noqa: F403
from graphcell.tensor.operators.pooling import *  # noqa: F403
from graphcell.tensor.operators.random import *  # noqa: F403
from graphcell.tensor.operators.rearranging import *  # noqa: F403
from graphcell.tensor.operators.reductions import *  # noqa: F403
from graphcell.tensor.operators.resizing import *  # noqa: F403
from graphcell.tensor.operators.shapes import *  # noqa: F403
from graphcell.tensor.operators.sources import *  # noqa: F403
from graphcell.tensor.operators.transcendentals import *  # noqa: F403
from graphcell.tensor.operators.updates import *  # noqa: F403

if not _typing.TYPE_CHECKING:  # a type checker would take a computed list to be empty
    __all__ = [
        *activations.__all__, *ascend.__all__, *boxes.__all__, *collectives.__all__, *contractions.__all__,
        *effects.__all__, *elementwise.__all__, *gathers.__all__, *losses.__all__, *matrices.__all__,
        *normalization.__all__, *optimizer_steps.__all__, *pooling.__all__, *random.__all__,
        *rearranging.__all__, *reductions.__all__, *resizing.__all__, *shapes.__all__, *sources.__all__,
        *transcendentals.__all__, *updates.__all__,
    ]  # fmt: skip
