"""One batch: arrays of any library, in nested tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.values import Array, aligned_copy
from graphcell.tensor.tensor import Tensor
from graphcell.transforms.trees import children

# Without bfloat16, whose library is slow to import.
_PLAIN_DTYPES = frozenset(dtype.numpy for dtype in dtypes.ALL if dtype is not dtypes.bfloat16)


def as_tensors(batch: Any) -> Any:
    """`batch` with a Tensor for each array of numbers. Strings, numbers and other objects stay."""
    if isinstance(batch, Tensor):
        return batch
    if type(batch) in (tuple, list):
        return type(batch)([item if type(item) is Tensor else as_tensors(item) for item in batch])
    if type(batch) is np.ndarray and batch.dtype in _PLAIN_DTYPES:  # Tensor(batch), without its checks
        return Tensor._wrap(Array(aligned_copy(batch)))
    if hasattr(type(batch), "__array__"):
        array = np.asarray(batch.detach().cpu() if hasattr(batch, "detach") else batch)
        return batch if array.dtype.kind in "OSUMm" or array.dtype.names else Tensor(array)
    if isinstance(batch, Mapping):
        return {key: as_tensors(item) for key, item in batch.items()}
    if isinstance(batch, tuple) and hasattr(batch, "_fields"):
        return type(batch)(*map(as_tensors, batch))
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        batch = copy.copy(batch)
        for field in dataclasses.fields(batch):
            object.__setattr__(batch, field.name, as_tensors(getattr(batch, field.name)))
    return batch


def sample_count(batch: Any) -> int:
    """The length of the first tensor that has one. A batch without any counts as one sample."""
    if type(batch) in (tuple, list) and batch and type(batch[0]) is Tensor and (shape := batch[0].shape):
        return shape[0] or 1  # the usual case, which is worth a few microseconds
    return _first_length(batch) or 1


def _first_length(batch: Any) -> int:
    if isinstance(batch, Tensor):
        shape = batch.shape
        return shape[0] if shape else 0
    for child in children(batch):
        if length := _first_length(child):
            return length
    return 0
