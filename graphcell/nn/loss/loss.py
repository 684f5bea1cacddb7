"""The losses, and the base that reduces them."""

from __future__ import annotations

from typing import Any

from graphcell.ir.dtypes import accumulator
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.tensor import functional as F
from graphcell.tensor import operators as P
from graphcell.tensor.operators.losses import ScoreOfLabel
from graphcell.tensor.tensor import Tensor

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CosineEmbeddingLoss", "CrossEntropyLoss", "DiceLoss", "FocalLoss",
    "HuberLoss", "KLDivLoss", "L1Loss", "LossBase", "MAELoss", "MSELoss", "MarginRankingLoss",
    "MultiLabelSoftMarginLoss", "NLLLoss", "RMSELoss", "SmoothL1Loss", "SoftMarginLoss",
    "SoftmaxCrossEntropyWithLogits", "TripletMarginLoss",
]  # fmt: skip


class LossBase(Cell):
    """A subclass writes `construct(logits, labels)`, and ends it with `get_loss`."""

    def __init__(self, reduction: str | None = "mean") -> None:
        super().__init__()
        given = "none" if reduction is None else reduction
        self.reduction = arguments.choice(self, "reduction", given, ("mean", "sum", "none"))
        self.reduce_mean = P.ReduceMean()
        self.reduce_sum = P.ReduceSum()
        self.mul = P.Mul()

    def get_axis(self, x: Tensor) -> tuple[int, ...]:
        """All the axes of `x`."""
        return tuple(range(x.ndim))

    def get_loss(self, x: Tensor, weights: Any = None) -> Tensor:
        """The losses `x`, times `weights` if there are any, reduced as `reduction` says."""
        if weights is not None:
            x = self.mul(x, weights)
        if self.reduction == "none":
            return x
        return self.reduce_mean(x) if self.reduction == "mean" else self.reduce_sum(x)


class MSELoss(LossBase):
    """(logits − labels)²"""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.get_loss(F.mse_loss(logits, labels, "none"))


class L1Loss(LossBase):
    """|logits − labels|"""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.get_loss(F.l1_loss(logits, labels, "none"))


class MAELoss(L1Loss):
    """The same as `L1Loss`."""


class RMSELoss(MSELoss):
    """The root of the mean of (logits − labels)²."""

    def __init__(self) -> None:
        super().__init__()

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return super().construct(logits, labels).sqrt()


class HuberLoss(LossBase):
    """d² / 2 for a distance d below `delta`, else delta·(d − delta / 2)."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction)
        self.delta = arguments.positive(self, "delta", delta)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.huber_loss(logits, labels, self.reduction, self.delta)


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
        self.bce_with_logits_loss = P.BCEWithLogitsLoss("none")

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.get_loss(self.bce_with_logits_loss(logits, labels, self.weight, self.pos_weight))


class MultiLabelSoftMarginLoss(LossBase):
    """`BCEWithLogitsLoss` for (N, C), times a `weight` for each class and averaged over the classes."""

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = _optional_tensor(self, "weight", weight)

    def construct(self, x: Tensor, target: Tensor) -> Tensor:
        return self.get_loss(
            F.binary_cross_entropy_with_logits(x, target, self.weight, None, "none").mean(-1)
        )


class SoftMarginLoss(LossBase):
    """log(1 + exp(−labels·logits)), for labels of 1 or −1."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits, labels = _of_one_shape(self, logits, labels)
        return self.get_loss(-F.logsigmoid(logits * labels))


class DiceLoss(LossBase):
    """1 − 2·Σ(logits·labels) / (Σlogits² + Σlabels² + smooth), for probabilities, over the whole batch."""

    def __init__(self, smooth: float = 1e-5) -> None:
        super().__init__()
        self.smooth = arguments.positive(self, "smooth", smooth)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits, labels = _of_one_shape(self, logits, labels)
        x, y = [F.cast(each, accumulator(logits.dtype)) for each in (logits, labels)]
        loss = 1 - 2 * (x * y).sum() / ((x * x + y * y).sum() + self.smooth)
        return loss.astype(logits.dtype, copy=False)


class FocalLoss(LossBase):
    """−weight·(1 − p)^gamma·log p, for p = softmax(logits) of (N, C, ...), averaged over the further axes.

    Class ids (N, 1, ...) give a loss for each sample. One-hot labels give one for each sample and class, as
    in MindSpore, so their mean is C times smaller.
    """

    def __init__(self, weight: Tensor | None = None, gamma: float = 2.0, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = _optional_tensor(self, "weight", weight)
        self.gamma = arguments.number(self, "gamma", gamma)
        self.score_of_label = ScoreOfLabel()

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits, labels = arguments.as_tensor(logits), arguments.as_tensor(labels)
        shape = logits.shape
        if len(shape) < 2 or shape[1] < 2 or labels.shape not in (shape, (shape[0], 1, *shape[2:])):
            raise ValueError(
                "FocalLoss needs logits (N, C, ...) for two or more classes, and labels (N, 1, ...) or "
                f"(N, C, ...). Got {shape} and {labels.shape}."
            )
        log_p = F.log_softmax(logits, 1).expand_dims(-1).flatten(start_dim=2)
        doubt = F.maximum(-F.expm1(log_p), 1e-7)  # at 0 the slope of a root is infinite
        costs = -(doubt**self.gamma) * log_p
        if self.weight is not None:
            if self.weight.shape != shape[1:2]:
                raise ValueError(f"FocalLoss needs {shape[1]} weights, got the shape {self.weight.shape}.")
            costs = costs * self.weight[:, None]
        labels = labels.expand_dims(-1).flatten(start_dim=2)
        losses = self.score_of_label(costs, labels[:, 0]) if labels.shape[1] == 1 else costs * labels
        return self.get_loss(losses.mean(-1))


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

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(
            logits, labels, self.weight, self.ignore_index, self.reduction, self.label_smoothing
        )


class NLLLoss(CrossEntropyLoss):
    """`CrossEntropyLoss` for log-probabilities and class ids."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.nll_loss(
            logits, labels, self.weight, self.ignore_index, self.reduction, self.label_smoothing
        )


class KLDivLoss(LossBase):
    """labels·(log(labels) − logits), for log-probabilities. "batchmean" divides the sum by the first size."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = arguments.choice(self, "reduction", reduction, ("mean", "batchmean", "sum", "none"))

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.kl_div(logits, labels, self.reduction)


class _WithMargin(LossBase):
    def __init__(self, margin: float = 0.0, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.margin = arguments.finite(self, "margin", margin)


class MarginRankingLoss(_WithMargin):
    """max(0, margin − target·(input1 − input2)), for targets of 1 or −1."""

    def construct(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return F.margin_ranking_loss(input1, input2, target, self.margin, self.reduction)


class CosineEmbeddingLoss(_WithMargin):
    """1 − cos for the label 1, and max(0, cos − margin) for −1, between the rows of two inputs."""

    def construct(self, logits_x1: Tensor, logits_x2: Tensor, labels: Tensor) -> Tensor:
        return F.cosine_embedding_loss(logits_x1, logits_x2, labels, self.margin, self.reduction)


class TripletMarginLoss(_WithMargin):
    """max(0, margin + ‖x − positive‖ − ‖x − negative‖). A call may give its own `margin`."""

    def __init__(
        self,
        p: float = 2,
        swap: bool = False,
        eps: float = 1e-6,
        reduction: str = "mean",
        margin: float = 1.0,
    ) -> None:
        super().__init__(margin, reduction)
        self.p, self.eps = arguments.positive(self, "p", p), arguments.number(self, "eps", eps)
        self.swap = arguments.flag(self, "swap", swap)

    def construct(self, x: Tensor, positive: Tensor, negative: Tensor, margin: Any = None) -> Tensor:
        settings = self.margin if margin is None else margin, self.p, self.eps, self.swap, self.reduction
        return F.triplet_margin_loss(x, positive, negative, *settings)


def _of_one_shape(owner: Cell, logits: Any, labels: Any) -> tuple[Tensor, Tensor]:
    logits, labels = arguments.as_tensor(logits), arguments.as_tensor(labels)
    if logits.shape != labels.shape:
        raise ValueError(f"{type(owner).__name__} needs one shape, got {logits.shape} and {labels.shape}.")
    return logits, labels


def _optional_tensor(owner: Cell, name: str, value: Any) -> Tensor | None:
    return None if value is None else arguments.instance(owner, name, value, Tensor, "a Tensor")
