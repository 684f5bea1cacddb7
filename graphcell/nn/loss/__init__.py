"""Losses: Cells from a network's output and the labels to what training minimises."""

from graphcell.nn.loss.loss import (
    BCELoss,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    L1Loss,
    LossBase,
    MSELoss,
    SmoothL1Loss,
    SoftmaxCrossEntropyWithLogits,
)

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CrossEntropyLoss", "L1Loss", "LossBase", "MSELoss", "SmoothL1Loss",
    "SoftmaxCrossEntropyWithLogits",
]  # fmt: skip
