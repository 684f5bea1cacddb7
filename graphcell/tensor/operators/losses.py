"""Loss functions."""

from __future__ import annotations

from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.primitives import elementwise as ir
from graphcell.ir.primitives.composites import log_softmax
from graphcell.ir.primitives.reductions import reduce_sum
from graphcell.ir.primitives.sources import full_like
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic, reducing
from graphcell.tensor.arguments import to_choice, to_flag, to_float, to_int
from graphcell.tensor.operands import fitted, value_of
from graphcell.tensor.operators.activations import softplus_parts
from graphcell.tensor.operators.elementwise import WithoutAttributes, applying
from graphcell.tensor.positions import integers, one_hot, require_within
from graphcell.tensor.primitive import Primitive

__all__ = [
    "BCEWithLogitsLoss", "BinaryCrossEntropy", "KLDivLoss", "L2Loss", "NLLLoss",
    "SigmoidCrossEntropyWithLogits", "SmoothL1Loss", "SoftmaxCrossEntropyWithLogits",
    "SparseSoftmaxCrossEntropyWithLogits",
]  # fmt: skip


def _paired(prediction: Any, target: Any) -> list[Value]:
    prediction, target = value_of(prediction), value_of(target)
    if prediction.shape != target.shape:
        raise ValueError("needs predictions and labels of one shape")
    return arithmetic.as_floats(prediction, target)


def _log_probabilities(logits: Value) -> Value:
    if logits.ndim != 2 or logits.dtype.kind != "float":
        raise ValueError("needs float logits of shape (samples, classes)")
    return log_softmax(logits, axes=(1,))


class SoftmaxCrossEntropyWithLogits(WithoutAttributes):
    """Gives each sample's loss, and softmax(logits) - labels."""

    def _apply(self, logits: Any, labels: Any) -> tuple[Value, Value]:
        logits, labels = _paired(logits, labels)
        log_p = _log_probabilities(logits)
        # A class that is ruled out by a logit of -inf costs nothing unless it is labelled.
        counted = ir.masked(ir.ne(labels, full_like(labels, 0)) | (log_p > -float("inf")), log_p)
        return -reduce_sum(labels * counted, axes=(1,)), ir.exp(log_p) - labels


class SparseSoftmaxCrossEntropyWithLogits(Primitive):
    """The mean loss for one class number per sample or, with `is_grad`, its gradient."""

    def __init__(self, is_grad: bool = False) -> None:
        self.is_grad = to_flag(is_grad, "is_grad")

    def _apply(self, logits: Any, labels: Any) -> Value:
        log_p, labels = _log_probabilities(value_of(logits)), integers(labels)
        samples, classes = log_p.shape
        if labels.shape != (samples,):
            raise ValueError(f"needs one label for each of the {samples} samples")
        require_within(labels, 0, classes, f"{classes} classes")
        is_label = one_hot(labels, classes, axis=1)
        if self.is_grad:
            return (ir.exp(log_p) - ir.cast(is_label, log_p.dtype)) / samples
        return -reducing.mean(reduce_sum(ir.masked(is_label, log_p), axes=(1,)), None)


class SigmoidCrossEntropyWithLogits(WithoutAttributes):
    """(logits, labels): the cross entropy of each sigmoid(logit), without overflow."""

    def _apply(self, logits: Any, labels: Any) -> Value:
        logits, labels = _paired(logits, labels)
        linear, curved = softplus_parts(logits)
        return linear - logits * labels + curved


class _Reduced(Primitive):
    def __init__(self, reduction: str = "mean") -> None:
        self.reduction = to_choice(reduction, "reduction", "none", "mean", "sum")

    def _reduced(self, losses: Value, weight: Any = None) -> Value:
        if weight is not None:
            losses = losses * fitted(weight, losses.type)
        if self.reduction == "none":
            return losses
        return (reducing.mean if self.reduction == "mean" else reducing.total)(losses, None)


class SmoothL1Loss(_Reduced):
    """(logits, labels): d² / (2·beta) for a distance d below `beta`, else d − beta / 2."""

    def __init__(self, beta: float = 1.0, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.beta = to_float(beta, "beta")
        if not self.beta > 0:
            raise ValueError(f"beta must be positive, not {beta}")

    def _apply(self, logits: Any, labels: Any) -> Value:
        gap = ir.sub(*_paired(logits, labels))
        size = ir.abs_(gap)
        losses = ir.select(size < self.beta, gap * gap * (0.5 / self.beta), size - 0.5 * self.beta)
        return self._reduced(losses)


class BinaryCrossEntropy(_Reduced):
    """(probabilities, labels, weight): the cross entropy."""

    _FLOOR = 1e-12  # added under each logarithm, so that probabilities of 0 and 1 have a finite loss

    def _apply(self, logits: Any, labels: Any, weight: Any = None) -> Value:
        return arithmetic.formula(self._loss)(*_paired(logits, labels), weight)

    def _loss(self, p: Value, labels: Value, weight: Any) -> Value:
        y = ir.cast(labels, p.dtype)
        return self._reduced(-(y * ir.log(p + self._FLOOR) + (1 - y) * ir.log(1 - p + self._FLOOR)), weight)


class BCEWithLogitsLoss(_Reduced):
    """(logits, labels, weight, pos_weight): the cross entropy of sigmoid(logits), without overflow."""

    def _apply(self, logits: Any, labels: Any, weight: Any = None, pos_weight: Any = None) -> Value:
        logits, labels = _paired(logits, labels)
        losses = SigmoidCrossEntropyWithLogits()._apply(logits, labels)
        if pos_weight is not None:
            of_positives = labels * ir.add(*softplus_parts(-logits))
            losses = losses + (fitted(pos_weight, logits.type) - 1) * of_positives
        return self._reduced(losses, weight)


class KLDivLoss(_Reduced):
    """(log-probabilities, probabilities): target·(log(target) − input), which is 0 where the target is."""

    def _apply(self, logits: Any, labels: Any) -> Value:
        log_p, target = _paired(logits, labels)
        counts = ~(target <= 0)
        safe = ir.select(counts, target, full_like(target, 1))
        return self._reduced(ir.masked(counts, safe * (ir.log(safe) - ir.masked(counts, log_p))))


def _score_of_label(scores: Any, labels: Any) -> Value:
    scores, labels = value_of(scores), integers(labels)
    if scores.ndim < 2 or labels.shape != scores.shape[:1] + scores.shape[2:]:
        raise ValueError("needs logits of shape (N, C, ...) and class ids of shape (N, ...)")
    require_within(labels, 0, scores.shape[1], f"the labels of {scores.shape[1]} classes")
    # A mask fuses with the softmax on both passes, where a gather's gradient would be a scatter.
    return reduce_sum(ir.masked(one_hot(labels, scores.shape[1], axis=1), scores), axes=(1,))


class ScoreOfLabel(Primitive):
    """scores[n, labels[n, ...], ...]. Unlike an index, a label cannot count from the end."""

    _apply = staticmethod(_score_of_label)


class NLLLoss(_Reduced):
    """(log-probabilities (N, C), labels (N,), weight (C,)): the loss, and the sum of the labels' weights."""

    def __init__(self, reduction: str = "mean", ignore_index: int = -100) -> None:
        super().__init__(reduction)
        self.ignore_index = to_int(ignore_index, "ignore_index")

    def _apply(self, logits: Any, labels: Any, weight: Any) -> tuple[Value, Value]:
        log_p, labels = value_of(logits), ir.cast(integers(labels), dtypes.int64)
        if log_p.ndim != 2:
            raise ValueError("needs log-probabilities of shape (samples, classes)")
        counts = arithmetic.not_equal(labels, self.ignore_index)
        labels = ir.masked(counts, labels)
        shares = ir.masked(counts, _score_of_label(fitted(weight, log_p.type), labels))
        losses = ir.masked(counts, -_score_of_label(log_p, labels)) * shares
        total = reducing.total(shares, None)
        if self.reduction == "mean":
            return reducing.total(losses, None) / total, total
        return self._reduced(losses), total


L2Loss = applying("L2Loss", arithmetic.formula(lambda x: reducing.total(x * x, None) * 0.5), "Σx² / 2")
