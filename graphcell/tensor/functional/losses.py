"""Losses. `reduction` is "mean", "sum" or "none". The Cells of `graphcell.nn` call these."""

from __future__ import annotations

from typing import Any

from graphcell.ir import dtypes
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_choice, to_float, to_fraction, to_int
from graphcell.tensor.errors import warn
from graphcell.tensor.functional.activations import log_softmax, relu
from graphcell.tensor.functional.elementwise import where
from graphcell.tensor.functional.norms import cosine_similarity
from graphcell.tensor.operators.losses import ScoreOfLabel
from graphcell.tensor.promotion import inexact
from graphcell.tensor.public import public
from graphcell.tensor.tensor import Tensor, as_tensor

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cosine_embedding_loss", "cross_entropy",
    "huber_loss", "kl_div", "l1_loss", "margin_ranking_loss", "mse_loss", "nll_loss", "smooth_l1_loss",
    "triplet_margin_loss",
]  # fmt: skip


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    reduction = to_choice(reduction, "reduction", "mean", "sum", "none")
    return losses if reduction == "none" else (P.ReduceMean if reduction == "mean" else P.ReduceSum)()(losses)


def _difference(input: Any, target: Any) -> Tensor:
    predictions = as_tensor(input)
    difference = predictions - target
    if difference.size > predictions.size and difference.size > (labels := as_tensor(target)).size:
        warn(
            f"Predictions of shape {predictions.shape} and labels of shape {labels.shape} broadcast to "
            f"{difference.shape}, so the loss compares each prediction with many labels. Give them one shape."
        )
    return difference


@public
def mse_loss(input: Any, target: Any, reduction: str = "mean") -> Tensor:
    """(input − target)²"""
    return _reduced(_difference(input, target) ** 2, reduction)


@public
def l1_loss(input: Any, target: Any, reduction: str = "mean") -> Tensor:
    """|input − target|"""
    return _reduced(_difference(input, target).abs(), reduction)


@public
def smooth_l1_loss(input: Any, target: Any, beta: float = 1.0, reduction: str = "none") -> Tensor:
    """d² / (2·beta) for a distance d below `beta`, else d − beta / 2."""
    return P.SmoothL1Loss(beta, reduction)(input, target)


@public
def huber_loss(input: Any, target: Any, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """d² / 2 for a distance d below `delta`, else delta·(d − delta / 2)."""
    return _reduced(P.SmoothL1Loss(delta)(input, target) * delta, reduction)


@public
def binary_cross_entropy(logits: Any, labels: Any, weight: Any = None, reduction: str = "mean") -> Tensor:
    """The cross entropy of probabilities with labels between 0 and 1."""
    return P.BinaryCrossEntropy(reduction)(logits, labels, weight)


@public
def binary_cross_entropy_with_logits(
    input: Any, target: Any, weight: Any = None, pos_weight: Any = None, reduction: str = "mean"
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input). `pos_weight` scales the term of the label 1."""
    return P.BCEWithLogitsLoss(reduction)(input, target, weight, pos_weight)


@public
def kl_div(logits: Any, labels: Any, reduction: str = "mean") -> Tensor:
    """labels·(log(labels) − logits), for log-probabilities. "batchmean" divides the sum by the first size."""
    if to_choice(reduction, "reduction", "mean", "batchmean", "sum", "none") != "batchmean":
        return P.KLDivLoss(reduction)(logits, labels)
    return P.KLDivLoss("sum")(logits, labels) / (as_tensor(logits).shape or (1,))[0]


@public
def margin_ranking_loss(
    input1: Any, input2: Any, target: Any, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """max(0, margin − target·(input1 − input2)), for targets of 1 or −1."""
    return _reduced(relu(margin - (as_tensor(input1) - input2) * target), reduction)


@public
def cosine_embedding_loss(
    input1: Any, input2: Any, target: Any, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """1 − cos for the target 1, and max(0, cos − margin) for −1."""
    cosine, target = cosine_similarity(input1, input2, -1), as_tensor(target)
    unlike = where(target == -1, relu(cosine - margin), 0)
    return _reduced(where(target == 1, 1 - cosine, unlike), reduction)


@public
def triplet_margin_loss(
    anchor: Any,
    positive: Any,
    negative: Any,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin + ‖anchor − positive‖ − ‖anchor − negative‖), over the last axis."""

    def distance(x: Any, y: Any) -> Tensor:
        return P.LpNorm(-1, p)(as_tensor(x) - y + to_float(eps, "eps"))

    far = distance(anchor, negative)
    far = P.Minimum()(far, distance(positive, negative)) if swap else far
    return _reduced(relu(distance(anchor, positive) - far + margin), reduction)


@public
def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """PyTorch's loss for logits (C,) or (N, C, ...), and either class ids or probabilities."""
    logits = as_tensor(input)
    log_p = log_softmax(logits.astype(dtypes.accumulator(logits.dtype), copy=False), int(logits.ndim > 1))
    loss = _of_log_probabilities(log_p, as_tensor(target), weight, ignore_index, reduction, label_smoothing)
    return loss.astype(inexact(logits.dtype), copy=False)


@public
def nll_loss(
    inputs: Any,
    target: Any,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`cross_entropy` for log-probabilities and class ids."""
    labels = as_tensor(target)
    if not labels.dtype.is_integer:
        raise TypeError(f"needs class ids, not {labels.dtype.name}")
    log_p = as_tensor(inputs)
    wide = log_p.astype(dtypes.accumulator(log_p.dtype), copy=False)
    loss = _of_log_probabilities(wide, labels, weight, ignore_index, reduction, label_smoothing)
    return loss.astype(inexact(log_p.dtype), copy=False)


def _of_log_probabilities(
    log_p: Tensor, labels: Tensor, weight: Any, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    if log_p.ndim == 1:
        batch = log_p.expand_dims(0), labels.expand_dims(0)
        return _of_log_probabilities(*batch, weight, ignore_index, reduction, smoothing).reshape(())
    has_ids, smoothing = labels.dtype.is_integer, to_fraction(smoothing, "label_smoothing")
    if not log_p.ndim or labels.shape != (log_p.shape[:1] + log_p.shape[2:] if has_ids else log_p.shape):
        raise ValueError("needs logits (N, C, ...), and integer labels (N, ...) or probabilities (N, C, ...)")
    costs, weights = -log_p, None
    if weight is not None:
        if as_tensor(weight).shape != log_p.shape[1:2]:
            raise ValueError(f"needs one weight for each of the {log_p.shape[1]} classes")
        weights = Tensor(weight, log_p.dtype).reshape((-1,) + (1,) * (log_p.ndim - 2)).expand_as(log_p)
        costs = costs * weights

    def smoothed(losses: Tensor) -> Tensor:
        return (1 - smoothing) * losses + smoothing * costs.mean(1) if smoothing else losses

    if not has_ids:
        return _reduced(smoothed((costs * labels).sum(1)), reduction)
    labels = labels.astype(dtypes.int64, copy=False)
    ignored = labels == to_int(ignore_index, "ignore_index")
    labels = labels.masked_fill(ignored, 0)
    losses = smoothed(ScoreOfLabel()(costs, labels)).masked_fill(ignored, 0)
    if to_choice(reduction, "reduction", "mean", "sum", "none") != "mean":
        return _reduced(losses, reduction)
    shares = ~ignored if weights is None else ScoreOfLabel()(weights, labels).masked_fill(ignored, 0)
    return _reduced(losses, "sum") / _reduced(shares.astype(losses.dtype), "sum")
