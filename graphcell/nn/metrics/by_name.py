"""Metrics by the names that `Model` takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphcell.nn import arguments
from graphcell.nn.metrics import classification, error
from graphcell.nn.metrics.metric import Metric

__all__ = ["get_metric_fn", "get_metrics"]

_METRICS: dict[str, type[Metric]] = {
    "acc": classification.Accuracy,
    "accuracy": classification.Accuracy,
    "confusion_matrix": classification.ConfusionMatrix,
    "F1": classification.F1,
    "loss": error.Loss,
    "mae": error.MAE,
    "mse": error.MSE,
    "perplexity": classification.Perplexity,
    "precision": classification.Precision,
    "recall": classification.Recall,
    "top_1_accuracy": classification.Top1CategoricalAccuracy,
    "top_5_accuracy": classification.Top5CategoricalAccuracy,
    "topk": classification.TopKCategoricalAccuracy,
}


def get_metric_fn(name: str, *args: Any, **kwargs: Any) -> Metric:
    """A new metric by its name, such as "accuracy" or "loss". The other arguments go to its class."""
    return _METRICS[arguments.choice("get_metric_fn", "name", name, tuple(_METRICS))](*args, **kwargs)


def get_metrics(metrics: Any) -> dict[str, Metric]:
    """`{name: Metric}` from such a dict, from a set or list of names, or from None."""
    if metrics is None:
        return {}
    if isinstance(metrics, Mapping):
        for name, metric in metrics.items():
            arguments.instance("metrics", name, metric, Metric, "a Metric, such as nn.Accuracy()")
        return dict(metrics)
    if not isinstance(metrics, set | frozenset | list | tuple):
        raise TypeError(f"'metrics' must be a dict of Metrics or a set of names, got {metrics!r}.")
    # A set's order differs between processes, which must agree on it to merge their results.
    names = metrics if isinstance(metrics, list | tuple) else sorted(metrics, key=str)
    return {name: get_metric_fn(name) for name in names}
