"""Cells that wrap a network to train or evaluate it."""

from graphcell.nn.wrap import cell_wrapper, grad_reducer, loss_scale
from graphcell.nn.wrap.cell_wrapper import *  # noqa: F403
from graphcell.nn.wrap.grad_reducer import *  # noqa: F403
from graphcell.nn.wrap.loss_scale import *  # noqa: F403

__all__ = [
    *cell_wrapper.__all__, *grad_reducer.__all__, *loss_scale.__all__,
]  # fmt: skip
