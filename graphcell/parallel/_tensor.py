"""MindSpore's import path for cutting a tensor as a layout says."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcell.context import _parallel
from graphcell.ir.values import NDArray
from graphcell.parallel.device_matrix import mapped_layout


def _load_tensor(tensor: Any, dev_mat: Sequence[int], tensor_map: Sequence[Any]) -> NDArray:
    """The slice that this rank holds."""
    array = np.asarray(tensor.asnumpy() if hasattr(tensor, "asnumpy") else tensor)
    layout = mapped_layout(dev_mat, tensor_map)
    if not layout.fits(array.shape):
        raise ValueError(f"The shape {array.shape} cannot be cut into {layout.counts} equal slices.")
    return layout.cut(array, _parallel.global_rank)
