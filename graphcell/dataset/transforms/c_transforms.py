"""Transforms of any column, under MindSpore 1.7's module name."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphcell.dataset.transforms.base import Compose, Transform
from graphcell.ir.values import NDArray
from graphcell.nn import arguments
from graphcell.tensor.arguments import to_dtype

__all__ = ["Compose", "OneHot", "TypeCast"]


class TypeCast(Transform):
    """Converts to a dtype of graphcell's or NumPy's."""

    def __init__(self, data_type: Any) -> None:
        self.data_type = to_dtype(data_type)

    def _batch(self, rows: NDArray) -> NDArray:
        return rows.astype(self.data_type.numpy)


class OneHot(Transform):
    """Class ids become rows of 0 and 1 in the ids' dtype, or in float32 with a `smoothing_rate`."""

    def __init__(self, num_classes: int, smoothing_rate: float = 0.0) -> None:
        self.num_classes = arguments.integer(self, "num_classes", num_classes)
        self.smoothing_rate = arguments.number(self, "smoothing_rate", smoothing_rate, 0, 1, "[]")

    def _batch(self, rows: NDArray) -> NDArray:
        marks = rows[..., None] == np.arange(self.num_classes)
        if (wrong := rows[~marks.any(axis=-1)]).size:
            raise ValueError(f"OneHot got the label {wrong[0]} for classes 0 to {self.num_classes - 1}.")
        if not self.smoothing_rate:
            return marks.astype(rows.dtype)
        return (marks * (1 - self.smoothing_rate) + self.smoothing_rate / self.num_classes).astype(np.float32)
