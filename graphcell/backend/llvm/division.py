"""Division and remainders with NumPy's results for zero divisors, overflow and signs. Nothing traps."""

from __future__ import annotations

import math

from graphcell.backend.llvm.values import Value, alike, where


def truncated_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Of integers. A zero divisor gives zeros, and the lowest number over -1 wraps."""
    if x.type.kind == "uint":
        quotient = x.binary("udiv", y if y.number else where(y == 0, 1, y))
    elif y.number not in (None, 0, -1):
        quotient = x.binary("sdiv", y)
    else:
        quotient = where(y == -1, -x, x.binary("sdiv", where((y == 0) | (y == -1), 1, y)))
    remainder = x - quotient * y
    return (quotient, remainder) if y.number else (where(y == 0, 0, quotient), where(y == 0, 0, remainder))


def fmod(x: Value, y: Value) -> Value:
    """The remainder with the dividend's sign. For floats, by binary long division, which is exact."""
    if x.type.kind != "float":
        return truncated_divmod(x, y)[1]
    x, y = alike(x, y)
    function, divisor = x.function, abs(y)
    defined = (abs(x) < math.inf) & (divisor > 0)
    rest = function.variable(where(defined, abs(x), 0))
    multiple = function.variable(where(defined, divisor, 1))
    with function.while_(lambda: (multiple.value * 2 <= rest.value).any()):
        multiple.value = where(multiple.value * 2 <= rest.value, multiple.value * 2, multiple.value)
    with function.while_(lambda: (defined & (rest.value >= divisor)).any()):
        fits = (multiple.value <= rest.value) & (rest.value >= divisor)
        rest.value = where(fits, rest.value - multiple.value, rest.value)
        multiple.value = multiple.value * 0.5
    return where(defined, rest.value.intrinsic("copysign", x), math.nan)


def floor_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Python's `divmod`."""
    if x.type.kind != "float":
        quotient, remainder = truncated_divmod(x, y)
        if x.type.kind == "uint":
            return quotient, remainder
        overshot = (remainder != 0) & ((remainder ^ y) < 0)
        return where(overshot, quotient - 1, quotient), where(overshot, remainder + y, remainder)
    remainder = fmod(x, y)
    overshot = (remainder != 0) & ((remainder < 0) != (y < 0))
    near = (x - remainder) / y
    near = where(overshot, near - 1, near)
    floor = near.intrinsic("floor")
    zero = x.like(0.0)
    quotient = where(
        near == 0, zero.intrinsic("copysign", x / y), where(near - floor > 0.5, floor + 1, floor)
    )
    signed = where(remainder == 0, zero.intrinsic("copysign", y), where(overshot, remainder + y, remainder))
    return where(y == 0, x / y, quotient), signed
