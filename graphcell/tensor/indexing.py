"""NumPy's indexing, as slices followed by at most one gather or scatter."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.primitives.elementwise import select
from graphcell.ir.primitives.indexing import gather, scatter
from graphcell.ir.primitives.sources import iota
from graphcell.ir.primitives.views import broadcast_to, reshaped, reverse, slice_, spread
from graphcell.ir.types import Shape
from graphcell.ir.values import Value
from graphcell.tensor.arguments import kind_of
from graphcell.tensor.box import Box, Scalar
from graphcell.tensor.operands import common_shape, fitted, holds_tensors, value_of
from graphcell.tensor.positions import positions, require_within
from graphcell.tensor.shaping import transpose

Index = tuple[Any, ...]


def parse(index: Any) -> Index:
    """Each entry becomes None, `...`, an int, a slice of ints, a Scalar, a NumPy array or a tensor."""
    entries = tuple(map(_entry, index if isinstance(index, tuple) else (index,)))
    if sum(entry is ... for entry in entries) > 1:
        raise IndexError("an index can have only one ellipsis")
    return entries


def is_basic(index: Index) -> bool:
    """Whether NumPy would give a view. An integer scalar counts as an int."""
    return not any(_is_mask(entry) or _shape(entry) for entry in index)


def read(x: Value, index: Index) -> Value:
    plan = _Plan.of(x.shape, index)
    view = plan.view(x)
    if not plan.picks:
        return view
    return gather(transpose(view, plan.order), *plan.positions(), axis=plan.axis)


def written(x: Value, index: Index, update: Value) -> Value:
    """`x` with `update`, which has its dtype, at `index`."""
    plan = _Plan.of(x.shape, index)
    if not plan.picks:
        view = _spread_over(update, tuple(plan.shape))
    elif plan.is_masked_fill(update):
        ((axis, _, mask),) = plan.picks
        others = [other for other in range(len(plan.shape)) if not axis <= other < axis + len(_shape(mask))]
        keep = spread(value_of(mask), others, tuple(plan.shape))
        view = select(keep, _spread_over(update, keep.shape), plan.view(x))
    else:
        moved, found = transpose(plan.view(x), plan.order), plan.positions()
        picked = moved.shape[: plan.axis] + found[0].shape + moved.shape[plan.axis + len(found) :]
        moved = scatter(moved, _spread_over(update, picked), *found, axis=plan.axis)
        view = transpose(moved, np.argsort(plan.order))
    return _pasted(x, plan.ranges, reshaped(view, [len(kept) for kept in plan.ranges]))


def _entry(entry: Any) -> Any:
    if entry is None or entry is ...:
        return entry
    if isinstance(entry, slice):
        bounds = (entry.start, entry.stop, entry.step)
        return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
    if kind_of(entry) == "bool":
        return np.array(bool(entry))
    if isinstance(entry, list | tuple | range):
        if holds_tensors(entry):
            entry = Box._wrap(value_of(entry))
        else:
            entry = np.array(entry)
            entry = entry if entry.size else entry.astype(np.int64)
    if isinstance(entry, Box | np.ndarray):
        dtype = entry._value.dtype.numpy if isinstance(entry, Box) else entry.dtype
        if dtype.kind not in "biu":
            raise IndexError(f"an index must hold integers or bools, not {dtype}")
        return int(entry) if isinstance(entry, np.ndarray) and not entry.ndim and dtype.kind != "b" else entry
    if kind_of(entry) == "float" or not hasattr(entry, "__index__"):
        raise IndexError(f"an index must be an int, a slice, None, `...` or an array, not {kind_of(entry)}")
    return entry if isinstance(entry, Scalar) else operator.index(entry)


def _shape(entry: Any) -> Shape:
    return entry._value.shape if isinstance(entry, Box) else getattr(entry, "shape", ())


def _is_mask(entry: Any) -> bool:
    if isinstance(entry, Box):
        return entry._value.dtype is dtypes.bool_
    return isinstance(entry, np.ndarray) and entry.dtype == bool


def _axes_used(entry: Any) -> int:
    if entry is None or entry is ...:
        return 0
    return len(_shape(entry)) if _is_mask(entry) else 1


@dataclass
class _Plan:
    """An index in two steps: static slices make a *view*, and arrays then *pick* from that."""

    ranges: list[range] = field(default_factory=list)  # what the view keeps of each axis of x
    shape: list[int] = field(default_factory=list)  # the view's: ints drop an axis, None adds one
    picks: list[tuple[int, int, Any]] = field(default_factory=list)  # view's axis, x's axis, array or mask
    adjacent: bool = True  # otherwise, as in NumPy, what is picked comes first in the result

    @classmethod
    def of(cls, shape: Shape, index: Index) -> _Plan:
        spare = len(shape) - sum(map(_axes_used, index))
        if spare < 0:
            raise IndexError(f"too many indices: {len(shape) - spare} for {len(shape)} dimension(s)")
        picking = [i for i, e in enumerate(index) if not (e is None or e is ... or isinstance(e, slice))]
        plan = cls(adjacent=not picking or picking[-1] - picking[0] < len(picking))
        for entry in index if any(entry is ... for entry in index) else (*index, ...):
            axis = len(plan.ranges)
            plan._add(entry, axis, shape[axis : axis + (spare if entry is ... else _axes_used(entry))])
        return plan

    def _add(self, entry: Any, axis: int, sizes: Shape) -> None:
        if isinstance(entry, int):
            if not -sizes[0] <= entry < sizes[0]:
                raise IndexError(f"index {entry} is out of range for axis {axis} of size {sizes[0]}")
            self.ranges.append(range(entry % sizes[0], entry % sizes[0] + 1))
        elif isinstance(entry, slice):
            self.ranges.append(range(sizes[0])[entry])
            self.shape.append(len(self.ranges[-1]))
        else:
            if _is_mask(entry) and _shape(entry) != sizes:
                raise IndexError(f"a mask of shape {_shape(entry)} does not match axes of sizes {sizes}")
            if entry is not None and entry is not ...:
                self.picks.append((len(self.shape), axis, entry))
            self.ranges.extend(map(range, sizes))
            self.shape.extend(sizes if sizes or entry is ... else (1,))

    def view(self, x: Value) -> Value:
        rising = [kept if kept.step > 0 else kept[::-1] for kept in self.ranges]
        sizes = tuple(map(len, rising))
        if sizes != x.shape:
            starts = tuple(kept.start if kept else 0 for kept in rising)
            steps = tuple(kept.step if len(kept) > 1 else 1 for kept in rising)
            x = slice_(x, starts=starts, sizes=sizes, steps=steps)
        falling = tuple(axis for axis, kept in enumerate(self.ranges) if kept.step < 0 and len(kept) > 1)
        return reshaped(reverse(x, axes=falling) if falling else x, self.shape)

    @property
    def axis(self) -> int:
        """The first picked axis, once the view's axes are in `order`."""
        return self.picks[0][0] if self.adjacent else 0

    @property
    def order(self) -> list[int]:
        picked = [axis + i for axis, _, entry in self.picks for i in range(max(_axes_used(entry), 1))]
        others = [axis for axis in range(len(self.shape)) if axis not in picked]
        return others[: self.axis] + picked + others[self.axis :]

    def positions(self) -> list[Value]:
        """For each picked axis, checked positions. All have one shape."""
        found = []
        for view_axis, axis, entry in self.picks:
            size = self.shape[view_axis]
            if _is_mask(entry):
                mask = entry._contents(differentiable=False) if isinstance(entry, Box) else entry
                found += [value_of(array, dtypes.int64) for array in np.atleast_1d(mask).nonzero()]
            elif isinstance(entry, np.ndarray):
                require_within(entry, -size, size, f"axis {axis} of size {size}")
                found.append(value_of(entry.astype(np.int64) % max(size, 1)))
            else:
                found.append(positions(entry, size, axis))
        try:
            shape = common_shape([value.shape for value in found])
        except ValueError as error:
            raise IndexError(f"the index arrays do not match: {error}") from None
        return [broadcast_to(value, shape) for value in found]

    def is_masked_fill(self, update: Value) -> bool:
        """Whether one mask's elements all get the same update, so that their number does not matter."""
        (axis, _, entry), *others = self.picks
        trailing = len(self.shape) - axis - max(_axes_used(entry), 1)
        return not others and _is_mask(entry) and (update.type.size == 1 or update.ndim <= trailing)


def _spread_over(update: Value, shape: Shape) -> Value:
    extra = max(update.ndim - len(shape), 0)
    if all(size == 1 for size in update.shape[:extra]):
        update = reshaped(update, update.shape[extra:])
    return fitted(update, update.type.with_shape(shape))


def _pasted(x: Value, ranges: list[range], patch: Value) -> Value:
    """`x` with `patch` at the positions `ranges`."""
    partial = [axis for axis, kept in enumerate(ranges) if kept != range(x.shape[axis])]
    if not partial:
        return patch
    if not patch.type.size:
        return x
    spanned = ranges[partial[0] : partial[-1] + 1]
    grid = x.type.with_dtype(dtypes.int64).with_shape(map(len, spanned))
    found = [
        iota(type=grid, axis=axis) * kept.step + kept.start if len(kept) > 1 else fitted(kept.start, grid)
        for axis, kept in enumerate(spanned)
    ]
    return scatter(x, patch, *found, axis=partial[0])
