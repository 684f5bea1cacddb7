"""In a sharded call each rank feeds its share of the data. This makes the whole inputs of those shares."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from graphcell.context import _parallel
from graphcell.ir.autodiff import active_tapes
from graphcell.ir.primitive import contents
from graphcell.ir.primitives.views import concat
from graphcell.ir.values import Array, DeviceArray
from graphcell.parallel.job import current_job
from graphcell.parallel.layout import Layout, grid
from graphcell.parallel.slices import Slices, gathered
from graphcell.tensor.tensor import Tensor
from graphcell.transforms.trees import map_tensors, tensors_in


class _Feeding(threading.local):
    tensors: Sequence[Tensor] = ()  # the whole inputs of the sharded call that is running


feeding = _Feeding()


@contextmanager
def whole_inputs(shares: Any) -> Iterator[Any]:
    """Gives the arguments of the whole call. Without a job, every rank has fed the same `shares`."""
    job, shares = current_job(), as_tensors(shares)
    job.barrier(f"a sharded call with {[tensor._value.type for tensor in tensors_in(shares)]}")
    join, counts = _joined if job.size > 1 else _tiled, iter(_counts(shares))

    def whole(share: Tensor) -> Tensor:
        own_counts = next(counts)
        return share if math.prod(own_counts) == 1 else join(share, own_counts)

    inputs, previous = map_tensors(whole, shares), feeding.tensors
    feeding.tensors = tensors_in(inputs)
    try:
        yield inputs
    finally:
        feeding.tensors = previous


def whole_placeholders(shares: Any) -> Any:
    """Tensors with the types of the whole inputs, and no contents."""
    shares = as_tensors(shares)
    counts = iter(_counts(shares))

    def placeholder(share: Tensor) -> Tensor:
        return Tensor(shape=tuple(map(math.prod, zip(share.shape, next(counts)))), dtype=share.dtype)

    return map_tensors(placeholder, shares)


def as_tensors(data: Any) -> Any:
    """NumPy arrays are data too, in tuples, lists and dicts as well."""
    if isinstance(data, np.ndarray):
        return Tensor(data)
    if type(data) not in (tuple, list, dict):
        return data
    given = list(data.values()) if isinstance(data, dict) else data
    items = [as_tensors(item) for item in given]
    if all(new is old for new, old in zip(items, given)):
        return data
    return dict(zip(data, items)) if isinstance(data, dict) else type(data)(items)


def _counts(shares: Any) -> list[tuple[int, ...]]:
    """For each tensor that a rank feeds, how many such shares make up each dimension of the whole input."""
    strategy, devices, tensors = _parallel.dataset_strategy, _parallel.device_num, tensors_in(shares)
    shapes = [tensor.shape for tensor in tensors if tensor.ndim]
    if isinstance(strategy, str):
        rows = [(1 if strategy == "full_batch" else devices, *[1] * (len(shape) - 1)) for shape in shapes]
    else:
        rows = [row for row in strategy if row]
    if list(map(len, rows)) != list(map(len, shapes)) or any(
        min(row) < 1 or devices % math.prod(row) for row in rows
    ):
        raise RuntimeError(
            f"The dataset strategy {strategy} does not fit inputs of {shapes} on {devices} devices."
        )
    remaining = iter(rows)
    return [next(remaining) if tensor.ndim else () for tensor in tensors]


def _tiled(share: Tensor, counts: Sequence[int]) -> Tensor:
    value = share._value
    for axis, count in enumerate(counts):
        value = concat(*[value] * count, axis=axis) if count > 1 else value
    return Tensor._wrap(value)


def _joined(share: Tensor, counts: Sequence[int]) -> Tensor:
    """Nothing is sent until something reads it whole."""
    own, layout = share._value, Layout(tuple(grid(counts, current_job().size)))
    if active_tapes() or not isinstance(own, Array):
        return Tensor._wrap(gathered(own, layout))
    whole = own.type.with_shape(size * count for size, count in zip(own.shape, counts))
    return Tensor._wrap(DeviceArray(Slices(Array(contents(own).copy(), own.type), layout), whole))
