"""How a primitive's dimensions relate, in the manner of einsum. All of sharding follows from this.

Each dimension has a factor, a small number, and dimensions with the same factor are split alike. In
`mk,kn->mn`, m and n pass through, and k is reduced: splitting it leaves partial sums.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from graphcell.ir.types import Shape, StackDType, TensorType

Names = Iterable[Hashable]


@dataclass(frozen=True, eq=False)
class Factors:
    """Rules compare by identity, and `named` returns the same object for the same rule."""

    operands: tuple[tuple[int, ...], ...]  # the factor of each dimension
    results: tuple[tuple[int, ...], ...]
    limits: tuple[int, ...]  # a factor's number of slices must divide its limit
    reasons: tuple[str, ...]  # why a factor must stay whole, if it must
    reduced: tuple[int, ...]
    combine: str  # what merges the partial results of a reduced factor: sum, prod, max or min
    addends: tuple[int, ...]  # operands that are added into such a result, so only once
    positions: tuple[tuple[int, int], ...]  # (operand, factor): its values are positions along the factor
    linear: bool  # partial sums in give partial sums out
    contraction: bool  # it multiplies and adds once per combination of its factors
    flops: int

    def identifying(self, factor: int, other: int) -> Factors:
        """The rule when every element meets only its own position along `factor`, counted by `other`."""

        def renamed(rows: tuple[tuple[int, ...], ...]) -> tuple[tuple[int, ...], ...]:
            return tuple(tuple(factor if name == other else name for name in row) for row in rows)

        reduced = tuple(name for name in self.reduced if name not in (factor, other))
        return replace(self, operands=renamed(self.operands), results=renamed(self.results), reduced=reduced)


def split_shape(type: TensorType) -> Shape:
    """The dimensions that sharding splits. A stack has those of its elements."""
    return split_shape(type.dtype.element) if isinstance(type.dtype, StackDType) else type.shape


def named(
    shapes: Sequence[Shape],
    operands: Sequence[Names],
    results: Sequence[tuple[Names, Shape]],
    *,
    whole: Mapping[Hashable, str] | None = None,
    at_most: Mapping[Hashable, int] | None = None,
    reduced: Names = (),
    combine: str = "sum",
    addends: tuple[int, ...] = (),
    positions: Sequence[tuple[int, Hashable]] = (),
    linear: bool = False,
    contraction: bool = False,
    flops: int = 0,
) -> Factors:
    """A rule from one name per dimension of the operands, which have `shapes`, and of the results."""
    numbers: dict[Hashable, int] = {}
    limits: dict[int, int] = {}

    def number(names: Names, shape: Shape) -> tuple[int, ...]:
        found = tuple(numbers.setdefault(name, len(numbers)) for name in names)
        for factor, size in zip(found, shape, strict=True):
            limits[factor] = math.gcd(limits.get(factor, 0), size or 1)
        return found

    inputs = tuple(number(names, shape) for names, shape in zip(operands, shapes, strict=True))
    outputs = tuple(number(names, shape) for names, shape in results)
    for name, limit in (at_most or {}).items():
        limits[numbers[name]] = math.gcd(limits[numbers[name]], limit)
    reasons = tuple((whole or {}).get(name, "") for name in numbers)
    return _interned(
        inputs,
        outputs,
        tuple(1 if reason else limits[factor] for factor, reason in enumerate(reasons)),
        reasons,
        tuple(numbers[name] for name in reduced),
        combine,
        addends,
        tuple((operand, numbers[name]) for operand, name in positions),
        linear,
        contraction,
        flops,
    )


_interned = functools.lru_cache(maxsize=1 << 16)(Factors)


@functools.lru_cache(maxsize=1 << 12)
def aligned(shape: Shape, operands: int, results: int = 1, linear: bool = False, flops: int = 0) -> Factors:
    """Every operand and result has the same dimensions."""
    axes = range(len(shape))
    return named([shape] * operands, [axes] * operands, [(axes, shape)] * results, linear=linear, flops=flops)


def by_axis(
    types: Sequence[TensorType], shape: Shape, whole: Iterable[int], reason: str, flops: int = 0
) -> Factors:
    """Axis i of the operands is axis i of the result, which has `shape`. The `whole` ones are not split."""
    return named(
        [type.shape for type in types],
        [range(type.ndim) for type in types],
        [(range(len(shape)), shape)],
        whole=dict.fromkeys(whole, reason),
        flops=flops,
    )


def unsplit(operands: Sequence[TensorType], results: Sequence[TensorType], reason: str) -> Factors:
    """Every device does all the work."""
    names = [[(i, axis) for axis in range(type.ndim)] for i, type in enumerate((*operands, *results))]
    return named(
        [type.shape for type in operands],
        names[: len(operands)],
        [(row, type.shape) for row, type in zip(names[len(operands) :], results)],
        whole={name: reason for row in names for name in row},
    )
