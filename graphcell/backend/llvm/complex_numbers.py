"""Complex numbers in generated code, as pairs of real values."""

from __future__ import annotations

import math
from dataclasses import dataclass

from graphcell.backend.llvm import exponentials, trigonometry
from graphcell.backend.llvm.types import I32
from graphcell.backend.llvm.values import Value, larger, smaller, where


@dataclass(frozen=True, eq=False)
class Complex:
    real: Value
    imag: Value

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Complex) -> Complex:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Complex) -> Complex:
        """Smith's method, which does not overflow on the way."""
        a, b, c, d = self.real, self.imag, other.real, other.imag
        flat = abs(c) >= abs(d)
        major, minor = where(flat, c, d), where(flat, d, c)
        ratio = minor / major
        scale = 1 / (major + minor * ratio)
        quotient = choose(flat, Complex(a + b * ratio, b - a * ratio), Complex(a * ratio + b, b * ratio - a))
        scaled = Complex(quotient.real * scale, quotient.imag * scale)
        return choose(other.is_zero(), Complex(a / abs(c), b / abs(c)), scaled)

    def __eq__(self, other: Complex) -> Value:  # type: ignore[override]
        return (self.real == other.real) & (self.imag == other.imag)

    def __ne__(self, other: Complex) -> Value:  # type: ignore[override]
        return ~(self == other)

    def is_zero(self) -> Value:
        return (self.real == 0) & (self.imag == 0)

    def like(self, number: complex) -> Complex:
        return Complex(self.real.like(number.real), self.real.like(number.imag))


def choose(condition: Value, then: Complex, otherwise: Complex) -> Complex:
    return Complex(where(condition, then.real, otherwise.real), where(condition, then.imag, otherwise.imag))


def _sides(z: Complex) -> tuple[Value, Value]:
    """The longer side, and the square of the shorter one's ratio to it. An infinity beats a NaN."""
    a, b = abs(z.real), abs(z.imag)
    infinite = (a == math.inf) | (b == math.inf)
    longer = where(infinite, math.inf, where(a != a, a, larger(a, b)))
    ratio = where(infinite | (longer == 0), 0, smaller(a, b) / longer)
    return longer, ratio * ratio


def exp(z: Complex) -> Complex:
    size = exponentials.exp(z.real)
    real, imag = size * trigonometry.cos(z.imag), size * trigonometry.sin(z.imag)
    lost_angle = ~(abs(z.imag) < math.inf)
    real = where(lost_angle & (abs(z.real) == math.inf), size, real)
    return Complex(real, where(z.imag == 0, z.imag, where(lost_angle & (z.real == -math.inf), 0, imag)))


def log(z: Complex) -> Complex:
    longer, squared_ratio = _sides(z)
    size = exponentials.log(longer) + exponentials.log1p(squared_ratio) * 0.5
    return Complex(size, trigonometry.atan2(z.imag, z.real))


def sqrt(z: Complex) -> Complex:
    longer, squared_ratio = _sides(z)
    slope = where(longer == math.inf, 1, abs(z.real) / longer)
    half_sum = (slope + (squared_ratio + 1).intrinsic("sqrt")) * 0.5
    major = where(longer == 0, 0, longer.intrinsic("sqrt") * half_sum.intrinsic("sqrt"))
    minor = where(longer == 0, 0, abs(z.imag) / (major * 2))
    real, imag = where(z.real < 0, minor, major), where(z.real < 0, major, minor)
    steep = abs(z.imag) == math.inf
    return Complex(where(steep, math.inf, real), where(steep, math.inf, imag).intrinsic("copysign", z.imag))


def pow_(z: Complex, w: Complex) -> Complex:
    """As in NumPy, a small whole exponent means repeated multiplication."""
    function, one = z.real.function, z.like(1)
    is_small = (w.imag == 0) & (abs(w.real) < 100) & (w.real.intrinsic("trunc") == w.real)
    count = where(is_small, abs(w.real), 0).to(I32)
    lanes = max(v.lanes for v in (z.real, z.imag, w.real, w.imag))
    parts = [function.variable(v.splat(lanes)) for v in (one.real, one.imag, z.real, z.imag)]
    for bit in function.range(0, 7):
        product, square = Complex(parts[0].value, parts[1].value), Complex(parts[2].value, parts[3].value)
        product, square = choose((count >> bit.to(I32) & 1) == 1, product * square, product), square * square
        for part, value in zip(parts, (product.real, product.imag, square.real, square.imag)):
            part.value = value
    product = Complex(parts[0].value, parts[1].value)
    result = choose(is_small, choose(w.real < 0, one / product, product), exp(w * log(z)))
    of_zero = choose(w.real > 0, z.like(0), z.like(complex(math.nan, math.nan)))
    return choose(w.is_zero(), one, choose(z.is_zero(), of_zero, result))
