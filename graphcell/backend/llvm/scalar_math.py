"""The functions that a primitive's `scalar` code calls: this module is its argument `m`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from graphcell.backend.llvm import complex_numbers, division, exponentials, numbers, trigonometry, values, x86
from graphcell.backend.llvm.complex_numbers import Complex
from graphcell.backend.llvm.numbers import Number
from graphcell.backend.llvm.values import Value


def _real_or_complex(real: Callable[..., Value], complex: Callable[..., Complex]) -> Callable[..., Number]:
    return lambda x, *others: (complex if isinstance(x, Complex) else real)(x, *others)


def _intrinsic(name: str) -> Callable[[Value], Value]:
    return lambda x: x.intrinsic(name)


def _extreme(pick: Callable[[Any, Any], Value]) -> Callable[[Value, Value], Value]:
    def propagating_nan(x: Value, y: Value) -> Value:
        x, y = (y, x) if x.number is not None else (x, y)
        if x.type.kind != "float" or (y.number is not None and y.number == y.number):
            return pick(y, x)
        return values.where(y != y, y, pick(y, x))

    return propagating_nan


def _real_power(x: Value, y: Value) -> Value:
    if x.type.kind == "float":
        return exponentials.pow_(x, y)
    x, y = values.alike(x, y)
    function = x.function
    exponent = values.where(y < 0, y & 1, y)
    result, square, left = (function.variable(v) for v in (x.like(1).splat(x.lanes), x, exponent))
    with function.while_(lambda: (left.value != 0).any()):
        result.value = values.where((left.value & 1) == 1, result.value * square.value, result.value)
        square.value, left.value = square.value * square.value, left.value >> 1
    return values.where((y < 0) & (abs(x) != 1), 0, result.value)


def where(condition: Value, x: Number, y: Number) -> Number:
    return numbers.each_part(lambda a, b: values.where(condition, a, b), x, y)


def divide(x: Any, y: Any) -> Number:
    if isinstance(x, Value) and x.type.kind != "float":
        return division.truncated_divmod(x, y)[0]
    divisor = abs(y.number) if isinstance(y, Value) and y.number is not None else 0
    has_exact_inverse = 2.0**-64 < divisor < 2.0**64 and math.frexp(divisor)[0] == 0.5
    return x * (1 / float(y.number)) if has_exact_inverse else x / y


def sign(x: Value) -> Value:
    return values.where(x > 0, 1, values.where(x < 0, -1, values.where(x == 0, 0, x)))


cast = numbers.cast
complex = Complex
fmod = division.fmod
maximum, minimum = _extreme(values.larger), _extreme(values.smaller)
floor, trunc, rint = map(_intrinsic, ("floor", "trunc", "rint"))
sqrt = _real_or_complex(x86.sqrt, complex_numbers.sqrt)
exp = _real_or_complex(exponentials.exp, complex_numbers.exp)
log = _real_or_complex(exponentials.log, complex_numbers.log)
pow = _real_or_complex(_real_power, complex_numbers.pow_)
expm1, log1p, tanh, erf = exponentials.expm1, exponentials.log1p, exponentials.tanh, exponentials.erf
sigmoid = exponentials.sigmoid
sin, cos, atan2 = trigonometry.sin, trigonometry.cos, trigonometry.atan2
