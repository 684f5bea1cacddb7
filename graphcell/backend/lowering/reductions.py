"""Reductions, scans and the sum over overlapping windows."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from graphcell.backend.loops.expressions import Apply, Buffer, Constant, Expr, guarded
from graphcell.backend.loops.indices import ZERO, Coordinates, Index, flatten, unflatten
from graphcell.backend.loops.kernels import Loops, Stage, Store, identity
from graphcell.backend.lowering import formulas
from graphcell.backend.lowering.blocks import Block
from graphcell.backend.lowering.formulas import Formula, Ints
from graphcell.backend.lowering.fusion import Reduction, inner_axis, outer_axis
from graphcell.backend.schedule import Launch
from graphcell.integers import ceil_div
from graphcell.ir import dtypes
from graphcell.ir.primitive import Primitive
from graphcell.ir.primitives import elementwise

_UNROLLED = 9  # up to a 3 x 3 window, a reduction is written out and fuses like an elementwise operation
_UNROLLED_COST = 64
# A longer reduction is done in pieces, whose results are reduced in turn. That bounds the rounding error
# and gives threads work, whatever their number. (longest, piece):
_ALONG_ROWS = (1 << 15, 1 << 10)
_DOWN_COLUMNS = (256, 64)
_DOWN_FAR_COLUMNS = (16, 8)  # each row is a stream from memory, and a core can follow only so many


def reduce(block: Block, x: Formula, axes: Ints, reducer: Primitive) -> Formula:
    wide = x.dtype if reducer.name in ("maximum", "minimum") else dtypes.accumulator(x.dtype)
    return formulas.cast(_reduce(block, formulas.cast(x, wide), axes, reducer), x.dtype)


def _reduce(block: Block, x: Formula, axes: Ints, reducer: Primitive, of_pieces: bool = False) -> Formula:
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    shape, length = [x.shape[axis] for axis in kept], math.prod(x.shape[axis] for axis in axes)
    if length == 0:
        return formulas.constant(x.dtype, shape, identity(reducer, x.dtype))
    if length == 1:
        return formulas.reshape(x, shape)
    if length <= _UNROLLED and length * x.cost <= _UNROLLED_COST:
        return _unrolled(x, kept, axes, reducer)
    order = formulas.storage_order(x)
    is_reduced = [axis in axes for axis in order]
    result = _reduce_in_order(block, formulas.transpose(x, order), is_reduced, reducer, of_pieces)
    return formulas.transpose(result, formulas.inverse([axis for axis in order if axis in kept]))


def _merge(is_reduced: Sequence[bool], kept: Coordinates, reduced: Coordinates) -> Coordinates:
    sources = iter(kept), iter(reduced)
    return tuple(next(sources[flag]) for flag in is_reduced)


def _unrolled(x: Formula, kept: Ints, axes: Ints, reducer: Primitive) -> Formula:
    dims, is_reduced = tuple(x.shape[axis] for axis in axes), [axis in axes for axis in range(len(x.shape))]
    length = math.prod(dims)

    def element(at: Coordinates) -> Expr:
        terms = [x[_merge(is_reduced, at, unflatten(ZERO + k, dims))] for k in range(length)]
        return functools.reduce(lambda a, b: Apply(x.dtype, reducer, (a, b)), terms)

    return formulas.derive([x], x.dtype, [x.shape[axis] for axis in kept], element, length - 1, length)


def _reduce_in_order(
    block: Block, x: Formula, is_reduced: Sequence[bool], reducer: Primitive, of_pieces: bool
) -> Formula:
    """The axes of `x` are in the order in which they lie in memory."""
    kept = tuple(dim for dim, flag in zip(x.shape, is_reduced) if not flag)
    reduced = tuple(dim for dim, flag in zip(x.shape, is_reduced) if flag)
    count, length = math.prod(kept), math.prod(reduced)
    along_rows = [flag for dim, flag in zip(x.shape, is_reduced) if dim > 1][-1]
    is_far = count >= 512 and x.size >= 1 << 18
    longest, usual = _ALONG_ROWS if along_rows else _DOWN_FAR_COLUMNS if is_far else _DOWN_COLUMNS
    if of_pieces and along_rows:  # no other pass over this row could gain from its staying whole
        longest = usual
    piece = length if length <= longest else min(even_piece(length, usual), length)
    pieces = ceil_div(length, piece)

    outer, inner = outer_axis(pieces * count), inner_axis(piece)
    which, position = unflatten(outer.position, (pieces, count))
    step = which * piece + inner.position
    at = _merge(is_reduced, unflatten(position, kept), unflatten(step, reduced))
    value = guarded([(step, length)], x[at], Constant(x.dtype, identity(reducer, x.dtype)))
    buffer = Buffer(x.dtype, outer.extent)
    element = flatten(at, x.shape) if pieces * piece == length else None
    block.add_loop(Reduction(outer, inner, element, Store(buffer, outer.position, value, reducer)))
    return _reduce(block, formulas.stored(buffer, (pieces, *kept)), [0], reducer, of_pieces=True)


def even_piece(length: int, usual: int) -> int:
    """A size near `usual` that divides `length`, if there is one. The rounder the better."""
    divisors = [size for size in range(usual // 2, 2 * usual + 1) if length % size == 0]
    return max(divisors, key=lambda size: (min(size & -size, 64), -abs(size - usual)), default=usual)


def arg_reduce(block: Block, x: Formula, axis: int, reducer: Primitive) -> Formula:
    """The first position of the extreme, or of a NaN."""
    x, length = block.reusable(x), x.shape[axis]
    extreme = reduce(block, x, [axis], reducer)
    if length > _UNROLLED:
        extreme = block.reusable(extreme)
    repeated = formulas.view(extreme, x.shape, lambda at: at[:axis] + at[axis + 1 :])
    counter = dtypes.int32 if length < 2**31 else dtypes.int64

    def element(at: Coordinates) -> Expr:
        found = Apply(dtypes.bool_, elementwise.eq, (x[at], repeated[at]))
        is_nan = Apply(dtypes.bool_, elementwise.ne, (x[at], x[at]))
        chosen = Apply(dtypes.bool_, elementwise.or_, (found, is_nan))
        return Apply(counter, elementwise.select, (chosen, positions[at], Constant(counter, length)))

    positions = formulas.iota(counter, x.shape, axis)
    candidates = formulas.derive([x], counter, x.shape, element, cost=4)
    return formulas.cast(reduce(block, candidates, [axis], elementwise.minimum), dtypes.int64)


def cumsum(block: Block, x: Formula, axis: int, reverse: bool) -> Formula:
    if x.shape[axis] == 1:
        return x
    wide = formulas.cast(x, dtypes.accumulator(x.dtype))
    result = formulas.allocated(wide.dtype, x.shape)
    others = x.shape[:axis] + x.shape[axis + 1 :]
    outer, inner = outer_axis(math.prod(others)), inner_axis(x.shape[axis])
    across = unflatten(outer.position, others)
    at = (*across[:axis], inner.extent - 1 - inner.position if reverse else inner.position, *across[axis:])
    store = formulas.assignment(result[at], wide[at], elementwise.add, running=True)
    block.add_step(Launch(Loops(outer, inner, (Stage((store,), sweeps=True),)), block.site))
    return formulas.cast(result, x.dtype)


def overlap_add(
    block: Block, x: Formula, shape: Ints, strides: Ints, dilations: Ints | None = None
) -> Formula:
    """Each element gathers from the windows that cover it, so no two threads write one element."""
    rank, lead = len(shape), len(shape) - len(strides)
    counts, window, gaps = x.shape[lead:rank], x.shape[rank:], dilations or [1] * len(strides)
    # Without dilation, only every stride-th tap can land on a given element.
    tries = [ceil_div(size, stride) if gap == 1 else size for size, stride, gap in zip(window, strides, gaps)]
    zero = Constant(x.dtype, 0)

    def element(at: Coordinates) -> Expr:
        places, taps = [], []
        ranges: list[tuple[Index, int]] = []
        for i, attempt, stride, gap in zip(at[lead:rank], at[rank:], strides, gaps):
            if gap == 1:
                places.append(i // stride - attempt)
                taps.append(i % stride + attempt * stride)
            else:
                places.append((i - attempt * gap) // stride)
                taps.append(attempt)
                ranges.append(((i - attempt * gap) % stride, 1))
        ranges += [*zip(places, counts), *zip(taps, window)]
        return guarded(ranges, x[(*at[:lead], *places, *taps)], zero)

    terms = formulas.derive([x], x.dtype, (*shape, *tries), element, cost=1)
    return reduce(block, terms, range(rank, rank + len(tries)), elementwise.add)
