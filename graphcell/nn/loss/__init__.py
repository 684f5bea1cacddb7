"""Losses: Cells from a network's output and the labels to what training minimises."""

from graphcell.nn.loss.cross_entropy import CrossEntropyLoss, SoftmaxCrossEntropyWithLogits
from graphcell.nn.loss.loss import BCELoss, BCEWithLogitsLoss, L1Loss, LossBase, MSELoss, SmoothL1Loss

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CrossEntropyLoss", "L1Loss", "LossBase", "MSELoss", "SmoothL1Loss",
    "SoftmaxCrossEntropyWithLogits",
]  # fmt: skip
