"""sin, cos and atan2 for float32 and float64, accurate for arguments of any size."""

from __future__ import annotations

import math
from decimal import Decimal
from fractions import Fraction

from graphcell.backend.llvm.polynomials import approximate, scaled_pi, series
from graphcell.backend.llvm.types import F64, I32, I64, U64, Type
from graphcell.backend.llvm.values import Value, alike, larger, multiply_add, smaller, where

_SIN_TAIL = series(lambda k: Decimal((-1) ** (k + 1)) / math.factorial(2 * k + 3))  # (sin x - x) / x**3
_COS_TAIL = series(lambda k: Decimal((-1) ** k) / math.factorial(2 * k + 4))  # after 1 - x**2 / 2, over x**4
_ATAN_TAIL = series(lambda k: Decimal((-1) ** (k + 1)) / (2 * k + 3))  # (atan x - x) / x**3
_MODERATE = 2.0**20  # below it, a quadrant number times 33 bits of pi is exact
_TABLE_BITS = 1280  # of 2 / pi: enough for the largest float64
_WINDOW = Type("uint", 192)


def _quarter_turn_parts(ends: tuple[int, int]) -> list[float]:
    """pi / 2 as three numbers, of which the first two end so many bits after the point."""
    rest, parts = Fraction(scaled_pi(256), 2**257), []
    for bits in ends:
        parts.append(float(Fraction(round(rest * 2**bits), 2**bits)))
        rest -= Fraction(parts[-1])
    return [*parts, float(rest)]


def _reduce_huge(size: Value) -> tuple[Value, Value]:
    """Payne and Hanek's method for one float64: multiply by just those bits of 2 / pi that matter."""
    bits = size.reinterpret(U64)
    mantissa, exponent = bits & (2**52 - 1) | 2**52, (bits >> 52) - 1075
    two_over_pi = (1 << (2 * _TABLE_BITS + 65)) // scaled_pi(_TABLE_BITS + 64)
    table = size.function.constant(Type("uint", _TABLE_BITS), two_over_pi)
    window = table.binary("lshr", (_TABLE_BITS - 190 - exponent).to(table.type)).to(_WINDOW)
    turns = mantissa.to(_WINDOW) * window  # two bits of quadrant, then 190 of fraction
    quadrant = ((turns + (1 << 189)) >> 190).to(I32)
    high, low = (turns >> 126).to(I64), (turns >> 63).to(I64) & (2**63 - 1)
    # The top 11 bits go apart from the next 53, so that each part converts exactly.
    fraction = (high & -(2**53)).to(F64) + (high & (2**53 - 1)).to(F64) + low.to(F64) * 2.0**-63
    return quadrant, fraction * (math.pi / 2 * 2.0**-64)


def _reduce(x: Value) -> tuple[Value, Value]:
    """q and r such that |x| = q * pi / 2 + r, with |r| at most about pi / 4."""
    function = x.function
    stays_narrow = x.type.bits == 32 and "fma" in function.features  # whose products are exact
    size = abs(x) if stays_narrow else abs(x).to(F64)
    magic, ends, moderate = (
        (1.5 * 2**23, (23, 47), 2.0**15) if stays_narrow else (1.5 * 2**52, (32, 65), _MODERATE)
    )
    shifted = multiply_add(size, 2 / math.pi, magic)
    near = size
    for part in _quarter_turn_parts(ends):
        near = multiply_add(shifted - magic, -part, near)
    quadrant = function.variable(shifted.reinterpret(Type("int", size.type.bits)).to(I32))
    rest, is_huge = function.variable(near), (size > moderate) & (size < math.inf)
    with function.if_(is_huge.any()):
        for lane in function.range(0, x.lanes):
            with function.if_(is_huge.lane(lane)):
                lane_quadrant, lane_rest = _reduce_huge(size.lane(lane).to(F64))
                quadrant.value = quadrant.value.with_lane(lane, lane_quadrant)
                rest.value = rest.value.with_lane(lane, lane_rest.to(size.type))
    return quadrant.value, rest.value.to(x.type)


def _sine(quadrant: Value, r: Value) -> Value:
    square = r * r
    sine = multiply_add(r * square, approximate(_SIN_TAIL, square, 0, 0.62, (3, 6)), r)
    bend = multiply_add(square, approximate(_COS_TAIL, square, 0, 0.62, (2, 5)), -0.5)
    size = where((quadrant & 1) == 0, sine, multiply_add(square, bend, 1))
    return where((quadrant & 2) == 0, size, -size)


def sin(x: Value) -> Value:
    return _sine(*_reduce(x)) * x.like(1).intrinsic("copysign", x)


def cos(x: Value) -> Value:
    quadrant, r = _reduce(x)
    return _sine(quadrant + 1, r)


def atan2(y: Value, x: Value) -> Value:
    y, x = alike(y, x)
    low, high = smaller(abs(x), abs(y)), larger(abs(x), abs(y))
    ratio = where(high == 0, 0, where(low == math.inf, 1, low / high))
    folded = ratio > 0.5
    t = where(folded, (ratio - 1) / (ratio + 1), ratio)
    angle = multiply_add(t * t * t, approximate(_ATAN_TAIL, t * t, 0, 0.25, (5, 12)), t)
    angle = where(folded, angle + math.pi / 4, angle)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = where(x.like(1).intrinsic("copysign", x) < 0, math.pi - angle, angle)
    return where((x != x) | (y != y), math.nan, angle.intrinsic("copysign", y))
