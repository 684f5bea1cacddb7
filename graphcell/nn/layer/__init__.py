"""Layers: small Cells over the operators, which they keep as attributes so that users can shard them."""

import typing as _typing

from graphcell.nn.layer import (
    activation,
    attention,
    basic,
    combined,
    container,
    conv,
    embedding,
    image,
    normalization,
    pooling,
    recurrent,
    transformer,
    volumes,
)
from graphcell.nn.layer.activation import *  # noqa: F403
from graphcell.nn.layer.attention import *  # noqa: F403
from graphcell.nn.layer.basic import *  # noqa: F403
from graphcell.nn.layer.combined import *  # noqa: F403
from graphcell.nn.layer.container import *  # noqa: F403
from graphcell.nn.layer.conv import *  # noqa: F403
from graphcell.nn.layer.embedding import *  # noqa: F403
from graphcell.nn.layer.image import *  # noqa: F403
from graphcell.nn.layer.normalization import *  # noqa: F403
from graphcell.nn.layer.pooling import *  # noqa: F403
from graphcell.nn.layer.recurrent import *  # noqa: F403
from graphcell.nn.layer.transformer import *  # noqa: F403
from graphcell.nn.layer.volumes import *  # noqa: F403

if not _typing.TYPE_CHECKING:  # a type checker would take a computed list to be empty
    __all__ = [
        *activation.__all__, *attention.__all__, *basic.__all__, *combined.__all__, *container.__all__,
        *conv.__all__, *embedding.__all__, *image.__all__, *normalization.__all__, *pooling.__all__,
        *recurrent.__all__, *transformer.__all__, *volumes.__all__,
    ]  # fmt: skip
