"""Losses: Cells from a network's output and the labels to what training minimises."""

import typing as _typing

from graphcell.nn.loss import ctc, loss
from graphcell.nn.loss.ctc import *  # noqa: F403
from graphcell.nn.loss.loss import *  # noqa: F403

if not _typing.TYPE_CHECKING:  # a type checker would take a computed list to be empty
    __all__ = [
        *ctc.__all__, *loss.__all__,
    ]  # fmt: skip
