"""Functions that sort, and that read or place elements at positions given by a tensor."""

from __future__ import annotations

from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.primitives import indexing as ir
from graphcell.ir.primitives.sources import iota
from graphcell.ir.primitives.views import slice_
from graphcell.ir.types import Shape
from graphcell.ir.values import Value
from graphcell.tensor import indexing
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_axis, to_choice, to_flag, to_int
from graphcell.tensor.operands import fitted, value_of
from graphcell.tensor.positions import integers, positions
from graphcell.tensor.public import operation, public
from graphcell.tensor.tensor import Tensor, as_tensor

__all__ = [
    "argsort", "argwhere", "bucketize", "embedding", "gather", "gather_d", "gather_elements", "gather_nd",
    "index_add", "index_fill", "index_select", "masked_select", "nonzero", "scatter", "scatter_add",
    "scatter_nd", "scatter_nd_add", "scatter_nd_sub", "scatter_nd_update", "scatter_sub", "scatter_update",
    "searchsorted", "sort", "take", "tensor_scatter_add", "tensor_scatter_elements", "tensor_scatter_sub",
    "tensor_scatter_update", "top_k", "topk", "unique", "unsorted_segment_max", "unsorted_segment_min",
    "unsorted_segment_sum",
]  # fmt: skip

gather, gather_nd, scatter_nd = P.Gather(), P.GatherNd(), P.ScatterNd()
gather_d = gather_elements = P.GatherD()
unique, masked_select, argwhere = P.Unique(), P.MaskedSelect(), P.NonZero()
unsorted_segment_sum = P.UnsortedSegmentSum()
unsorted_segment_max, unsorted_segment_min = P.UnsortedSegmentMax(), P.UnsortedSegmentMin()
scatter_update, scatter_add, scatter_sub = P.ScatterUpdate(), P.ScatterAdd(), P.ScatterSub()
scatter_nd_update, scatter_nd_add, scatter_nd_sub = P.ScatterNdUpdate(), P.ScatterNdAdd(), P.ScatterNdSub()
tensor_scatter_update = P.TensorScatterUpdate()
tensor_scatter_add, tensor_scatter_sub = P.TensorScatterAdd(), P.TensorScatterSub()


@public
def index_select(input: Any, axis: int, index: Any) -> Tensor:
    """The slices at `index` along `axis`."""
    return gather(input, index, axis)


@public
def take(input: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Tensor:
    """NumPy's take. Without an axis, from the flattened input. `mode` is "raise", "wrap" or "clip"."""
    x = as_tensor(input)
    x, axis = (x.flatten(), 0) if axis is None else (x, to_axis(axis, x.ndim))
    mode = to_choice(mode, "mode", "raise", "wrap", "clip")
    if mode != "raise":
        wide = Tensor._wrap(integers(indices)).long()
        indices = wide % x.shape[axis] if mode == "wrap" else wide.clip(0, x.shape[axis] - 1)
    return gather(x, indices, axis)


@public
def embedding(input: Any, weight: Any, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that the ids name. The row `padding_idx` gets no gradient."""
    rows = gather(weight, input, 0)
    if padding_idx is None:
        return rows
    count = len(as_tensor(weight))
    if not -count <= to_int(padding_idx, "padding_idx") < count:
        raise IndexError(f"padding_idx {padding_idx} is out of range for {count} rows")
    ids = as_tensor(input).long()
    is_padding = (ids % count == padding_idx % count).reshape(ids.shape + (1,) * (rows.ndim - ids.ndim))
    return rows.detach().where(is_padding, rows)


@public
def nonzero(input: Any, *, as_tuple: bool = False) -> Any:
    """The coordinates of each element that is not 0: as rows, or a vector for each axis. By fallback."""
    found = P.NonZero()(input)
    return P.Unstack(1)(found) if to_flag(as_tuple, "as_tuple") else found


@public
def index_add(x: Any, indices: Any, y: Any, axis: int) -> Tensor:
    """Adds the slices of y to those of x at `indices` along `axis`, in place."""
    return P.IndexAdd(axis)(x, indices, y)


@operation
def index_fill(x: Any, axis: int, index: Any, value: Any) -> Value:
    """A copy with `value` in the slices at `index` along `axis`."""
    x = value_of(x)
    before = (slice(None),) * to_axis(axis, x.ndim)
    return indexing.written(x, (*before, Tensor._wrap(integers(index))), value_of(value, x.dtype))


def _fits(shape: Shape, room: Shape) -> bool:
    return len(shape) == len(room) and all(size <= limit for size, limit in zip(shape, room))


@operation
def tensor_scatter_elements(
    input_x: Any, indices: Any, updates: Any, axis: int = 0, reduction: str = "none"
) -> Value:
    """A copy with out[i, indices[i, j]] = updates[i, j] for axis 1, and likewise for others. "add" adds."""
    x, index, updates = value_of(input_x), integers(indices), value_of(updates, value_of(input_x).dtype)
    axis = to_axis(axis, x.ndim)
    room = x.shape[:axis] + index.shape[axis : axis + 1] + x.shape[axis + 1 :]
    if not _fits(index.shape, room) or not _fits(index.shape, updates.shape or index.shape):
        raise ValueError(f"needs an index no larger than the updates, nor than the input but on axis {axis}")
    if updates.ndim:
        updates = slice_(updates, starts=(0,) * x.ndim, sizes=index.shape, steps=(1,) * x.ndim)
    found = positions(index, x.shape[axis], axis)
    grids = [found if other == axis else iota(type=found.type, axis=other) for other in range(x.ndim)]
    place = ir.scatter if to_choice(reduction, "reduction", "none", "add") == "none" else ir.scatter_add
    return place(x, fitted(updates, updates.type.with_shape(index.shape)), *grids, axis=0)


@public
def scatter(input: Any, axis: int, index: Any, src: Any) -> Tensor:
    """`tensor_scatter_elements` with PyTorch's order of arguments."""
    return tensor_scatter_elements(input, index, src, axis)


@public
def sort(
    input_x: Any, axis: int = -1, descending: bool = False, stable: bool = True
) -> tuple[Tensor, Tensor]:
    """The sorted values, and their int32 indices. Equal values keep their order, even without `stable`."""
    to_flag(stable, "stable")
    return P.Sort(axis, descending)(input_x)


@public
def argsort(input: Any, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The int32 indices that sort the input."""
    return sort(input, axis, descending, stable)[1]


@public
def topk(
    input: Any, k: int, axis: int | None = None, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """The k largest or smallest values along `axis`, by default the last, and their int32 indices."""
    x, axis = as_tensor(input), -1 if axis is None else axis
    if to_flag(largest, "largest"):
        if to_axis(axis, x.ndim) == x.ndim - 1:
            return P.TopK(sorted)(x, k)
        found = P.TopK(sorted)(x.swapaxes(axis, -1), k)
    else:
        if to_int(k, "k", minimum=0) > x.shape[to_axis(axis, x.ndim)]:
            raise ValueError(f"cannot take {k} of {x.shape[axis]} elements")
        found = [part[..., :k] for part in sort(x.swapaxes(axis, -1))]
    return found[0].swapaxes(axis, -1), found[1].swapaxes(axis, -1)


@public
def top_k(input_x: Any, k: int, sorted: bool = True) -> tuple[Tensor, Tensor]:
    """`topk` along the last axis."""
    return P.TopK(sorted)(input_x, k)


@public
def searchsorted(
    sorted_sequence: Any,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
) -> Tensor:
    """Where each value would go in the sequence's last axis. It compares each with every element."""
    edges, x = as_tensor(sorted_sequence), as_tensor(values)
    if not edges.ndim or edges.shape[:-1] not in ((), x.shape[:-1]):
        raise ValueError("needs one sequence, or one for each row of values")
    if side is not None and right and to_choice(side, "side", "left", "right") == "left":
        raise ValueError("side='left' contradicts right=True")
    right = to_flag(right, "right") or to_choice(side or "left", "side", "left", "right") == "right"
    edges, x = edges.expand_dims(-2) if edges.ndim > 1 else edges, x.expand_dims(-1)
    # NaN sorts last.
    before = (edges <= x) | x.isnan() if right else (edges < x) | (x.isnan() & ~edges.isnan())
    return before.sum(-1).astype(dtypes.int32 if to_flag(out_int32, "out_int32") else dtypes.int64)


@public
def bucketize(input: Any, boundaries: Any, *, right: bool = False) -> Tensor:
    """The int32 number of the interval between rising `boundaries` that each element lies in."""
    x = as_tensor(input)
    is_listed = isinstance(boundaries, tuple | list) and x.dtype.is_inexact
    return searchsorted(Tensor(boundaries, x.dtype if is_listed else None), x, out_int32=True, right=right)
