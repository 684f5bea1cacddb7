"""Primitives that compute each element from the same element of their operands.

`scalar` is the code for one element. Its operands behave like NumPy scalars of their dtype under
Python's operators (a Python number takes the other side's dtype), and `m` is the back end's math.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.dtypes import DType
from graphcell.ir.factors import Factors, aligned
from graphcell.ir.places import Place
from graphcell.ir.primitive import Primitive, partials
from graphcell.ir.primitives.sources import full_like
from graphcell.ir.primitives.typing_rules import (
    ANY,
    BITS,
    DATA,
    FLOAT,
    INEXACT,
    INTEGER,
    NUMERIC,
    ORDERED,
    REAL,
    require,
    require_alike,
)
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray, Value

Rule = Callable[..., Value]


def _elementwise(
    name: str,
    kinds: Sequence[str],
    reference: Callable[..., Any],
    scalar: Callable[..., Any],
    *rules: Rule | None,
    result: Callable[[DType], DType] = lambda dtype: dtype,
    linear: bool = False,
) -> Primitive:
    def infer(*types: TensorType) -> TensorType:
        first = types[0]
        if types.count(first) < len(types) or first.dtype.kind not in kinds:
            require_alike(name, kinds, *types)
            require(False, name, "needs operands of one shape", *types)
        return first.with_dtype(result(first.dtype))

    def widened(*arrays: NDArray) -> Any:
        return reference(*map(widen, arrays))

    gradient = partials(*rules) if rules else None
    factors = functools.partial(pointwise, linear=linear)
    return Primitive(name, infer, widened, gradient, scalar=scalar, factors=factors)


def pointwise(*types: TensorType, linear: bool = False, **_: Any) -> Factors:
    return aligned(types[0].shape, len(types), 1, linear, types[0].size)


def widen(array: NDArray) -> NDArray:
    """16-bit floats are computed in float32, and the result is rounded back."""
    is_half = array.dtype.itemsize == 2 and array.dtype.name in ("float16", "bfloat16")
    return array.astype(np.float32) if is_half else array


def _slope(derivative: Rule) -> Rule:
    """The rule for an analytic function with this `derivative(out, *inputs)`."""
    return lambda g, out, *inputs: g * conjugate(derivative(out, *inputs))


def _to_bool(_: DType) -> DType:
    return dtypes.bool_


def conjugate(x: Value) -> Value:
    return complex_(real(x), -imag(x)) if x.dtype.kind == "complex" else x


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else convert(x, dtype=dtype)


def masked(keep: Value, x: Value) -> Value:
    """`x` where `keep` holds, and zero elsewhere even if `x` is NaN there."""
    return select(keep, x, full_like(x, 0))


# ---------------------------------------------------------------- arithmetic


def _divide(x: NDArray, y: NDArray) -> NDArray:
    return (x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y


def _power(x: NDArray, y: NDArray) -> NDArray:
    if x.dtype.kind != "i":
        return np.power(x, y)
    # NumPy refuses negative exponents. Here the fraction is truncated.
    return np.where(y < 0, np.where(np.abs(x) == 1, np.power(x, y & 1), 0), np.power(x, np.maximum(y, 0)))


def _power_by_base(out: Value, x: Value, y: Value) -> Value:
    """x ** 0 has the slope 0 even where 1 / x is not finite."""
    is_flat = eq(y, full_like(y, 0))
    if x.dtype.is_inexact:
        vanishing = 1 / x * 0
        is_flat &= ne(vanishing, vanishing)
    return y * pow_(x, select(is_flat, full_like(y, 0), y - 1))


def _power_by_exponent(out: Value, x: Value, y: Value) -> Value:
    base = select(eq(x, full_like(x, 0)), full_like(x, 1), x)
    if x.dtype.is_integer:
        return cast(cast(out, dtypes.float64) * log(cast(base, dtypes.float64)), x.dtype)
    return out * log(base)


def _truncated_quotient(x: Value, y: Value) -> Value:
    return x / y if x.dtype.is_integer else trunc(x / y)


add: Primitive = _elementwise(
    "add", NUMERIC, np.add, lambda m, x, y: x + y, lambda g, *_: g, lambda g, *_: g, linear=True
)  # fmt: skip
sub: Primitive = _elementwise(
    "sub", NUMERIC, np.subtract, lambda m, x, y: x - y, lambda g, *_: g, lambda g, *_: -g, linear=True
)  # fmt: skip
mul: Primitive = _elementwise(
    "mul", NUMERIC, np.multiply, lambda m, x, y: x * y,
    _slope(lambda out, x, y: y), _slope(lambda out, x, y: x),
)  # fmt: skip
# On integers `div` truncates and `floor_div` rounds down; both give 0 for a zero divisor.
div: Primitive = _elementwise(
    "div", NUMERIC, _divide, lambda m, x, y: m.divide(x, y),
    lambda g, out, x, y: g / conjugate(y), lambda g, out, x, y: -g * conjugate(out / y),
)  # fmt: skip
floor_div: Primitive = _elementwise("floor_div", REAL, np.floor_divide, lambda m, x, y: x // y)
# `mod` has the divisor's sign and `rem` the dividend's.
mod: Primitive = _elementwise(
    "mod", REAL, np.mod, lambda m, x, y: x % y,
    lambda g, *_: g, lambda g, out, x, y: -g * floor_div(x, y),
)  # fmt: skip
rem: Primitive = _elementwise(
    "rem", REAL, np.fmod, lambda m, x, y: m.fmod(x, y),
    lambda g, *_: g, lambda g, out, x, y: -g * _truncated_quotient(x, y),
)  # fmt: skip
pow_: Primitive = _elementwise(
    "pow", NUMERIC, _power, lambda m, x, y: m.pow(x, y), _slope(_power_by_base), _slope(_power_by_exponent)
)
# Both propagate NaN. On a tie the gradient goes to y.
maximum: Primitive = _elementwise(
    "maximum", ORDERED, np.maximum, lambda m, x, y: m.maximum(x, y),
    lambda g, out, x, y: masked(x > y, g), lambda g, out, x, y: masked(~(x > y), g),
)  # fmt: skip
minimum: Primitive = _elementwise(
    "minimum", ORDERED, np.minimum, lambda m, x, y: m.minimum(x, y),
    lambda g, out, x, y: masked(x < y, g), lambda g, out, x, y: masked(~(x < y), g),
)  # fmt: skip
neg: Primitive = _elementwise("neg", NUMERIC, np.negative, lambda m, x: -x, lambda g, *_: -g, linear=True)
abs_: Primitive = _elementwise("abs", REAL, np.abs, lambda m, x: abs(x), _slope(lambda out, x: sign(x)))
sign: Primitive = _elementwise("sign", REAL, np.sign, lambda m, x: m.sign(x))
floor: Primitive = _elementwise("floor", FLOAT, np.floor, lambda m, x: m.floor(x))
trunc: Primitive = _elementwise("trunc", FLOAT, np.trunc, lambda m, x: m.trunc(x))
round_: Primitive = _elementwise("round", FLOAT, np.rint, lambda m, x: m.rint(x))

# ---------------------------------------------------------------- transcendentals

_erf = np.vectorize(math.erf, otypes=[np.float64])


def _over_squares(a: Value, b: Value) -> Value:
    """a / (a² + b²), and 0 at the origin. Dividing by the larger one keeps the squares in range."""
    larger = stop_gradient(minimum(maximum(abs_(a), abs_(b)), full_like(a, a.dtype.largest)))
    is_origin, one = eq(larger, full_like(a, 0)), full_like(a, 1)
    scale = select(is_origin, one, larger)
    a, b = a / scale, b / scale
    return a / select(is_origin, one, a * a + b * b) / scale


sqrt: Primitive = _elementwise(
    "sqrt", INEXACT, np.sqrt, lambda m, x: m.sqrt(x), _slope(lambda out, x: 0.5 / out)
)
exp: Primitive = _elementwise("exp", INEXACT, np.exp, lambda m, x: m.exp(x), _slope(lambda out, x: out))
expm1: Primitive = _elementwise(
    "expm1", FLOAT, np.expm1, lambda m, x: m.expm1(x), _slope(lambda out, x: exp(x))
)
log: Primitive = _elementwise(
    "log", INEXACT, np.log, lambda m, x: m.log(x), lambda g, out, x: g / conjugate(x)
)
log1p: Primitive = _elementwise(
    "log1p", FLOAT, np.log1p, lambda m, x: m.log1p(x), lambda g, out, x: g / (x + 1)
)
sin: Primitive = _elementwise("sin", FLOAT, np.sin, lambda m, x: m.sin(x), _slope(lambda out, x: cos(x)))
cos: Primitive = _elementwise("cos", FLOAT, np.cos, lambda m, x: m.cos(x), _slope(lambda out, x: -sin(x)))
tanh: Primitive = _elementwise(
    "tanh", FLOAT, np.tanh, lambda m, x: m.tanh(x), _slope(lambda out, x: 1 - out * out)
)
sigmoid: Primitive = _elementwise(
    "sigmoid", FLOAT, lambda x: 1 / (1 + np.exp(-x)), lambda m, x: m.sigmoid(x),
    _slope(lambda out, x: out * (1 - out)),
)  # fmt: skip
erf: Primitive = _elementwise(
    "erf", FLOAT, _erf, lambda m, x: m.erf(x), _slope(lambda out, x: 2 / math.sqrt(math.pi) * exp(-x * x))
)
atan2: Primitive = _elementwise(
    "atan2", FLOAT, np.arctan2, lambda m, y, x: m.atan2(y, x),
    _slope(lambda out, y, x: _over_squares(x, y)), _slope(lambda out, y, x: -_over_squares(y, x)),
)  # fmt: skip

# ---------------------------------------------------------------- comparisons and bits

eq: Primitive = _elementwise("eq", DATA, np.equal, lambda m, x, y: x == y, result=_to_bool)
ne: Primitive = _elementwise("ne", DATA, np.not_equal, lambda m, x, y: x != y, result=_to_bool)
lt: Primitive = _elementwise("lt", ORDERED, np.less, lambda m, x, y: x < y, result=_to_bool)
le: Primitive = _elementwise("le", ORDERED, np.less_equal, lambda m, x, y: x <= y, result=_to_bool)
and_: Primitive = _elementwise("and", BITS, operator.and_, lambda m, x, y: x & y)
or_: Primitive = _elementwise("or", BITS, operator.or_, lambda m, x, y: x | y)
xor: Primitive = _elementwise("xor", BITS, operator.xor, lambda m, x, y: x ^ y)
not_: Primitive = _elementwise("not", BITS, operator.invert, lambda m, x: ~x)
# A count outside [0, bits) shifts everything out.
shift_left: Primitive = _elementwise("shift_left", INTEGER, np.left_shift, lambda m, x, y: x << y)
shift_right: Primitive = _elementwise("shift_right", INTEGER, np.right_shift, lambda m, x, y: x >> y)


def _select_type(keep: TensorType, x: TensorType, y: TensorType) -> TensorType:
    require_alike("select", DATA, x, y)
    valid = x is y and keep is x.with_dtype(dtypes.bool_)
    require(valid, "select", "needs a bool condition and operands of one shape", keep, x, y)
    return x


select: Primitive = Primitive(
    "select",
    _select_type,
    np.where,
    partials(None, lambda g, out, keep, x, y: masked(keep, g), lambda g, out, keep, x, y: masked(~keep, g)),
    scalar=lambda m, keep, x, y: m.where(keep, x, y),
    factors=pointwise,
)

# ---------------------------------------------------------------- conversions


def convert_array(x: NDArray, dtype: DType) -> NDArray:
    """NumPy's cast, made definite where C leaves it open.

    A float becomes an integer by way of int64 (uint64 for the upper half of that type): it saturates
    there, NaN gives 0, and narrower types wrap. A complex number loses its imaginary part.
    """
    x = widen(x)
    if x.dtype.kind == "c" and dtype.kind not in ("complex", "bool"):
        x = x.real
    if x.dtype.kind == "f" and dtype.is_integer:
        too_big = x >= 2.0**63
        whole = np.where(too_big | np.isnan(x), 0, np.maximum(x, -(2.0**63))).astype(np.int64)
        if dtype is dtypes.uint64:
            upper = np.where(too_big & (x < 2.0**64), x, 0).astype(np.uint64)
            return np.where(
                x >= 2.0**64, np.uint64(2**64 - 1), np.where(too_big, upper, whole.astype(np.uint64))
            )
        x = np.where(too_big, np.int64(2**63 - 1), whole)
    if dtype is dtypes.bfloat16 and x.dtype == np.float64:
        x = _rounded_to_odd(x)  # ml_dtypes may go by way of float32, and so round twice
    return x.astype(dtype.numpy)


def _rounded_to_odd(x: NDArray) -> NDArray:
    """A float32 that remembers in its last bit whether it is inexact."""
    near = x.astype(np.float32)
    truncated = np.where(np.abs(near) > np.abs(x), np.nextafter(near, np.float32(0)), near)
    return np.where(near == x, near, np.asarray(truncated.view(np.uint32) | 1).view(np.float32))


def _convert_type(x: TensorType, dtype: DType) -> TensorType:
    require_alike("convert", DATA, x)
    return x.with_dtype(dtype)


def _complex_of(dtype: DType) -> DType:
    return dtypes.complex128 if dtype is dtypes.float64 else dtypes.complex64


def _pair(re: NDArray, im: NDArray) -> NDArray:
    result = re.astype(np.result_type(re, np.complex64))
    result.imag = im
    return result


convert: Primitive = Primitive(
    "convert",
    _convert_type,
    convert_array,
    partials(lambda g, out, x, dtype: cast(g, x.dtype)),
    scalar=lambda m, x, dtype: m.cast(x, dtype),
    factors=pointwise,
)
real: Primitive = _elementwise(
    "real", ("complex",), np.real, lambda m, x: x.real,
    lambda g, *_: complex_(g, full_like(g, 0)), result=dtypes.real_part,
)  # fmt: skip
imag: Primitive = _elementwise(
    "imag", ("complex",), np.imag, lambda m, x: x.imag,
    lambda g, *_: complex_(full_like(g, 0), g), result=dtypes.real_part,
)  # fmt: skip
complex_: Primitive = _elementwise(
    "complex", FLOAT, _pair, lambda m, re, im: m.complex(re, im),
    lambda g, out, re, im: cast(real(g), re.dtype), lambda g, out, re, im: cast(imag(g), im.dtype),
    result=_complex_of,
)  # fmt: skip

# The same numbers as a new value. `simplify` removes both.
copy: Primitive = _elementwise("copy", ANY, lambda x: x, lambda m, x: x, lambda g, *_: g)
stop_gradient: Primitive = _elementwise("stop_gradient", ANY, lambda x: x, lambda m, x: x)


def _transfer_type(x: TensorType, place: Place) -> TensorType:
    return TensorType(x.dtype, x.shape, place)


transfer: Primitive = Primitive(
    "transfer",
    _transfer_type,
    lambda x, place: x,
    partials(lambda g, out, x, place: transfer(g, place=x.type.place)),
    factors=pointwise,
)


def moved_to(x: Value, place: Place) -> Value:
    return x if x.type.place == place else transfer(x, place=place)
