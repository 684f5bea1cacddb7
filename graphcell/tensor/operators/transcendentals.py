"""The trigonometric, hyperbolic and error functions, from the few of them that the IR has."""

from __future__ import annotations

import math

from graphcell.ir import dtypes
from graphcell.ir.primitives import elementwise as ir
from graphcell.ir.primitives.sources import full_like
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic
from graphcell.tensor.arithmetic import as_floats, formula, fractional
from graphcell.tensor.operators.elementwise import applying

__all__ = [
    "ACos", "Acosh", "Asin", "Asinh", "Atan", "Atan2", "Atanh", "Cos", "Cosh", "Erf", "Erfc", "Erfinv",
    "Sin", "Sinh", "Tan",
]  # fmt: skip


def _acosh(x: Value) -> Value:
    excess = x - 1
    return ir.log1p(excess + ir.sqrt(excess) * ir.sqrt(x + 1))


def _from_half_exponential(x: Value, sign: int) -> Value:
    """(eˣ ± e⁻ˣ) / 2. Squaring e^(x/2) keeps it finite for as long as the result is."""
    up, down = ir.exp(x * 0.5), ir.exp(x * -0.5)
    return up * 0.5 * up + down * (0.5 * sign) * down


def _sinh(x: Value) -> Value:
    is_small = ir.abs_(x) < 1  # the difference would cancel
    small = ir.masked(is_small, x)
    return ir.select(is_small, (ir.expm1(small) - ir.expm1(-small)) * 0.5, _from_half_exponential(x, -1))


def _asinh(x: Value) -> Value:
    side = ir.select(x < 0, full_like(x, -1), full_like(x, 1))
    size = x * side
    is_huge = size > 1e9  # its square might overflow
    small, huge = ir.masked(~is_huge, size), ir.select(is_huge, size, full_like(x, 1))
    near = ir.log1p(small + small * small / (1 + ir.sqrt(1 + small * small)))
    return side * ir.select(is_huge, ir.log(huge) + math.log(2), near)


def _other_leg(x: Value) -> Value:
    return ir.sqrt((1 - x) * (1 + x))


_ERFC_TAIL = 3.0
_ERFC_UNDERFLOW = 30.0  # it is 0 from here on, and its slope at infinity is then not NaN
_ERFC_TERMS = 24


def _erfc(x: Value) -> Value:
    """1 - erf(x) cancels for large x, where Laplace's continued fraction takes over."""
    wide = ir.cast(x, dtypes.float64)
    is_tail = wide > _ERFC_TAIL
    far = fraction = arithmetic.clip(wide, _ERFC_TAIL, _ERFC_UNDERFLOW)
    for term in range(_ERFC_TERMS, 0, -1):
        fraction = far + term / 2 / fraction
    tail = ir.exp(-far * far) / (fraction * math.sqrt(math.pi))
    return ir.cast(ir.select(is_tail, tail, 1 - ir.erf(wide)), x.dtype)


_WINITZKI = 0.147  # his closed form for erfinv is then within 0.2%
_NEWTON_STEPS = 4


def _erfinv(x: Value) -> Value:
    wide = ir.cast(x, dtypes.float64)
    is_inside = ir.abs_(wide) < 1
    target = ir.masked(is_inside, wide)
    tail = ir.log((1 - target) * (1 + target))
    middle = 2 / (math.pi * _WINITZKI) + tail * 0.5
    root = ir.stop_gradient(ir.sign(target) * ir.sqrt(ir.sqrt(middle * middle - tail / _WINITZKI) - middle))
    for _ in range(_NEWTON_STEPS):
        root = root - (ir.erf(root) - target) * ir.exp(root * root) * (math.sqrt(math.pi) / 2)
    at_edge = ir.stop_gradient(wide / ir.sqrt(1 - wide * wide))  # infinite at ±1, and NaN beyond
    return ir.cast(ir.select(is_inside, root, at_edge), x.dtype)


Atan2 = applying(
    "Atan2", lambda y, x: ir.atan2(*as_floats(y, x)), "(y, x): the angle of the point, from −π to π."
)
Sin = applying("Sin", arithmetic.sin, "The sine.")
Cos = applying("Cos", arithmetic.cos, "The cosine.")
Tan = applying("Tan", formula(lambda x: ir.sin(x) / ir.cos(x)), "The tangent.")
Asin = applying("Asin", formula(lambda x: ir.atan2(x, _other_leg(x))), "The inverse of `Sin`.")
ACos = applying("ACos", formula(lambda x: ir.atan2(_other_leg(x), x)), "The inverse of `Cos`.")
Atan = applying("Atan", fractional(lambda x: ir.atan2(x, full_like(x, 1))), "The inverse of `Tan`.")
Acosh = applying("Acosh", formula(_acosh), "The inverse of `Cosh`.")
Sinh = applying("Sinh", formula(_sinh), "The hyperbolic sine.")
Cosh = applying("Cosh", formula(lambda x: _from_half_exponential(x, 1)), "The hyperbolic cosine.")
Asinh = applying("Asinh", formula(_asinh), "The inverse of `Sinh`.")
Atanh = applying("Atanh", formula(lambda x: (ir.log1p(x) - ir.log1p(-x)) * 0.5), "The inverse of `Tanh`.")
Erf = applying("Erf", fractional(ir.erf), "The error function.")
Erfc = applying("Erfc", formula(_erfc), "1 − erf(x), accurate for large x.")
Erfinv = applying("Erfinv", formula(_erfinv), "The inverse of `Erf`.")
