"""Cells that wrap a network to train or evaluate it."""

import typing as _typing

from graphcell.nn.wrap import cell_wrapper, grad_reducer, loss_scale
from graphcell.nn.wrap.cell_wrapper import *  # noqa: F403
from graphcell.nn.wrap.grad_reducer import *  # noqa: F403
from graphcell.nn.wrap.loss_scale import *  # noqa: F403

if not _typing.TYPE_CHECKING:  # a type checker would take a computed list to be empty
    __all__ = [
        *cell_wrapper.__all__, *grad_reducer.__all__, *loss_scale.__all__,
    ]  # fmt: skip
