"""Metrics that average a loss or a distance."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphcell.ir.values import NDArray
from graphcell.nn.metrics.metric import Totals

__all__ = ["MAE", "MSE", "Loss"]


class Loss(Totals):
    """`update(loss)`. The mean over batches of each batch's mean loss."""

    _inputs = ("loss",)

    def _count(self, *arrays: NDArray) -> dict[str, Any]:
        (loss,) = arrays
        return {"loss": float(loss.mean(dtype=np.float64)), "samples": 1} if loss.size else {}

    def eval(self) -> float:
        return self._mean("loss")


class _Distance(Totals):
    _power: int

    def _count(self, *arrays: NDArray) -> dict[str, Any]:
        predicted, true = np.atleast_1d(*arrays)
        if predicted.squeeze().shape != true.squeeze().shape:
            raise ValueError(
                f"{type(self).__name__} cannot compare shapes {predicted.shape} and {true.shape}."
            )
        distances = abs(predicted.squeeze().astype(np.float64) - true.squeeze())
        return {"error": float((distances**self._power).sum()), "samples": len(true)}

    def eval(self) -> float:
        return self._mean("error")


class MAE(_Distance):
    """The absolute error, summed over each sample's elements and averaged over samples."""

    _power = 1


class MSE(_Distance):
    """The squared error, summed over each sample's elements and averaged over samples."""

    _power = 2
