"""The value of one element, as a function of the loop axes. Expressions share operands by identity."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from graphcell.backend.loops.indices import Index, Lookup
from graphcell.ir import dtypes
from graphcell.ir.dtypes import DType
from graphcell.ir.primitive import Params, Primitive


@dataclass(frozen=True, eq=False, slots=True)
class Buffer:
    """Flat storage. Which memory it gets is decided last."""

    dtype: DType
    size: int

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True, eq=False, slots=True)
class Constant:
    dtype: DType
    value: Any


@dataclass(frozen=True, eq=False, slots=True)
class Position:
    """An index as a number."""

    index: Index
    dtype: DType = dtypes.int64


@dataclass(frozen=True, eq=False, slots=True)
class Load:
    buffer: Buffer
    index: Index

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype


@dataclass(frozen=True, eq=False, slots=True)
class Apply:
    """An elementwise primitive's `scalar` code."""

    dtype: DType
    primitive: Primitive
    operands: tuple[Expr, ...]
    params: Params = field(default_factory=dict)


@dataclass(frozen=True, eq=False, slots=True)
class Guard:
    """`inside` where each index is in [0, its extent), else `outside`. Only there may `inside` load."""

    ranges: tuple[tuple[Index, int], ...]
    inside: Expr
    outside: Expr

    @property
    def dtype(self) -> DType:
        return self.inside.dtype


Expr = Constant | Position | Load | Apply | Guard


def guarded(ranges: Iterable[tuple[Index, int]], inside: Expr, outside: Expr) -> Expr:
    open_ranges = tuple((index, extent) for index, extent in ranges if not index.within(extent))
    return Guard(open_ranges, inside, outside) if open_ranges else inside


def indices_of(expr: Expr) -> list[Index]:
    if isinstance(expr, Guard):
        return [index for index, _ in expr.ranges]
    return [expr.index] if isinstance(expr, Load | Position) else []


def lookups_in(index: Index) -> list[Expr]:
    return [atom.value for atom in index.atoms() if type(atom) is Lookup]


def _operands(expr: Expr) -> Iterable[Expr]:
    if isinstance(expr, Apply):
        return expr.operands
    looked_up = [value for index in indices_of(expr) for value in lookups_in(index)]
    return [*looked_up, expr.inside, expr.outside] if isinstance(expr, Guard) else looked_up


def walk(roots: Iterable[Expr], known: Container[Expr] = ()) -> list[Expr]:
    """Each expression under the roots once, after its operands. Those that are `known` end the search."""
    found: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in found and expr not in known:
            for operand in _operands(expr):
                visit(operand)
            found[expr] = None

    for root in roots:
        visit(root)
    return list(found)


def loads(roots: Iterable[Expr]) -> Iterator[Load]:
    return (expr for expr in walk(roots) if isinstance(expr, Load))


_COSTLY = {
    **dict.fromkeys(("div", "sqrt"), 6),
    **dict.fromkeys(("exp", "expm1", "log", "log1p", "tanh", "sigmoid"), 16),
    **dict.fromkeys(("erf", "sin", "cos", "atan2", "floor_div", "mod", "rem"), 32),
    **dict.fromkeys(("pow", "threefry"), 64),
}


def primitive_cost(primitive: Primitive) -> int:
    """Roughly, in additions."""
    return _COSTLY.get(primitive.name, 1)


def cost(exprs: Iterable[Expr]) -> int:
    """Of these expressions alone, without their operands."""
    return sum(
        primitive_cost(expr.primitive) if isinstance(expr, Apply) else not isinstance(expr, Constant)
        for expr in exprs
    )
