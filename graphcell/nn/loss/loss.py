"""The base of the losses, and those that compare each element with its label."""

from __future__ import annotations

from typing import Any

from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.tensor import operators as P
from graphcell.tensor.tensor import Tensor

__all__ = ["BCELoss", "BCEWithLogitsLoss", "L1Loss", "LossBase", "MSELoss", "SmoothL1Loss"]


class LossBase(Cell):
    """A subclass writes `construct(logits, labels)`, and ends it with `get_loss`."""

    def __init__(self, reduction: str | None = "mean") -> None:
        super().__init__()
        given = "none" if reduction is None else reduction
        self.reduction = arguments.choice(self, "reduction", given, ("mean", "sum", "none"))
        self.reduce_mean = P.ReduceMean()
        self.reduce_sum = P.ReduceSum()

    def get_loss(self, x: Tensor, weights: Any = None) -> Tensor:
        """The losses `x`, times `weights` if there are any, reduced as `reduction` says."""
        if weights is not None:
            x = x * weights
        if self.reduction == "none":
            return x
        return self.reduce_mean(x) if self.reduction == "mean" else self.reduce_sum(x)


class MSELoss(LossBase):
    """(logits − labels)²"""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.get_loss((logits - labels) ** 2)


class L1Loss(LossBase):
    """|logits − labels|"""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.get_loss((logits - labels).abs())


class SmoothL1Loss(LossBase):
    """d² / (2·beta) for a distance d below `beta`, else d − beta / 2. By default it is not reduced."""

    def __init__(self, beta: float = 1.0, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.smooth_l1_loss = P.SmoothL1Loss(arguments.positive(self, "beta", beta))

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.get_loss(self.smooth_l1_loss(logits, labels))


class BCELoss(LossBase):
    """The cross entropy of probabilities with labels between 0 and 1. By default it is not reduced."""

    def __init__(self, weight: Tensor | None = None, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.weight = optional_tensor(self, "weight", weight)
        self.binary_cross_entropy = P.BinaryCrossEntropy("none")

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.get_loss(self.binary_cross_entropy(logits, labels, None), self.weight)


class BCEWithLogitsLoss(LossBase):
    """`BCELoss` of sigmoid(logits), without overflow. `pos_weight` scales the term of the label 1."""

    def __init__(
        self, reduction: str = "mean", weight: Tensor | None = None, pos_weight: Tensor | None = None
    ) -> None:
        super().__init__(reduction)
        self.weight = optional_tensor(self, "weight", weight)
        self.pos_weight = optional_tensor(self, "pos_weight", pos_weight)
        self.cross_entropy = P.SigmoidCrossEntropyWithLogits()
        self.softplus = P.Softplus()

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = self.cross_entropy(logits, labels)
        if self.pos_weight is not None:
            losses = losses + (self.pos_weight - 1) * labels * self.softplus(-logits)
        return self.get_loss(losses, self.weight)


def optional_tensor(owner: Cell, name: str, value: Any) -> Tensor | None:
    return None if value is None else arguments.instance(owner, name, value, Tensor, "a Tensor")
