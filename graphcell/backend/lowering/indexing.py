"""Gather, scatter and concatenation."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from graphcell.backend.loops.expressions import Apply, Constant, Expr, loads
from graphcell.backend.loops.indices import Axis, Coordinates, Index, Lookup, flatten, unflatten
from graphcell.backend.loops.kernels import Scatter, Store
from graphcell.backend.lowering import formulas
from graphcell.backend.lowering.blocks import Block
from graphcell.backend.lowering.formulas import Formula
from graphcell.backend.lowering.fusion import outer_axis
from graphcell.backend.schedule import Launch
from graphcell.ir import dtypes
from graphcell.ir.primitive import Primitive
from graphcell.ir.primitives import elementwise


def _look_up(indices: Sequence[Formula], at: Coordinates, dims: Sequence[int]) -> tuple[Coordinates, Expr]:
    """The coordinates that the indices hold at `at`, and whether they are all inside `dims`."""
    values = [index[at] for index in indices]
    tests = []
    for value, dim in zip(values, dims):
        unsigned = Apply(dtypes.uint64, elementwise.convert, (value,), {"dtype": dtypes.uint64})
        tests.append(Apply(dtypes.bool_, elementwise.lt, (unsigned, Constant(dtypes.uint64, dim))))
    inside = functools.reduce(lambda a, b: Apply(dtypes.bool_, elementwise.and_, (a, b)), tests)
    return tuple(Index({Lookup(value, dim): 1}) for value, dim in zip(values, dims)), inside


def gather(block: Block, x: Formula, *indices: Formula, axis: int) -> Formula:
    end, index_end = axis + len(indices), axis + len(indices[0].shape)
    shape = x.shape[:axis] + indices[0].shape + x.shape[end:]
    if x.size == 0:
        return formulas.constant(x.dtype, shape, 0)
    is_own_index = x in indices
    if math.prod(shape) > x.size or is_own_index:
        x = block.reusable(x)
    if math.prod(shape) > indices[0].size or is_own_index:
        indices = tuple(map(block.reusable, indices))

    def element(at: Coordinates) -> Expr:
        found, inside = _look_up(indices, at[axis:index_end], x.shape[axis:end])
        picked = x[at[:axis] + found + at[index_end:]]
        return Apply(x.dtype, elementwise.select, (inside, picked, Constant(x.dtype, 0)))

    return formulas.derive([x, *indices], x.dtype, shape, element, cost=2)


def scatter(
    block: Block, x: Formula, updates: Formula, *indices: Formula, axis: int, reducer: Primitive | None = None
) -> Formula:
    if updates.size == 0:
        return x
    wide = dtypes.accumulator(x.dtype) if reducer else x.dtype
    source = block.buffer_of(formulas.cast(x, wide))

    def detached(operand: Formula) -> Formula:
        """What still reads the source would keep it alive, and so force a real copy."""
        reads_source = any(
            load.buffer is source for load in loads([operand.flat(outer_axis(operand.size).position)])
        )
        return formulas.stored(block.buffer_of(operand), operand.shape) if reads_source else operand

    updates, *positions = map(detached, (formulas.cast(updates, wide), *indices))
    target, end = block.copy_of(source), axis + len(indices)
    shapes = x.shape[:axis], indices[0].shape, x.shape[end:]
    before, update, after = axes = [Axis(name, math.prod(shape)) for name, shape in zip("iuj", shapes)]
    leading, middle, trailing = (unflatten(axis.position, shape) for axis, shape in zip(axes, shapes))
    found, inside = _look_up(positions, middle, x.shape[axis:end])
    store = Store(
        target, flatten(leading + found + trailing, x.shape), updates[leading + middle + trailing], reducer
    )
    block.add_step(Launch(Scatter(before, update, after, inside, store), block.site))
    return formulas.cast(formulas.stored(target, x.shape), x.dtype)


def concat(block: Block, *parts: Formula, axis: int) -> Formula:
    """Each part is computed straight into its place."""
    parts = tuple(part for part in parts if part.size)
    if len(parts) == 1:
        return parts[0]
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    order, starts = formulas.storage_order(parts[0]), [0] * len(shape)
    whole = formulas.allocated(parts[0].dtype, shape, order)
    for part in parts:
        place = formulas.slice_(whole, tuple(starts), part.shape, [1] * len(shape))
        block.store_into(place, part, order)
        starts[axis] += part.shape[axis]
    return whole
