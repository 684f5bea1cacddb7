"""Keeps replicas equal, in the modes in which each rank runs the user's own program."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from graphcell.context import ParallelMode, _parallel
from graphcell.ir import dtypes
from graphcell.ir.primitive import EAGER, contents
from graphcell.ir.primitives.collectives import Axis, all_reduce, broadcast_from
from graphcell.ir.primitives.elementwise import cast
from graphcell.ir.primitives.operators import recording
from graphcell.ir.primitives.views import concat, reshaped, slice_axis
from graphcell.ir.values import Array, DeviceArray, LazyArray, NDArray, Value
from graphcell.parallel.job import current_job
from graphcell.tensor.operands import value_of
from graphcell.tensor.tensor import Tensor

OWN_PROGRAM = (ParallelMode.DATA_PARALLEL, ParallelMode.HYBRID_PARALLEL)
_BUCKET_BYTES = 4 << 20  # beyond this, one more message costs less than the copy into a bucket

_broadcast: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def replicas() -> int:
    """How many ranks run this program, or are simulated. A plan is one program for the whole batch."""
    if recording.enabled:
        return 1
    size = current_job().size
    return _parallel.device_num if size == 1 and _parallel.parallel_mode in OWN_PROGRAM else size


def sum_over_ranks(tensors: Sequence[Any], divisor: int = 1) -> tuple[Tensor, ...]:
    """Each tensor's sum over all ranks, over `divisor`. The messages depend only on the tensors' types."""
    ranks = replicas()
    if ranks == 1:
        return tuple(tensors)
    values = [value_of(tensor) for tensor in tensors]
    wide = [cast(x, dtypes.accumulator(x.dtype)) if _parallel.gradient_fp32_sync else x for x in values]
    sums: dict[int, Tensor] = {}
    for bucket in _buckets(wide):
        flat = [reshaped(wide[k], (wide[k].type.size,)) for k in bucket]
        packed = concat(*flat, axis=0) if len(flat) > 1 else flat[0]
        total = all_reduce(packed, group=(Axis(1, ranks),), combine="sum")
        ends = itertools.pairwise(itertools.accumulate([x.type.size for x in flat], initial=0))
        for k, (start, stop) in zip(bucket, ends):
            own = reshaped(slice_axis(total, 0, start, stop), values[k].shape)
            is_divided = divisor != 1 and own.dtype.is_inexact
            sums[k] = Tensor._wrap(cast(own / divisor if is_divided else own, values[k].dtype))
    return tuple(sums[k] for k in range(len(values)))


def _buckets(values: Sequence[Value]) -> list[list[int]]:
    """The positions of the values that travel together."""
    buckets: list[list[int]] = []
    filling: dict[Any, tuple[list[int], int]] = {}
    for position, value in enumerate(values):
        kind, nbytes = (value.dtype, value.type.place), value.type.nbytes
        bucket, used = filling.get(kind, ([], 0))
        if not bucket or used + nbytes > _BUCKET_BYTES:
            bucket, used = [], 0
            buckets.append(bucket)
        bucket.append(position)
        if nbytes < _BUCKET_BYTES:
            filling[kind] = bucket, used + nbytes
    return buckets


def mean_over_ranks(tensors: Sequence[Any]) -> tuple[Tensor, ...]:
    return sum_over_ranks(tensors, replicas())


def reduce_gradients(
    gradients: Sequence[Tensor],
    local: Sequence[bool] = (),
    mean: bool | None = None,
    degree: int | None = None,
) -> Sequence[Tensor]:
    """Summed or averaged, but for those that are `local` to their rank.

    Without `mean` the context decides that, and also whether there is anything to do.
    """
    if mean is None and _parallel.parallel_mode not in OWN_PROGRAM:
        return gradients
    is_hybrid = _parallel.parallel_mode == ParallelMode.HYBRID_PARALLEL
    shared = [k for k in range(len(gradients)) if not (is_hybrid and local and local[k])]
    divisor = (degree or replicas()) if (_parallel.gradients_mean if mean is None else mean) else 1
    sums = dict(zip(shared, sum_over_ranks([gradients[k] for k in shared], divisor)))
    return tuple(sums.get(k, gradient) for k, gradient in enumerate(gradients))


def broadcast_parameters(parameters: Iterable[Tensor]) -> None:
    """Give every rank the contents that rank 0 has. What an initializer has yet to fill stays unfilled."""
    job, tensors = current_job(), list(parameters)
    if job.size == 1 or not tensors:
        return
    job.barrier(f"a broadcast of {len(tensors)} Parameters")
    recipes = job.broadcast([_recipe(tensor._value) for tensor in tensors])
    for tensor, recipe in zip(tensors, recipes):
        # The value itself changes, because a tape may be watching it.
        value = tensor._value
        assert isinstance(value, Array)
        if recipe is not None and _recipe(value) is not None:
            value.make = recipe  # type: ignore[attr-defined]
        elif recipe is not None:
            _overwrite(value, recipe())
        else:
            with EAGER.active():
                first = broadcast_from(Array(value.data), group=(Axis(1, job.size),), root=0)
            if job.rank:
                _overwrite(value, contents(first))
        _broadcast[id(tensor)] = tensor


def _recipe(value: Value) -> Any:
    """An initializer with its seed, which gives the same contents in any process."""
    make = value.make if isinstance(value, LazyArray) else None
    return make if isinstance(make, functools.partial) else None


def _overwrite(value: Array, data: NDArray) -> None:
    if isinstance(value, DeviceArray):
        value.move_to_host(data)
    else:
        value.data[...] = data
    value.stamp = 0


def was_broadcast(parameter: Tensor) -> bool:
    return id(parameter) in _broadcast
