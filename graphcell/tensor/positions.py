"""Integer tensors that are used as positions: their range check, and reading through them."""

from __future__ import annotations

from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.primitive import state
from graphcell.ir.primitives.effects import check
from graphcell.ir.primitives.elementwise import cast, eq, select
from graphcell.ir.primitives.indexing import gather
from graphcell.ir.primitives.sources import iota
from graphcell.ir.primitives.views import spread
from graphcell.ir.values import Array, NDArray, Value
from graphcell.tensor.operands import value_of


def integers(indices: Any) -> Value:
    value = value_of(indices)
    if not value.dtype.is_integer:
        raise TypeError(f"indices must be integers, not {value.dtype.name}")
    return value


def require_within(indices: NDArray | Value, low: int, size: int, what: str) -> None:
    """Raise IndexError unless low <= index < size: now if the indices are known, else when the graph runs."""
    if isinstance(indices, Array) and not state.interpreter.symbolic:
        indices = indices.data
    if isinstance(indices, Value):
        wide = cast(indices, dtypes.int64)
        inside = (wide >= (low if indices.dtype.kind == "int" else 0)) & (wide < size)
        check(inside, error=IndexError, message=f"an index is out of range for {what}")
    elif (outside := (indices < low) | (indices >= size)).any():
        raise IndexError(f"index {indices[outside][0]} is out of range for {what}")


def positions(indices: Any, size: int, axis: int) -> Value:
    """Checked int64 positions on an axis of `size`. A negative index counts from the end."""
    value = integers(indices)
    require_within(value, -size, size, f"axis {axis} of size {size}")
    wide = cast(value, dtypes.int64)
    return select(wide < 0, wide + size, wide) if value.dtype.kind == "int" else wide


def along_axis(x: Value, found: Value, axis: int) -> Value:
    """out[i, j] = x[i, found[i, j]] for axis 1, and likewise for others. `found` holds valid positions."""
    grids = [found if other == axis else iota(type=found.type, axis=other) for other in range(x.ndim)]
    return gather(x, *grids, axis=0)


def one_hot(indices: Value, depth: int, axis: int) -> Value:
    """True where the position on the new `axis` equals the index."""
    shape = (*indices.shape[:axis], depth, *indices.shape[axis:])
    wide = spread(cast(indices, dtypes.int64), (axis,), shape)
    return eq(iota(type=wide.type, axis=axis), wide)
