"""Emits the code for the loop form's expressions, at one point of the loops or at one vector of points.

A target writes its loops with `KernelBody`, binds each of the kernel's axes to an index over its own
counters and `Lanes.position`, and asks the resulting `Point` for values. Index arithmetic then shows which
loads are contiguous, which are the same in every lane, and which must gather.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from graphcell.backend.llvm import numbers, scalar_math
from graphcell.backend.llvm.functions import Function
from graphcell.backend.llvm.numbers import Number
from graphcell.backend.llvm.pointers import Pointer
from graphcell.backend.llvm.types import BOOL, I32, I64, Type
from graphcell.backend.llvm.values import Value, smaller, where
from graphcell.backend.loops.expressions import (
    Apply,
    Buffer,
    Constant,
    Expr,
    Guard,
    Load,
    Position,
    lookups_in,
)
from graphcell.backend.loops.indices import ZERO, Atom, Axis, Digit, Index, Lookup
from graphcell.ir.primitive import Primitive

# These give one of their operands, or its magnitude, so a 16-bit result needs no rounding.
_EXACT = ("select", "maximum", "minimum", "neg", "abs", "sign", "floor", "trunc", "round")
_WIDEST_SHUFFLED_STRIDE = 4


@dataclass(frozen=True, eq=False)
class Lanes:
    """Vectors of `width` lanes. The first `count` are in use, and of those only the ones in `mask`."""

    width: int = 1
    count: int = 1
    mask: Value | None = None

    @cached_property
    def axis(self) -> Axis:
        return Axis("lane", self.count)

    @cached_property
    def position(self) -> Index:
        return self.axis.position


SCALAR = Lanes()


def power_of_two_above(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _both(a: Value | None, b: Value | None) -> Value | None:
    return b if a is None else a if b is None else a & b


class KernelBody:
    """A function under construction, the addresses of its buffers, and its loop counters."""

    def __init__(self, function: Function, pointers: dict[Buffer, Pointer]) -> None:
        self.function, self.pointers = function, pointers
        self.counters: dict[Axis, Value] = {}
        self._numbers = itertools.count()

    def counter(self, value: Value, extent: int) -> Index:
        """An index for a run-time number, which must be in [0, extent)."""
        axis = Axis(f"counter{next(self._numbers)}", extent)
        self.counters[axis] = value
        return axis.position

    def range(self, extent: int, stop: Value | None = None) -> Iterator[Index]:
        """A loop up to `extent`, or up to a `stop` that does not exceed it."""
        for value in self.function.range(0, extent if stop is None else stop):
            yield self.counter(value, extent)

    def value(self, index: Index) -> Value:
        return self.at({}).number(index)

    def assumed(self, index: Index, extent: int) -> Index:
        """`index`, which the surrounding loops keep below `extent`."""
        return index if index.high < extent else self.counter(self.value(index), extent)

    def steps(self, start: Index, most: int, extent: int) -> Iterator[tuple[Index, Index]]:
        """A loop over k and `start + k`, while k is below `most` and `start + k` below `extent`."""
        most = min(most, extent)
        stop = self.remaining(start, extent, most)
        if most == 1 and stop is not None:  # nothing would depend on k, so loads could move out of a loop
            with self.function.if_(stop > 0):
                yield ZERO, self.assumed(start, extent)
            return
        for k in self.range(most, stop):
            yield k, self.assumed(start + k, extent)

    def clamped(self, index: Index, extent: int) -> Index:
        """`index`, but at most `extent - 1`."""
        return index if index.high < extent else self.counter(smaller(self.value(index), extent - 1), extent)

    def remaining(self, start: Index, extent: int, most: int) -> Value | None:
        """How many of `most` steps from `start` stay below `extent`; None if all of them always do."""
        return None if start.high + most <= extent else smaller(extent - self.value(start), most)

    def lanes_below(self, start: Index, extent: int, width: int) -> Lanes:
        """The lanes that stay below `extent`, counting from `start`."""
        if start.high + width <= extent:
            return Lanes(width, width)
        if not start.terms and start.offset < extent:
            return Lanes(width, extent - start.offset)
        left = smaller(extent - self.value(start), width).to(I32)
        return Lanes(width, width, self.function.vector(I32, range(width)) < left)

    def at(self, bindings: Mapping[Axis, Index], lanes: Lanes = SCALAR) -> Point:
        return Point(self, bindings, lanes)


@dataclass(eq=False)
class Point:
    body: KernelBody
    bindings: Mapping[Axis, Index]
    lanes: Lanes
    guard: Value | None = None
    held: dict[Buffer, Number] = field(default_factory=dict)  # results of this kernel, still in registers
    _values: dict[Expr, Number] = field(default_factory=dict)

    def evaluate(self, expr: Expr) -> Number:
        if expr not in self._values:
            self._values[expr] = self._compute(expr)
        return self._values[expr]

    def provide(self, expr: Expr, value: Number) -> None:
        """Give an expression a value that was obtained in another way."""
        self._values[expr] = value

    def real(self, expr: Expr) -> Value:
        value = self.evaluate(expr)
        assert isinstance(value, Value)
        return value

    def _compute(self, expr: Expr) -> Number:
        match expr:
            case Constant(dtype, value):
                return numbers.constant(self.body.function, dtype, value)
            case Position(index, dtype):
                return self.number(index.substitute(self.bindings)).to(numbers.register_type(dtype))
            case Load(buffer, index):
                return self.held[buffer] if buffer in self.held else self.load(buffer, index)
            case Apply(dtype, primitive, operands, params):
                assert primitive.scalar is not None
                result = primitive.scalar(scalar_math, *map(self.evaluate, operands), **params)
                return result if primitive.name in _EXACT else numbers.rounded(result, dtype)
        return self._guarded(expr)

    def _guarded(self, expr: Guard) -> Number:
        holds = None
        for index, extent in expr.ranges:
            bound = index.substitute(self.bindings)
            if bound.high < 0 or bound.low >= extent:
                return self.evaluate(expr.outside)
            if not bound.within(extent):
                type = _narrowest(bound + extent, bound) if self.lanes.axis in bound.atoms() else I64
                holds = _both(holds, self.number(bound, type).unsigned() < extent)
        if holds is None:
            return self.evaluate(expr.inside)
        inside = replace(self, guard=_both(self.guard, holds), _values={}).evaluate(expr.inside)
        return scalar_math.where(holds, inside, self.evaluate(expr.outside))

    # ---------------------------------------------------------------- indices

    def number(self, index: Index, type: Type = I64) -> Value:
        """The value of an index over counters and lanes."""
        uniform, varying = self._terms(index, type)
        total = self.body.function.constant(I64, index.offset)
        total = (total if uniform is None else uniform + total if index.offset else uniform).to(type)
        return total if varying is None else varying + total

    def _terms(self, index: Index, type: Type) -> tuple[Value | None, Value | None]:
        """The sums of the terms that are the same in every lane, and (in `type`) of the rest."""
        sums: list[Value | None] = [None, None]
        terms = [(self._atom(atom), factor) for atom, factor in index.terms.items()]
        for value, factor in sorted(terms, key=lambda term: term[0].depth):  # so that partial sums can move
            varies = value.type.lanes > 1
            term = value if value.type is I64 else value.to(type if varies else I64)
            term, before = term if factor == 1 else term * factor, sums[varies]
            sums[varies] = term if before is None else before + term
        return sums[0], sums[1]

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Lookup):
            value = self.real(atom.value)
            return where(value.unsigned() < atom.extent, value, 0)
        if isinstance(atom, Digit):
            value = self.number(atom.operand, _narrowest(atom.operand))
            value = value.binary("udiv", atom.divisor) if atom.divisor > 1 else value
            return value if atom.modulus is None else value.binary("urem", atom.modulus)
        if atom == self.lanes.axis:  # unused lanes repeat the last one, so they address nothing new
            return self.body.function.vector(I32, [min(k, atom.extent - 1) for k in range(self.lanes.width)])
        return self.body.counters[atom]

    # ---------------------------------------------------------------- memory

    def address(self, pointer: Pointer, index: Index) -> Pointer:
        """Of an index over counters and lanes: a vector of addresses, unless the lanes are adjacent."""
        if index.stride(self.lanes.axis) == 1 and not self._looks_up_lanes(index):
            index = Index(
                {atom: n for atom, n in index.terms.items() if atom != self.lanes.axis}, index.offset
            )
        uniform, varying = self._terms(index, I32 if index.span() < 2**31 else I64)
        pointer = (pointer if uniform is None else pointer + uniform) + index.offset
        return pointer if varying is None else pointer + varying

    def _looks_up_lanes(self, index: Index) -> bool:
        return any(isinstance(atom, Lookup) and self._atom(atom).lanes > 1 for atom in index.atoms())

    def _used(self) -> Value | None:
        width, count = self.lanes.width, self.lanes.count
        return None if count == width else self.body.function.vector(BOOL, [k < count for k in range(width)])

    def _part_indices(self, buffer: Buffer, index: Index) -> list[Index]:
        bound = index.substitute(self.bindings)
        return [bound * 2, bound * 2 + 1] if buffer.dtype.kind == "complex" else [bound]

    def load(self, buffer: Buffer, index: Index) -> Number:
        pointer, indices = self.body.pointers[buffer], self._part_indices(buffer, index)
        loaded = [self._load(pointer, part, buffer.size * len(indices)) for part in indices]
        return numbers.from_parts([numbers.decode(bits, buffer.dtype) for bits in loaded])

    def _load(self, pointer: Pointer, index: Index, size: int) -> Value:
        """A load that cannot leave the buffer needs no mask: what it reads in other lanes goes unused."""
        width, count = self.lanes.width, self.lanes.count
        needed = None if index.within(size) else _both(self.guard, self.lanes.mask)
        stride = None if self._looks_up_lanes(index) else index.stride(self.lanes.axis)
        if stride == 0:
            if needed is None:
                return self.address(pointer, index).load()
            return pointer[where(needed.any(), self.number(index), 0)]
        if stride == 1 and needed is not None and needed.lanes == 1 and count == width <= size:
            return (pointer + where(needed, self.number(index - self.lanes.position), 0)).load(width)
        if stride == 1:
            overruns = count < width and (needed is not None or index.high + width - count >= size)
            return self.address(pointer, index).load(width, _both(needed, self._used() if overruns else None))
        if stride is None or needed is not None or not -1 <= stride <= _WIDEST_SHUFFLED_STRIDE:
            return self.address(pointer, index).load(width, needed)
        reach = abs(stride) * (count - 1)
        first = index.substitute({self.lanes.axis: ZERO}) + min(0, stride * (count - 1))
        if lookups_in(first):
            return self.address(pointer, index).load(width)
        covering = Lanes(power_of_two_above(max(reach + 1, width)), reach + 1)
        spanning = replace(self, lanes=covering, _values={})
        run = spanning._load(pointer, first + spanning.lanes.position, size)
        return run.shuffle([min(k, count - 1) * stride + reach * (stride < 0) for k in range(width)])

    def store(self, buffer: Buffer, index: Index, value: Number) -> None:
        mask = _both(self.lanes.mask, self._used())
        for part, at in zip(numbers.parts(value), self._part_indices(buffer, index)):
            bits = numbers.encode(part, buffer.dtype).splat(self.lanes.width)
            if at.stride(self.lanes.axis) == 0 and self.lanes.count > 1 and not self._looks_up_lanes(at):
                assert self.lanes.mask is None  # all lanes name one element, so the last one wins
                self.address(self.body.pointers[buffer], at).store(bits.lane(self.lanes.count - 1))
            else:
                self.address(self.body.pointers[buffer], at).store(bits, mask)

    def prefetch(self, buffer: Buffer, index: Index, near: bool = False) -> None:
        """The first lane's element, which need not be inside the buffer."""
        first = self._part_indices(buffer, index)[0].substitute({self.lanes.axis: ZERO})
        if not lookups_in(first):
            self.address(self.body.pointers[buffer], first).prefetch(near)

    def in_used_lanes(self, value: Number, otherwise: Number) -> Number:
        mask = _both(self.lanes.mask, self._used())
        return value if mask is None else scalar_math.where(mask, value, otherwise)


def _narrowest(*indices: Index) -> Type:
    return I32 if all(-(2**31) < index.low and index.high < 2**31 for index in indices) else I64


def combine(reducer: Primitive, a: Number, b: Number) -> Number:
    assert reducer.scalar is not None
    return reducer.scalar(scalar_math, a, b)


def combine_lanes(reducer: Primitive, x: Number) -> Number:
    """Reduce a vector to a scalar by halves."""
    while (lanes := numbers.parts(x)[0].lanes) > 1:
        low, high = (
            numbers.from_parts([part.shuffle(range(start, start + lanes // 2)) for part in numbers.parts(x)])
            for start in (0, lanes // 2)
        )
        x = combine(reducer, low, high)
    return x
