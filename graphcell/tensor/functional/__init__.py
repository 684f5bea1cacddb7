"""The operators as functions: ready instances, and MindSpore 2's forms with attributes as arguments."""

import typing as _typing

from graphcell.tensor.functional import (
    activations,
    clipping,
    convolutions,
    creation,
    elementwise,
    images,
    joining,
    losses,
    networks,
    norms,
    products,
    reductions,
    sampling,
    selection,
    shapes,
    statistics,
)
from graphcell.tensor.functional.activations import *  # noqa: F403
from graphcell.tensor.functional.clipping import *  # noqa: F403
from graphcell.tensor.functional.convolutions import *  # noqa: F403
from graphcell.tensor.functional.creation import *  # noqa: F403
from graphcell.tensor.functional.elementwise import *  # noqa: F403
from graphcell.tensor.functional.images import *  # noqa: F403
from graphcell.tensor.functional.joining import *  # noqa: F403
from graphcell.tensor.functional.losses import *  # noqa: F403
from graphcell.tensor.functional.networks import *  # noqa: F403
from graphcell.tensor.functional.norms import *  # noqa: F403
from graphcell.tensor.functional.products import *  # noqa: F403
from graphcell.tensor.functional.reductions import *  # noqa: F403
from graphcell.tensor.functional.sampling import *  # noqa: F403
from graphcell.tensor.functional.selection import *  # noqa: F403
from graphcell.tensor.functional.shapes import *  # noqa: F403
from graphcell.tensor.functional.statistics import *  # noqa: F403
from graphcell.tensor.methods import forwarding as _forwarding

if not _typing.TYPE_CHECKING:  # a type checker would take a computed list to be empty
    __all__ = [
        *activations.__all__, *clipping.__all__, *convolutions.__all__, *creation.__all__,
        *elementwise.__all__, *images.__all__, *joining.__all__, *losses.__all__, *networks.__all__,
        *norms.__all__, *products.__all__, *reductions.__all__, *sampling.__all__, *selection.__all__,
        *shapes.__all__, *statistics.__all__,
    ]  # fmt: skip

_forwarding.adopt_signatures()
