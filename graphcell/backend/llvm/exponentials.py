"""exp, log and their relatives for float32 and float64, without branches or library calls.

On one target, a result has the same bits in vectors of any width. Gradients rely on that when they compare a
value that was computed again with a maximum that was kept.
"""

from __future__ import annotations

import math
from decimal import Decimal
from typing import NamedTuple

from graphcell.backend.llvm import x86
from graphcell.backend.llvm.polynomials import approximate, odd_in_pieces, scaled_pi, series
from graphcell.backend.llvm.types import F64, I32, I64, Type
from graphcell.backend.llvm.values import Value, larger, multiply_add, smaller, where


class _Format(NamedTuple):
    integer: Type
    fraction: int  # bits
    bias: int
    ln2_high: float  # so few bits of log(2) that its product with an exponent is exact
    ln2_low: float


def _format_with(integer: Type, fraction: int, bias: int, kept_bits: int) -> _Format:
    high = round(math.log(2) * 2**kept_bits) / 2**kept_bits
    return _Format(integer, fraction, bias, high, float(Decimal(2).ln() - Decimal(high)))


_FORMATS = {32: _format_with(I32, 23, 127, 12), 64: _format_with(I64, 52, 1023, 36)}

_EXP_TAIL = series(lambda k: Decimal(1) / math.factorial(k + 2))  # (exp(x) - 1 - x) / x**2
_ATANH_TAIL = series(lambda k: Decimal(2) / (2 * k + 3))  # (2 atanh(s) - 2s) / s**3, of s**2
_ATANH_LATE_TAIL = series(lambda k: Decimal(2) / (2 * k + 5))  # the same without its first term, over s**2
_ERF = series(  # erf(x) / x, of x**2
    lambda k: (-1) ** k * 2 / (Decimal(scaled_pi(256)) / 2**256).sqrt() / (math.factorial(k) * (2 * k + 1))
)
_LARGEST_SQUARE = 0.0295  # of s = (m - 1) / (m + 1), for m within a factor of sqrt(2) of 1


def _clamped(x: Value) -> Value:
    form = _FORMATS[x.type.bits]
    limit = (form.bias + form.fraction + 3) * math.log(2)  # beyond it the result is zero or infinite
    return smaller(limit, larger(-limit, x))


def _reduce(x: Value, bias: int) -> tuple[Value, Value, Value]:
    """x = k * log(2) + r for a whole k. Gives k, an integer whose low bits hold k + bias, and r."""
    form = _FORMATS[x.type.bits]
    magic = 1.5 * 2**form.fraction + bias  # adding it rounds to an integer, which is left in the low bits
    shifted = multiply_add(x, 1 / math.log(2), magic)
    k = shifted - magic
    r = multiply_add(k, -form.ln2_low, multiply_add(k, -form.ln2_high, x))
    return k, shifted.reinterpret(form.integer), r


def _exp_tail(r: Value) -> Value:
    return approximate(_EXP_TAIL, r, -0.35, 0.35, (4, 10))


def _near_exp(r: Value) -> Value:
    return multiply_add(multiply_add(_exp_tail(r), r, 1), r, 1)


def _power_of_two(biased: Value, type: Type) -> Value:
    return (biased << _FORMATS[type.bits].fraction).reinterpret(type)


def exp(x: Value, low_part: Value | None = None) -> Value:
    form = _FORMATS[x.type.bits]
    k, biased, r = _reduce(_clamped(x), 2 * form.bias)
    near = _near_exp(r if low_part is None else r + low_part)
    # A product that underflows takes some processors a hundred times as long, and masked softmax has many.
    near = where(x < -(form.bias + form.fraction + 1) * math.log(2), 0, near)
    if x86.fills_avx512(x):
        return x86.scale(near, k)
    half = biased >> 1  # two steps reach the subnormals and infinity
    return near * _power_of_two(half, x.type) * _power_of_two(biased - half, x.type)


def sigmoid(x: Value) -> Value:
    """Beside 1 a tiny exponential does not count, and a huge one may be infinite."""
    bias = _FORMATS[x.type.bits].bias
    _, biased, r = _reduce(smaller((bias + 0.75) * math.log(2), larger(-40, -x)), bias)
    return 1 / multiply_add(_near_exp(r), _power_of_two(biased, x.type), 1)


def _moderate_expm1(x: Value) -> Value:
    """For x between -40 and 40."""
    _, biased, r = _reduce(x, _FORMATS[x.type.bits].bias)
    power = _power_of_two(biased, x.type)
    return multiply_add(power, multiply_add(r * r, _exp_tail(r), r), power - 1)


def expm1(x: Value) -> Value:
    return where(x == 0, x, where(x > 40, exp(x), _moderate_expm1(larger(-40, x))))


def tanh(x: Value) -> Value:
    grown = _moderate_expm1(smaller(40, abs(x + x)))
    return (grown / (grown + 2)).intrinsic("copysign", x)


def _split(x: Value) -> tuple[Value, Value]:
    """k and f such that x = 2**k * (1 + f), with 1 + f within a factor of sqrt(2) of 1."""
    form = _FORMATS[x.type.bits]
    is_subnormal = x < 2.0 ** (1 - form.bias)
    bits = where(is_subnormal, x * 2.0**form.fraction, x).reinterpret(form.integer)
    k = (bits - x.like(math.sqrt(0.5)).reinterpret(form.integer)) >> form.fraction
    exponent = k.to(I32).to(x.type)
    mantissa = (bits - (k << form.fraction)).reinterpret(x.type)
    return where(is_subnormal, exponent - form.fraction, exponent), mantissa - 1


def _log_outside(x: Value, result: Value) -> Value:
    """`result` if x is positive and finite, and otherwise log(x)."""
    special = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


def log(x: Value) -> Value:
    form, (k, f) = _FORMATS[x.type.bits], _split(x)
    s, half_square = f / (f + 2), f * f * 0.5
    tail = s * s * approximate(_ATANH_TAIL, s * s, 0, _LARGEST_SQUARE, (2, 6))
    small = multiply_add(s, half_square + tail, k * form.ln2_low) - half_square
    return _log_outside(x, multiply_add(k, form.ln2_high, small + f))


def log1p(x: Value) -> Value:
    rounded = x + 1
    lost = where((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)
    return where(rounded == 1, x, log(rounded) + lost)


_ERFC_CENTRE = 0.25


def _scaled_erfc(t: Decimal) -> Decimal:
    """erfc(x) * exp(x**2), for t = 1 / (x + 2) - _ERFC_CENTRE, in which it is nearly straight."""
    x = 1 / (t + Decimal(_ERFC_CENTRE)) - 2
    return (1 - x * _ERF(x * x)) * (x * x).exp()


def erf(x: Value) -> Value:
    saturated = 4 if x.type.bits == 32 else 6
    size = smaller(saturated, abs(x))
    if pieces := x86.register_lanes(x):
        degree = 5 if pieces == 16 else 7
        return odd_in_pieces(_ERF, size, saturated, pieces, degree).intrinsic("copysign", x)
    square = size * size
    near = size * approximate(_ERF, square, 0, 1, (6, 12))
    ends = [1 / (end + 2) - _ERFC_CENTRE for end in (saturated, 1)]
    scaled = approximate(_scaled_erfc, 1 / (size + 2) - _ERFC_CENTRE, ends[0], ends[1], (5, 15))
    return where(size < 1, near, multiply_add(-scaled, exp(-square), 1)).intrinsic("copysign", x)


# ---------------------------------------------------------------- pow


def _exact_sum(a: Value, b: Value) -> tuple[Value, Value]:
    total = a + b
    b_share = total - a
    return total, (a - (total - b_share)) + (b - b_share)


def _exact_product(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded product and, very nearly, its error. It needs no fused multiply-add."""
    a_high, b_high = ((x.reinterpret(I64) & -(1 << 27)).reinterpret(F64) for x in (a, b))
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low


def _precise_log(x: Value) -> tuple[Value, Value]:
    """log(x) as the sum of two float64, because an exponent of up to 745 magnifies its error."""
    form, (k, f) = _FORMATS[64], _split(x)
    below, below_error = _exact_sum(f, f.like(2))
    s = f / below
    back, back_error = _exact_product(s, below)
    s_error = ((f - back) - back_error - s * below_error) / below
    square, square_error = _exact_product(s, s)
    cube, cube_error = _exact_product(square, s)
    third, third_error = _exact_product(cube, s.like(2 / 3))
    third_error += (cube_error + square_error * s) * (2 / 3) + cube * float(Decimal(2) / 3 - Decimal(2 / 3))
    tail = cube * square * approximate(_ATANH_LATE_TAIL, square, 0, _LARGEST_SQUARE, (7, 7))
    high, first_error = _exact_sum(k * form.ln2_high, s * 2)
    high, second_error = _exact_sum(high, third)
    small = first_error + second_error + third_error + s_error * 2 * (square + 1) + k * form.ln2_low
    return _exact_sum(high, small + tail)


def pow_(x: Value, y: Value) -> Value:
    if x.type.bits == 32:
        size = exp(y.to(F64) * log(abs(x).to(F64))).to(x.type)
    else:
        high, low = _precise_log(abs(x))
        product, error = _exact_product(_log_outside(abs(x), high), y)
        size = exp(product, where(abs(product) < 1000, multiply_add(low, y, error), 0))
    is_whole = y.intrinsic("trunc") == y
    is_odd = is_whole & ((y * 0.5).intrinsic("trunc") != y * 0.5)
    size = where((abs(x) == 1) & ((y == y) | (x == 1)) | (y == 0), 1, size)
    undefined = (x < 0) & (x > -math.inf) & ~is_whole
    return where(undefined, math.nan, where(is_odd, size.intrinsic("copysign", x), size))
