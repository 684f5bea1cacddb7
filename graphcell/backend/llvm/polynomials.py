"""Polynomial approximations, derived here from each function's power series in 60-digit arithmetic."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from decimal import Decimal, localcontext

import numpy as np

from graphcell.backend.llvm import x86
from graphcell.backend.llvm.types import I32
from graphcell.backend.llvm.values import Value, multiply_add

Exact = Callable[[Decimal], Decimal]
_DIGITS = 60


def series(term: Callable[[int], Decimal]) -> Exact:
    """x -> the sum of term(k) * x**k."""
    coefficient = functools.cache(term)

    def total(x: Decimal) -> Decimal:
        result, power = Decimal(0), Decimal(1)
        for k in itertools.count():
            if result + coefficient(k) * power == result and k > 2:
                break
            result, power = result + coefficient(k) * power, power * x
        return result

    return total


@functools.cache
def scaled_pi(bits: int) -> int:
    """pi * 2**bits, rounded down, by Machin's formula."""

    def arctan_of_inverse(n: int) -> int:
        one = 1 << (bits + 32)
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(bits // 4 + 8))

    return (16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239)) >> 32


@functools.cache
def fit(function: Exact, low: float, high: float, degree: int) -> tuple[float, ...]:
    """Coefficients, constant first, that interpolate at Chebyshev's nodes: close to the best possible."""
    with localcontext(prec=_DIGITS):
        angles = [math.pi * (k + 0.5) / (degree + 1) for k in range(degree + 1)]
        nodes = [Decimal((low + high) / 2 + (high - low) / 2 * math.cos(angle)) for angle in angles]
        differences = [function(node) for node in nodes]
        for order in range(1, degree + 1):
            for k in range(degree, order - 1, -1):
                differences[k] = (differences[k] - differences[k - 1]) / (nodes[k] - nodes[k - order])
        result: list[Decimal] = []
        for node, difference in zip(reversed(nodes), reversed(differences)):
            result = [a - node * b for a, b in zip([difference, *result], [*result, Decimal(0)])]
        return tuple(map(float, result))


def horner(x: Value, coefficients: Sequence[float | Value]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = multiply_add(result, x, coefficient)
    return result


def approximate(function: Exact, x: Value, low: float, high: float, degrees: tuple[int, int]) -> Value:
    """`function(x)` for x in [low, high]. `degrees` are for float32 and float64."""
    return horner(x, fit(function, low, high, degrees[x.type.bits == 64]))


@functools.cache
def _fit_pieces(quotient: Exact, width: float, pieces: int, degree: int) -> list[tuple[float, ...]]:
    """Each in terms of the distance from its centre. The first keeps its relative accuracy near zero."""

    def around(centre: Decimal) -> Exact:
        return lambda t: (centre + t) * quotient((centre + t) ** 2)

    first = fit(lambda t: quotient(t * t), 0, width / 2, degree - 1)
    others = [fit(around(k * Decimal(width)), -width / 2, width / 2, degree) for k in range(1, pieces)]
    return [(0, *first), *others]


def odd_in_pieces(quotient: Exact, x: Value, high: float, pieces: int, degree: int) -> Value:
    """x * quotient(x**2) for a float32 x in [0, high], from tables of coefficients in registers."""
    width, magic = float(np.float32(high / (pieces - 1))), 1.5 * 2**23
    shifted = multiply_add(x, 1 / width, magic)
    tables = zip(*_fit_pieces(quotient, width, pieces, degree))
    coefficients = [x86.look_up(table, shifted.reinterpret(I32)) for table in tables]
    return horner(multiply_add(shifted - magic, -width, x), coefficients)
