"""Reading and writing at positions that are themselves tensors.

The k index operands are int64 of one shape S, and address axes `axis` to `axis + k` of x. The
elements they select have the shape x[:axis] + S + x[axis + k:]. A position outside x, a negative one
too, reads zero and writes nothing; an operator that must raise adds a `check`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.factors import Factors, named
from graphcell.ir.primitive import Primitive, partials
from graphcell.ir.primitives.elementwise import eq, masked, widen
from graphcell.ir.primitives.sources import filled, full_like, iota, zeros
from graphcell.ir.primitives.typing_rules import DATA, NUMERIC, require, require_alike
from graphcell.ir.primitives.views import broadcast_to, reshaped
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray, Value


def _gather_type(x: TensorType, *indices: TensorType, axis: int) -> TensorType:
    first = TensorType(dtypes.int64, indices[0].shape, x.place)
    valid = all(index is first for index in indices) and 0 <= axis <= x.ndim - len(indices)
    require(valid, "gather", f"from axis {axis} needs int64 indices of one shape", x, *indices)
    return x.with_shape(x.shape[:axis] + first.shape + x.shape[axis + len(indices) :])


def _inside(x: NDArray, indices: Sequence[NDArray], axis: int) -> tuple[Any, Any]:
    """An index into the selected elements and one into `x`, both leaving out positions outside `x`."""
    inside = np.logical_and.reduce(
        [(0 <= index) & (index < dim) for index, dim in zip(indices, x.shape[axis:])]
    )
    before = (slice(None),) * axis
    return (*before, np.asarray(inside)), (*before, *[index[inside] for index in indices])


def _gather(x: NDArray, *indices: NDArray, axis: int) -> NDArray:
    result = np.zeros(x.shape[:axis] + indices[0].shape + x.shape[axis + len(indices) :], x.dtype)
    selected, positions = _inside(x, indices, axis)
    result[selected] = x[positions]
    return result


def _scatter_type(name: str, kinds: Sequence[str]) -> Any:
    def infer(x: TensorType, updates: TensorType, *indices: TensorType, axis: int) -> TensorType:
        require_alike(name, kinds, x, updates)
        expected = _gather_type(x, *indices, axis=axis)
        require(updates is expected, name, f"needs updates of {expected}", updates)
        return x

    return infer


def _scatter(x: NDArray, updates: NDArray, *indices: NDArray, axis: int) -> NDArray:
    result = x.copy()
    selected, positions = _inside(x, indices, axis)
    result[positions] = updates[selected]
    return result


def _scatter_add(x: NDArray, updates: NDArray, *indices: NDArray, axis: int) -> NDArray:
    result = widen(x).copy()
    selected, positions = _inside(x, indices, axis)
    np.add.at(result, positions, widen(updates)[selected])
    return result


def _scatter_by_updates(g: Value, out: Value, x: Value, updates: Value, *indices: Value, axis: int) -> Value:
    """Only the last write to a position reaches the result."""
    picked, index = gather(g, *indices, axis=axis), indices[0].type
    if index.size <= 1:
        return picked
    order = reshaped(iota(type=index.with_shape((index.size,)), axis=0), index.shape)
    nobody = filled(index.with_shape(x.shape[axis : axis + len(indices)]), -1)
    is_last = eq(gather(scatter(nobody, order, *indices, axis=0), *indices, axis=0), order)
    trailing = (1,) * (x.ndim - axis - len(indices))
    return masked(broadcast_to(reshaped(is_last, index.shape + trailing), picked.shape), picked)


def _factors(x: TensorType, indices: Sequence[TensorType], axis: int, writes: str = "") -> Factors:
    """A device that holds part of an addressed axis serves the positions in that part."""
    addressed = range(axis, axis + len(indices))
    index = [("index", i) for i in range(indices[0].ndim)]
    picked = (
        [*range(axis), *index, *range(addressed.stop, x.ndim)],
        _gather_type(x, *indices, axis=axis).shape,
    )
    table = (range(x.ndim), x.shape)
    tensors = [table, picked] if writes else [table]
    rules: dict[str, dict[str, Any]] = {
        "": {"reduced": addressed, "combine": "max" if x.dtype is dtypes.bool_ else "sum"},
        "add": {"reduced": index, "addends": (0,)},
        "set": {"whole": dict.fromkeys(index, "its indices, of which the last must win")},
    }
    return named(
        [*[shape for _, shape in tensors], *[type.shape for type in indices]],
        [*[names for names, _ in tensors], *[index] * len(indices)],
        [table if writes else picked],
        positions=list(enumerate(addressed, start=len(tensors))),
        flops=math.prod(picked[1]),
        **rules[writes],
    )


gather: Primitive = Primitive(
    "gather",
    _gather_type,
    _gather,
    partials(lambda g, out, x, *indices, axis: scatter_add(zeros(x.type), g, *indices, axis=axis)),
    factors=lambda x, *indices, axis: _factors(x, indices, axis),
)
# Where positions repeat, the last in row-major order wins.
scatter: Primitive = Primitive(
    "scatter",
    _scatter_type("scatter", DATA),
    _scatter,
    partials(
        lambda g, out, x, updates, *indices, axis: scatter(g, full_like(updates, 0), *indices, axis=axis),
        _scatter_by_updates,
    ),
    factors=lambda x, updates, *indices, axis: _factors(x, indices, axis, "set"),
)
scatter_add: Primitive = Primitive(
    "scatter_add",
    _scatter_type("scatter_add", NUMERIC),
    _scatter_add,
    partials(
        lambda g, *_, axis: g, lambda g, out, x, updates, *indices, axis: gather(g, *indices, axis=axis)
    ),
    factors=lambda x, updates, *indices, axis: _factors(x, indices, axis, "add"),
)
