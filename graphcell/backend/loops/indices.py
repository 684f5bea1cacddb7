"""Integer expressions over loop axes, kept in a form in which strides can be read off.

An `Index` is a constant plus multiples of atoms. `//` and `%` round down, as in Python, and use the
atoms' ranges to stay affine where they can. What is left over becomes a `Digit`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from graphcell.backend.loops.expressions import Expr


class Axis(NamedTuple):
    """A loop variable in [0, extent)."""

    name: str
    extent: int

    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.extent - 1

    @property
    def position(self) -> Index:
        return Index({self: 1}) if self.extent > 1 else ZERO


class Digit(NamedTuple):
    """`operand // divisor % modulus`, of an operand that is never negative."""

    operand: Index
    divisor: int
    modulus: int | None

    @property
    def bounds(self) -> tuple[int, int]:
        if self.modulus is not None:
            return 0, self.modulus - 1
        return self.operand.low // self.divisor, self.operand.high // self.divisor


@dataclass(frozen=True, eq=False)
class Lookup:
    """A position computed from data: `value` if that is in [0, extent), and otherwise 0."""

    value: Expr
    extent: int

    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.extent - 1


Atom = Axis | Digit | Lookup


class Index:
    """Immutable. Its value is always in [low, high]."""

    __slots__ = ("_terms_hash", "high", "low", "offset", "terms")

    def __init__(self, terms: Mapping[Atom, int], offset: int = 0) -> None:
        self.terms, self.offset = terms, offset
        self.low = self.high = offset
        for atom, factor in terms.items():
            low, high = atom.bounds
            self.low += factor * (low if factor > 0 else high)
            self.high += factor * (high if factor > 0 else low)
        self._terms_hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._terms_hash + self.offset

    def _shifted(self, distance: int) -> Index:
        moved = Index.__new__(Index)
        moved.terms, moved._terms_hash = self.terms, self._terms_hash
        moved.offset = self.offset + distance
        moved.low, moved.high = self.low + distance, self.high + distance
        return moved

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.offset == other.offset and self.terms == other.terms

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return self._shifted(other) if other else self
        if not other.terms:
            return self + other.offset
        return combine([(self, 1), (other, 1)])

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __mul__(self, factor: int) -> Index:
        return self if factor == 1 else combine([(self, factor)])

    def __floordiv__(self, divisor: int) -> Index:
        if divisor == 1:
            return self
        whole, rest = self._separate(divisor)
        if rest.high < divisor:
            return whole
        if factored := rest._factor(divisor):
            common, large, _ = factored
            return whole + large // (divisor // common)
        inner = rest._as_digit(divisor)
        if inner is None:
            return whole + Index({Digit(rest, divisor, None): 1})
        quotient = inner.operand // (inner.divisor * divisor)
        return whole + (quotient if inner.modulus is None else quotient % (inner.modulus // divisor))

    def __mod__(self, modulus: int) -> Index:
        _, rest = self._separate(modulus)
        if rest.high < modulus:
            return rest
        if factored := rest._factor(modulus):
            common, large, small = factored
            return large % (modulus // common) * common + small
        inner = rest._as_digit(modulus) or Digit(rest, 1, None)
        return Index({Digit(inner.operand, inner.divisor, modulus): 1})

    def _separate(self, divisor: int) -> tuple[Index, Index]:
        """`whole` and `rest` such that self = whole * divisor + rest, and rest.low is in [0, divisor)."""
        whole = {atom: factor // divisor for atom, factor in self.terms.items() if factor % divisor == 0}
        rest = Index({atom: factor for atom, factor in self.terms.items() if atom not in whole}, self.offset)
        carry = rest.low // divisor
        return Index(whole, carry), rest - carry * divisor

    def _factor(self, divisor: int) -> tuple[int, Index, Index] | None:
        """A factor of `divisor` such that self = large * factor + small, with small in [0, factor)."""
        common = divisor
        for factor in sorted(map(abs, self.terms.values()), reverse=True):
            common = math.gcd(common, factor)
            if common == 1:
                break
            large, small = self._separate(common)
            if small.high < common:
                return common, large, small
        return None

    def _as_digit(self, divisor: int) -> Digit | None:
        """This index, if it is one digit that `divisor` cuts cleanly."""
        if self.offset == 0 and len(self.terms) == 1:
            ((atom, factor),) = self.terms.items()
            if factor == 1 and isinstance(atom, Digit) and (atom.modulus or 0) % divisor == 0:
                return atom
        return None

    def within(self, extent: int) -> bool:
        return self.low >= 0 and self.high < extent

    def span(self) -> int:
        """A bound on the size of any partial sum of the terms."""
        return sum(abs(factor) * max(map(abs, atom.bounds)) for atom, factor in self.terms.items())

    def atoms(self) -> Iterator[Atom]:
        """Every atom, those inside digits too."""
        for atom in self.terms:
            yield atom
            if isinstance(atom, Digit):
                yield from atom.operand.atoms()

    def stride(self, axis: Axis) -> int | None:
        """How far one step along `axis` moves this index, or None if that varies."""
        for atom in self.terms:
            if isinstance(atom, Digit) and axis in atom.operand.atoms():
                return None
        return self.terms.get(axis, 0)

    def substitute(self, bindings: Mapping[Axis, Index]) -> Index:
        parts = [(_substituted(atom, bindings), factor) for atom, factor in self.terms.items()]
        return combine(parts, self.offset)


ZERO = Index({})
Coordinates = tuple[Index, ...]


def _substituted(atom: Atom, bindings: Mapping[Axis, Index]) -> Index:
    if isinstance(atom, Digit):
        return _digit(atom.operand.substitute(bindings), atom.divisor, atom.modulus)
    return bindings[atom] if isinstance(atom, Axis) and atom in bindings else Index({atom: 1})


@functools.lru_cache(maxsize=4096)
def _digit(operand: Index, divisor: int, modulus: int | None) -> Index:
    return operand // divisor if modulus is None else operand // divisor % modulus


def combine(parts: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
    """The sum of `index * factor` over the parts, with neighbouring digits of one number joined again."""
    terms: dict[Atom, int] = {}
    for index, scale in parts:
        offset += index.offset * scale
        for atom, factor in index.terms.items():
            terms[atom] = terms.get(atom, 0) + factor * scale
    terms = {atom: factor for atom, factor in terms.items() if factor}
    digits = [atom for atom in terms if isinstance(atom, Digit)]
    for low in digits:
        for high in digits if low.modulus else ():
            assert low.modulus is not None
            adjacent = high.divisor == low.divisor * low.modulus and high.operand == low.operand
            if adjacent and terms[high] == terms[low] * low.modulus:
                joined = _digit(low.operand, low.divisor, high.modulus and high.modulus * low.modulus)
                del terms[high]
                factor = terms.pop(low)
                return combine([(Index(terms, offset), 1), (joined, factor)])
    return Index(terms, offset)


def row_major_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


@functools.lru_cache(maxsize=4096)
def flatten(coordinates: Coordinates, shape: tuple[int, ...]) -> Index:
    return combine(zip(coordinates, row_major_strides(shape)))


@functools.lru_cache(maxsize=4096)
def unflatten(position: Index, shape: tuple[int, ...]) -> Coordinates:
    """The coordinates of a row-major position, which must be inside `shape` wherever they are used."""
    size = math.prod(shape)
    return tuple(
        ZERO if dim == 1 else _digit(position, stride, None if stride * dim == size else dim)
        for dim, stride in zip(shape, row_major_strides(shape))
    )


def split_extents(axis: Axis, indices: Iterable[Index], shortest: int = 1) -> tuple[int, ...]:
    """The extents of nested loops over `axis`, outermost first, in which the indices need few digits."""
    wanted: set[int] = set()
    for index in indices:
        for atom in index.atoms():
            if isinstance(atom, Digit) and axis in atom.operand.terms:
                wanted.update((atom.divisor, atom.divisor * (atom.modulus or 1)))
    extents, inner = [], 1
    for cut in sorted(wanted):
        if inner < cut < axis.extent and cut >= shortest and cut % inner == 0 and axis.extent % cut == 0:
            extents.append(cut // inner)
            inner = cut
    return (axis.extent // inner, *reversed(extents))
