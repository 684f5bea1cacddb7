"""The losses, and the base that reduces them."""

from __future__ import annotations

from typing import Any

from graphcell.ir.dtypes import accumulator, int64
from graphcell.ir.primitives.elementwise import masked
from graphcell.ir.primitives.reductions import reduce_sum
from graphcell.ir.values import Value
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.tensor import operators as P
from graphcell.tensor.operands import value_of
from graphcell.tensor.positions import integers, one_hot, require_within
from graphcell.tensor.primitive import Primitive
from graphcell.tensor.tensor import Tensor

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CrossEntropyLoss",
    "L1Loss",
    "LossBase",
    "MSELoss",
    "SmoothL1Loss",
    "SoftmaxCrossEntropyWithLogits",
]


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
        return self.get_loss((arguments.as_tensor(logits) - labels) ** 2)


class L1Loss(LossBase):
    """|logits − labels|"""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.get_loss((arguments.as_tensor(logits) - labels).abs())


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
        self.weight = _optional_tensor(self, "weight", weight)
        self.binary_cross_entropy = P.BinaryCrossEntropy("none")

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.get_loss(self.binary_cross_entropy(logits, labels, None), self.weight)


class BCEWithLogitsLoss(LossBase):
    """`BCELoss` of sigmoid(logits), without overflow. `pos_weight` scales the term of the label 1."""

    def __init__(
        self, reduction: str = "mean", weight: Tensor | None = None, pos_weight: Tensor | None = None
    ) -> None:
        super().__init__(reduction)
        self.weight = _optional_tensor(self, "weight", weight)
        self.pos_weight = _optional_tensor(self, "pos_weight", pos_weight)
        self.cross_entropy = P.SigmoidCrossEntropyWithLogits()
        self.softplus = P.Softplus()

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = self.cross_entropy(logits, labels)
        if self.pos_weight is not None:
            losses = losses + (self.pos_weight - 1) * labels * self.softplus(-arguments.as_tensor(logits))
        return self.get_loss(losses, self.weight)


class ScoreOfLabel(Primitive):
    """scores[n, labels[n, ...], ...]. Unlike an index, a label cannot count from the end."""

    def _apply(self, scores: Any, labels: Any) -> Value:
        x, classes = value_of(scores), integers(labels)
        if x.ndim < 2 or classes.shape != x.shape[:1] + x.shape[2:]:
            raise ValueError("needs logits of shape (N, C, ...) and class ids of shape (N, ...)")
        require_within(classes, 0, x.shape[1], f"the labels of {x.shape[1]} classes")
        # A mask fuses with the softmax on both passes, where a gather's gradient would be a scatter.
        return reduce_sum(masked(one_hot(classes, x.shape[1], axis=1), x), axes=(1,))


class SoftmaxCrossEntropyWithLogits(LossBase):
    """For logits (N, C), and probabilities (N, C) or, if `sparse`, class ids (N,). By default not reduced."""

    def __init__(self, sparse: bool = False, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.sparse = arguments.flag(self, "sparse", sparse)
        self.softmax_cross_entropy = P.SoftmaxCrossEntropyWithLogits()
        self.log_softmax = P.LogSoftmax()
        self.score_of_label = ScoreOfLabel()

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits, labels = arguments.as_tensor(logits), arguments.as_tensor(labels)
        if logits.ndim != 2 or labels.shape != (logits.shape[:1] if self.sparse else logits.shape):
            raise ValueError(
                "SoftmaxCrossEntropyWithLogits needs logits (N, C), and labels (N,) if sparse=True or else "
                f"(N, C). Got {logits.shape} and {labels.shape} with sparse={self.sparse}."
            )
        if self.sparse:
            return self.get_loss(-self.score_of_label(self.log_softmax(logits), labels))
        return self.get_loss(self.softmax_cross_entropy(logits, labels.astype(logits.dtype))[0])


class CrossEntropyLoss(LossBase):
    """PyTorch's loss for logits (C,) or (N, C, ...), and either class ids or probabilities.

    `weight` holds a factor for each class. With class ids, the mean divides by the sum of the labels'
    weights, and leaves out the labels that equal `ignore_index`.
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(reduction)
        self.weight = _optional_tensor(self, "weight", weight)
        self.ignore_index = arguments.integer(self, "ignore_index", ignore_index, least=None)
        self.label_smoothing = arguments.number(self, "label_smoothing", label_smoothing, 0, 1, "[]")
        self.log_softmax = P.LogSoftmax(1)
        self.score_of_label = ScoreOfLabel()

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits, labels = arguments.as_tensor(logits), arguments.as_tensor(labels)
        if logits.ndim == 1:
            return self.construct(logits.expand_dims(0), labels.expand_dims(0)).reshape(())
        has_ids = labels.dtype.is_integer
        if logits.ndim == 0 or labels.shape != (
            logits.shape[:1] + logits.shape[2:] if has_ids else logits.shape
        ):
            raise ValueError(
                "CrossEntropyLoss needs logits (N, C, ...), and integer labels (N, ...) or probabilities "
                f"(N, C, ...). Got {logits.shape} and {labels.dtype.name} of shape {labels.shape}."
            )
        costs, weights = -self.log_softmax(logits.astype(accumulator(logits.dtype))), None
        if self.weight is not None:
            if self.weight.shape != logits.shape[1:2]:
                raise ValueError(
                    f"CrossEntropyLoss has weights {self.weight.shape} for logits {logits.shape}."
                )
            weights = self.weight.reshape((-1,) + (1,) * (logits.ndim - 2)).expand_as(logits)
            costs = costs * weights
        if has_ids:
            return self._of_class_ids(costs, labels.astype(int64), weights).astype(logits.dtype)
        return self.get_loss(self._smoothed((costs * labels).sum(1), costs)).astype(logits.dtype)

    def _of_class_ids(self, costs: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor:
        ignored = labels == self.ignore_index
        labels = labels.masked_fill(ignored, 0)
        losses = self._smoothed(self.score_of_label(costs, labels), costs).masked_fill(ignored, 0)
        if self.reduction != "mean":
            return self.get_loss(losses)
        shares = ~ignored if weights is None else self.score_of_label(weights, labels).masked_fill(ignored, 0)
        return self.reduce_sum(losses) / self.reduce_sum(shares.astype(losses.dtype))

    def _smoothed(self, losses: Tensor, costs: Tensor) -> Tensor:
        if not self.label_smoothing:
            return losses
        return (1 - self.label_smoothing) * losses + self.label_smoothing * costs.mean(1)


def _optional_tensor(owner: Cell, name: str, value: Any) -> Tensor | None:
    return None if value is None else arguments.instance(owner, name, value, Tensor, "a Tensor")
