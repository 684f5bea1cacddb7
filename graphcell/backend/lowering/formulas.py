"""A tensor as a function from coordinates to an expression, and the operations that only compose those."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphcell.backend.loops.expressions import (
    Apply,
    Buffer,
    Constant,
    Expr,
    Load,
    Position,
    guarded,
    loads,
    primitive_cost,
)
from graphcell.backend.loops.indices import ZERO, Axis, Coordinates, Digit, Index, flatten, unflatten
from graphcell.backend.loops.kernels import Store
from graphcell.ir.dtypes import DType
from graphcell.ir.primitive import Primitive
from graphcell.ir.primitives import elementwise
from graphcell.ir.types import Shape

Ints = Sequence[int]
_CONFLICTING, _SKEW = 128, 16  # elements
_MAX_DEPTH, _MAX_LOADS, _MAX_COST, _MAX_DIGITS = 24, 12, 200, 128


@dataclass(frozen=True, eq=False)
class Formula:
    dtype: DType
    shape: Shape
    element: Callable[[Coordinates], Expr]
    cost: int = 0  # of the arithmetic for one element
    loads: int = 0
    depth: int = 0  # of formulas inside formulas
    permuted: bool = False  # what it loads may not be in row-major order
    digits: int = 1  # at most this many copies of a coordinate end up in an index that it loads at
    _elements: dict[Coordinates, Expr] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_cheap(self) -> bool:
        """Computing an element again costs about as much as loading it."""
        return self.cost <= (0 if self.loads else 8)

    @property
    def is_tangled(self) -> bool:
        """Reshapes and transpositions in turn may have made its indices huge, as they grow exponentially."""
        return self.digits > _MAX_DIGITS

    @property
    def is_unwieldy(self) -> bool:
        """It has grown so large that it should be stored. Fusion may still keep it in registers."""
        return self.is_tangled or self.depth > _MAX_DEPTH or self.loads > _MAX_LOADS or self.cost > _MAX_COST

    def __getitem__(self, coordinates: Coordinates) -> Expr:
        if coordinates not in self._elements:
            self._elements[coordinates] = self.element(coordinates)
        return self._elements[coordinates]

    def flat(self, position: Index) -> Expr:
        return self[unflatten(position, self.shape)]


def derive(
    sources: Sequence[Formula],
    dtype: DType,
    shape: Ints,
    element: Callable[[Coordinates], Expr],
    cost: int = 0,
    repeats: int = 1,
    digits: int = 1,
) -> Formula:
    """A formula whose `element` evaluates each source `repeats` times, and does `cost` more.

    It cuts a coordinate into at most `digits` of a source's.
    """
    distinct = set(sources)
    return Formula(
        dtype,
        tuple(shape),
        element,
        cost + repeats * sum(source.cost for source in distinct),
        repeats * sum(source.loads for source in distinct),
        1 + max(source.depth for source in distinct),
        any(source.permuted for source in distinct),
        digits * max(source.digits for source in distinct),
    )


def constant(dtype: DType, shape: Ints, value: Any) -> Formula:
    number = Constant(dtype, value)
    return Formula(dtype, tuple(shape), lambda _: number)


def iota(dtype: DType, shape: Ints, axis: int) -> Formula:
    return Formula(dtype, tuple(shape), lambda at: Position(at[axis], dtype))


def stored(buffer: Buffer, shape: Ints) -> Formula:
    dims = tuple(shape)
    if buffer.size == 0:
        return constant(buffer.dtype, dims, 0)
    return Formula(buffer.dtype, dims, lambda at: Load(buffer, flatten(at, dims)), loads=1)


def allocated(dtype: DType, shape: Ints, order: Ints | None = None, skewed: int | None = None) -> Formula:
    """A new buffer, still to be written, in which the axes lie in `order`.

    Neighbours along the axis `skewed` are kept from being a large power of two apart, at which they would
    compete for the same cache lines.
    """
    order = list(range(len(shape)) if order is None else order)
    dims = [shape[axis] for axis in order]
    inside = 1 if skewed is None else math.prod(dims[order.index(skewed) + 1 :])
    if inside % _CONFLICTING or not inside:
        return transpose(stored(Buffer(dtype, math.prod(shape)), dims), inverse(order))
    rows, pitch = math.prod(dims) // inside, inside + _SKEW
    roomy = stored(Buffer(dtype, rows * pitch), (rows, pitch))
    return transpose(reshape(slice_(roomy, (0, 0), (rows, inside), (1, 1)), dims), inverse(order))


def assignment(target: Expr, value: Expr, reducer: Primitive | None = None, running: bool = False) -> Store:
    """`target` is an element of a view of what `allocated` gave."""
    assert isinstance(target, Load)
    return Store(target.buffer, target.index, value, reducer, running)


def apply(primitive: Primitive, *operands: Formula, result: DType | None = None, **params: Any) -> Formula:
    """The result has the last operand's dtype unless another is given."""
    dtype = result or operands[-1].dtype

    def element(at: Coordinates) -> Expr:
        return Apply(dtype, primitive, tuple([operand[at] for operand in operands]), params)

    return derive(operands, dtype, operands[0].shape, element, primitive_cost(primitive))


def cast(x: Formula, dtype: DType) -> Formula:
    return x if x.dtype is dtype else apply(elementwise.convert, x, result=dtype, dtype=dtype)


# ---------------------------------------------------------------- views


def view(x: Formula, shape: Ints, source: Callable[[Coordinates], Sequence[Index]]) -> Formula:
    return derive([x], x.dtype, shape, lambda at: x[tuple(source(at))])


@functools.lru_cache(maxsize=1024)
def _reshape_groups(old: Shape, new: Shape) -> list[tuple[slice, slice]]:
    """The shortest runs of old and new axes that hold the same elements."""
    groups, i, j = [], 0, 0
    while i < len(old):
        old_end, new_end = i + 1, j
        while (have := math.prod(new[j:new_end])) != (need := math.prod(old[i:old_end])):
            old_end, new_end = old_end + (need < have), new_end + (have < need)
        groups.append((slice(i, old_end), slice(j, new_end)))
        i, j = old_end, new_end
    return groups


def reshape(x: Formula, shape: Ints) -> Formula:
    new = tuple(shape)
    if new == x.shape:
        return x
    groups = _reshape_groups(x.shape, new)

    def element(at: Coordinates) -> Expr:
        return x[tuple([i for a, b in groups for i in unflatten(flatten(at[b], new[b]), x.shape[a])])]

    joined = [sum(dim > 1 for dim in x.shape[old]) for old, _ in groups]
    return derive([x], x.dtype, new, element, digits=max([1, *joined]))


def broadcast(x: Formula, shape: Ints) -> Formula:
    return view(x, shape, lambda at: [ZERO if dim == 1 else i for i, dim in zip(at, x.shape)])


def inverse(perm: Ints) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def transpose(x: Formula, perm: Ints) -> Formula:
    if list(perm) == sorted(perm):
        return x
    back, shape = inverse(perm), tuple(x.shape[axis] for axis in perm)

    def element(at: Coordinates) -> Expr:
        return x[tuple([at[i] for i in back])]

    return Formula(x.dtype, shape, element, x.cost, x.loads, x.depth + 1, permuted=True, digits=x.digits)


def reverse(x: Formula, axes: Ints) -> Formula:
    return view(x, x.shape, lambda at: [x.shape[k] - 1 - i if k in axes else i for k, i in enumerate(at)])


def slice_(x: Formula, starts: Ints, sizes: Ints, steps: Ints) -> Formula:
    return view(x, sizes, lambda at: [i * step + start for i, start, step in zip(at, starts, steps)])


def windows(x: Formula, window: Ints, strides: Ints, dilations: Ints | None = None) -> Formula:
    lead, gaps = len(x.shape) - len(window), dilations or [1] * len(window)
    counts = [
        (dim - gap * (size - 1) - 1) // stride + 1
        for dim, size, stride, gap in zip(x.shape[lead:], window, strides, gaps)
    ]

    def source(at: Coordinates) -> list[Index]:
        moves = zip(at[lead:], strides, at[len(x.shape) :], gaps)
        return [*at[:lead], *[place * stride + tap * gap for place, stride, tap, gap in moves]]

    return view(x, (*x.shape[:lead], *counts, *window), source)


def pad(x: Formula, starts: Ints, steps: Ints, shape: Ints, value: Any) -> Formula:
    """A negative start cuts elements off."""
    if x.size == 0:
        return constant(x.dtype, shape, value)
    if tuple(shape) == x.shape and not any(starts):
        return x
    only_cuts = all(new - old <= start <= 0 for start, old, new in zip(starts, x.shape, shape))
    if only_cuts and set(steps) <= {1}:
        return slice_(x, [-start for start in starts], shape, steps)
    filler = Constant(x.dtype, value)

    def element(at: Coordinates) -> Expr:
        shifted = [i - start for i, start in zip(at, starts)]
        source = tuple(i // step for i, step in zip(shifted, steps))
        on_grid = [(i % step, 1) for i, step in zip(shifted, steps) if step > 1]
        changed = [(i, dim) for i, dim, same in zip(source, x.shape, at) if i != same or not i.within(dim)]
        return guarded(on_grid + changed, x[source], filler)

    return derive([x], x.dtype, shape, element, cost=1)


# ---------------------------------------------------------------- layout


def storage_order(x: Formula) -> list[int]:
    """The axes of `x`, outermost first, in the order in which its main operand lies in memory."""
    natural = list(range(len(x.shape)))
    if not x.permuted or len(natural) < 2:
        return natural
    axes = [Axis(f"axis{k}", dim) for k, dim in enumerate(x.shape)]
    best, best_rank = natural, (0, False)
    for load in loads([x[tuple(axis.position for axis in axes)]]):
        strides = [_smallest_step(load.index, axis) for axis in axes]
        moving = [k for k in natural if strides[k]]
        ordered = sorted(moving, key=lambda k: -strides[k])
        rank = (len(moving), ordered != moving)
        if rank > best_rank:
            places = iter(ordered)  # an axis that the load ignores stays where it is
            best, best_rank = [next(places) if strides[k] else k for k in natural], rank
    return best


def is_stored_in(x: Formula, order: Ints) -> bool:
    """Whether `x` is a view of memory in which its axes lie in `order`, perhaps with gaps."""
    axes = [Axis(f"axis{k}", dim) for k, dim in enumerate(x.shape)]
    element = x[tuple(axis.position for axis in axes)]
    if not isinstance(element, Load) or not all(isinstance(atom, Axis) for atom in element.index.terms):
        return False
    strides = [element.index.stride(axes[k]) or 0 for k in order if x.shape[k] > 1]
    return strides[-1:] == [1] and strides == sorted(strides, reverse=True)


def _smallest_step(index: Index, axis: Axis) -> int:
    steps = [
        abs(factor)
        for atom, factor in index.terms.items()
        if atom == axis or (isinstance(atom, Digit) and axis in atom.operand.atoms())
    ]
    return min(steps, default=0)
