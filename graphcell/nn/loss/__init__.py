"""Losses: Cells from a network's output and the labels to what training minimises."""

from graphcell.nn.loss import loss
from graphcell.nn.loss.loss import *  # noqa: F403

__all__ = [
    *loss.__all__,
]  # fmt: skip
