"""Losses: Cells from a network's output and the labels to what training minimises."""

import typing as _typing

from graphcell.nn.loss import loss
from graphcell.nn.loss.loss import *  # noqa: F403

if not _typing.TYPE_CHECKING:  # a type checker would take a computed list to be empty
    __all__ = [
        *loss.__all__,
    ]  # fmt: skip
