"""Metrics of classifiers. Scores are (N, C, ...). Labels are class ids (N, ...), or one-hot."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphcell.ir.values import NDArray
from graphcell.nn import arguments
from graphcell.nn.metrics.metric import Totals

__all__ = [
    "F1", "Accuracy", "ConfusionMatrix", "Fbeta", "Perplexity", "Precision", "Recall",
    "Top1CategoricalAccuracy", "Top5CategoricalAccuracy", "TopKCategoricalAccuracy",
]  # fmt: skip


def _scores_and_ids(metric: Totals, scores: NDArray, labels: NDArray) -> tuple[NDArray, NDArray]:
    """As (samples, C) and (samples,)."""
    owner = type(metric).__name__
    if scores.ndim < 2 or scores.shape[1] < 2:
        raise ValueError(
            f"{owner} needs a score for each of two or more classes, (N, C), got {scores.shape}."
        )
    if labels.shape == scores.shape and _is_binary(labels) and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    batch, classes, *rest = scores.shape
    if labels.shape not in ((batch, *rest), (batch, 1, *rest)):
        raise ValueError(
            f"{owner} needs class ids of shape {(batch, *rest)}, or one-hot labels, for scores of shape "
            f"{scores.shape}. Got labels of shape {labels.shape}."
        )
    return np.moveaxis(scores, 1, -1).reshape(-1, classes), _class_ids(metric, labels, classes)


def _class_ids(metric: Totals, labels: NDArray, classes: int) -> NDArray:
    wrong = labels[(labels < 0) | (labels >= classes) | (labels != np.floor(labels))]
    if wrong.size:
        raise ValueError(f"{type(metric).__name__} got the label {wrong[0]} for classes 0 to {classes - 1}.")
    return labels.astype(np.int64).reshape(-1)


def _is_binary(array: NDArray) -> bool:
    return bool(((array == 0) | (array == 1)).all())


def _ratio(part: NDArray, whole: NDArray) -> NDArray:
    return part / np.where(whole == 0, 1, whole)


class _Decisions(Totals):
    def __init__(self, eval_type: str = "classification") -> None:
        super().__init__()
        self.eval_type = arguments.choice(self, "eval_type", eval_type, ("classification", "multilabel"))

    def _count(self, *arrays: NDArray) -> dict[str, Any]:
        if self.eval_type == "multilabel":
            return self._count_labels(*arrays)
        scores, true = _scores_and_ids(self, *arrays)
        guessed = scores.argmax(axis=1)
        hits = true[(guessed == true) & ~np.isnan(scores).any(axis=1)]
        groups = {"hits": hits, "guessed": guessed, "true": true}
        counts = {name: np.bincount(ids, minlength=scores.shape[1]) for name, ids in groups.items()}
        return counts | {"correct": len(hits), "samples": len(true)}

    def _count_labels(self, guessed: NDArray, true: NDArray) -> dict[str, Any]:
        if guessed.shape != true.shape or true.ndim < 2 or not (_is_binary(guessed) and _is_binary(true)):
            raise ValueError(
                f"{type(self).__name__}: 'multilabel' needs two arrays of 0 and 1 with one shape, (N, C), "
                f"got shapes {guessed.shape} and {true.shape}."
            )
        groups = {"hits": guessed * true, "guessed": guessed, "true": true}
        counts = {name: (marks != 0).sum(axis=1).ravel().tolist() for name, marks in groups.items()}
        correct = (guessed == true).all(axis=1)
        return counts | {"correct": int(correct.sum()), "samples": correct.size}

    def _score(self, recall_weight: float, average: bool) -> Any:
        """The harmonic mean of precision and recall, with these weights."""
        hits, guessed, true = (np.array(self._total(name)) for name in ("hits", "guessed", "true"))
        scores = _ratio(hits, (1 - recall_weight) * guessed + recall_weight * true)
        return float(scores.mean()) if arguments.flag(self, "average", average) else scores


class Accuracy(_Decisions):
    """The share of samples whose best score is their class's. With "multilabel", all labels must agree."""

    def eval(self) -> float:
        return self._mean("correct")


class Precision(_Decisions):
    """For each class, the share of its guesses that were right. With "multilabel", for each sample."""

    def eval(self, average: bool = False) -> Any:
        return self._score(0, average)


class Recall(_Decisions):
    """For each class, the share of its samples that were found. With "multilabel", for each sample."""

    def eval(self, average: bool = False) -> Any:
        return self._score(1, average)


class Fbeta(_Decisions):
    """For each class, (1 + β²)·precision·recall / (β²·precision + recall)."""

    def __init__(self, beta: float) -> None:
        super().__init__()
        self.beta = arguments.positive(self, "beta", beta)

    def eval(self, average: bool = False) -> Any:
        return self._score(self.beta**2 / (1 + self.beta**2), average)


class F1(Fbeta):
    """For each class, the harmonic mean of precision and recall."""

    def __init__(self) -> None:
        super().__init__(1.0)


class TopKCategoricalAccuracy(Totals):
    """The share of samples whose class has one of the `k` best scores. Of equal scores the first wins."""

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = arguments.integer(self, "k", k)

    def _count(self, *arrays: NDArray) -> dict[str, Any]:
        scores, true = _scores_and_ids(self, *arrays)
        own = np.take_along_axis(scores, true[:, None], axis=1)
        ahead = (scores > own) | ((scores == own) & (np.arange(scores.shape[1]) < true[:, None]))
        found = (ahead.sum(axis=1) < self.k) & ~np.isnan(scores).any(axis=1)
        return {"correct": int(found.sum()), "samples": len(true)}

    def eval(self) -> float:
        return self._mean("correct")


class Top1CategoricalAccuracy(TopKCategoricalAccuracy):
    """`TopKCategoricalAccuracy(1)`."""

    def __init__(self) -> None:
        super().__init__(1)


class Top5CategoricalAccuracy(TopKCategoricalAccuracy):
    """`TopKCategoricalAccuracy(5)`."""

    def __init__(self) -> None:
        super().__init__(5)


class ConfusionMatrix(Totals):
    """Counts with a row for each true class and a column for each guess.

    Guesses are scores, or class ids, or one float per sample that means class 1 from `threshold` up.
    `normalize` divides by the sum of each row ("target"), of each column ("prediction") or of "all".
    """

    _AXES = {"no_norm": (), "target": (1,), "prediction": (0,), "all": (0, 1)}

    def __init__(self, num_classes: int, normalize: str = "no_norm", threshold: float = 0.5) -> None:
        super().__init__()
        self.num_classes = arguments.integer(self, "num_classes", num_classes, least=2)
        self.normalize = arguments.choice(self, "normalize", normalize, tuple(self._AXES))
        self.threshold = arguments.finite(self, "threshold", threshold)

    def _count(self, *arrays: NDArray) -> dict[str, Any]:
        (guessed, true), classes = arrays, self.num_classes
        if guessed.shape != true.shape or (guessed.ndim > 1 and guessed.shape[1] == classes):
            scores, true = _scores_and_ids(self, guessed, true)
            guessed = scores.argmax(axis=1)
        elif guessed.dtype.kind == "f" and classes == 2:
            guessed = (guessed >= self.threshold).astype(int)
        pairs = _class_ids(self, true, classes) * classes + _class_ids(self, guessed, classes)
        return {"pairs": np.bincount(pairs, minlength=classes**2), "samples": len(pairs)}

    def eval(self) -> NDArray:
        counts = self._total("pairs").reshape(self.num_classes, -1).astype(np.float64)
        axes = self._AXES[self.normalize]
        return _ratio(counts, counts.sum(axis=axes, keepdims=True)) if axes else counts


class Perplexity(Totals):
    """exp of the mean of −log p, from probabilities (..., C) and class ids that are not `ignore_label`."""

    def __init__(self, ignore_label: int | None = None) -> None:
        super().__init__()
        self.ignore_label = ignore_label
        if ignore_label is not None:
            arguments.integer(self, "ignore_label", ignore_label, least=None)

    def _count(self, *arrays: NDArray) -> dict[str, Any]:
        chances, labels = arrays
        if not chances.ndim or labels.size != math.prod(chances.shape[:-1]):
            raise ValueError(f"Perplexity needs a label for each row of {chances.shape}, got {labels.shape}.")
        if (chances < 0).any():
            raise ValueError(f"Perplexity needs probabilities, got {chances.min()}. Apply softmax first.")
        rows = np.flatnonzero(labels != self.ignore_label)
        true = _class_ids(self, labels.ravel()[rows], chances.shape[-1])
        own = chances.reshape(-1, chances.shape[-1])[rows, true].astype(np.float64)
        return {"surprise": -float(np.log(own.clip(min=1e-10)).sum()), "samples": len(rows)}

    def eval(self) -> float:
        return math.exp(self._mean("surprise"))
