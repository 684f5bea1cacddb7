"""Arithmetic, comparisons and assignments."""

from __future__ import annotations

import functools
import math
from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_choice, to_float, to_int
from graphcell.tensor.operands import value_of
from graphcell.tensor.public import operation, public
from graphcell.tensor.tensor import Tensor, as_tensor

__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "addcdiv", "addcmul", "addn", "allclose", "arccos", "arccosh",
    "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "asin", "asinh", "assign", "assign_add",
    "assign_sub", "atan", "atan2", "atanh", "bitwise_and", "bitwise_left_shift", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "cast", "ceil", "conj", "cos", "cosh", "deg2rad", "depend", "div",
    "divide", "eq", "equal", "erf", "erfc", "erfinv", "exp", "exp2", "expm1", "floor", "floor_div",
    "floor_divide", "floor_mod", "fmod", "frac", "ge", "greater", "greater_equal", "gt", "hypot", "identity",
    "imag", "inv", "invert", "isclose", "isfinite", "isinf", "isnan", "le", "lerp", "less", "less_equal",
    "log", "log10", "log1p", "log2", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor",
    "logit", "lt", "make_range", "masked_fill", "maximum", "minimum", "mul", "multiply", "nan_to_num", "ne",
    "neg", "neg_tensor", "negative", "not_equal", "partial", "pow", "print_", "rad2deg", "real",
    "reciprocal", "remainder", "round", "rsqrt", "select", "sign", "sin", "sinh", "sqrt", "square",
    "squared_difference", "stop_gradient", "sub", "subtract", "tan", "tensor_add", "tensor_div",
    "tensor_floordiv", "tensor_ge", "tensor_gt", "tensor_le", "tensor_lt", "tensor_mod", "tensor_mul",
    "tensor_pow", "tensor_sub", "true_divide", "trunc", "truncate_div", "truncate_mod", "tuple_len", "where",
    "xdivy", "xlogy",
]  # fmt: skip

add = tensor_add = P.Add()
sub = subtract = tensor_sub = P.Sub()
mul = multiply = tensor_mul = P.Mul()
pow = tensor_pow = P.Pow()
floor_div = floor_divide = tensor_floordiv = P.FloorDiv()
floor_mod = remainder = tensor_mod = P.FloorMod()
tensor_div, fmod, truncate_div, truncate_mod = P.RealDiv(), P.Mod(), P.TruncateDiv(), P.TruncateMod()
maximum, minimum, addn, lerp = P.Maximum(), P.Minimum(), P.AddN(), P.Lerp()
xlogy, xdivy, squared_difference = P.Xlogy(), P.Xdivy(), P.SquaredDifference()
neg = negative = neg_tensor = P.Neg()
abs = absolute = P.Abs()
reciprocal = inv = P.Reciprocal()
sign, square, floor, ceil, trunc = P.Sign(), P.Square(), P.Floor(), P.Ceil(), P.Trunc()
sqrt, rsqrt, exp, expm1, log, log1p = P.Sqrt(), P.Rsqrt(), P.Exp(), P.Expm1(), P.Log(), P.Log1p()
sin, cos, tan, sinh, cosh = P.Sin(), P.Cos(), P.Tan(), P.Sinh(), P.Cosh()
asin, acos, atan, atan2 = arcsin, arccos, arctan, arctan2 = P.Asin(), P.ACos(), P.Atan(), P.Atan2()
asinh, acosh, atanh = arcsinh, arccosh, arctanh = P.Asinh(), P.Acosh(), P.Atanh()
erf, erfc, erfinv = P.Erf(), P.Erfc(), P.Erfinv()
real, imag, conj = P.Real(), P.Imag(), P.Conj()
equal, not_equal = eq, ne = P.Equal(), P.NotEqual()
less, less_equal = lt, le = tensor_lt, tensor_le = P.Less(), P.LessEqual()
greater, greater_equal = gt, ge = tensor_gt, tensor_ge = P.Greater(), P.GreaterEqual()
isnan, isinf, isfinite = P.IsNan(), P.IsInf(), P.IsFinite()
logical_and, logical_or, logical_not = P.LogicalAnd(), P.LogicalOr(), P.LogicalNot()
logical_xor, invert = P.LogicalXor(), P.Invert()
bitwise_and, bitwise_or, bitwise_xor = P.BitwiseAnd(), P.BitwiseOr(), P.BitwiseXor()
bitwise_left_shift, bitwise_right_shift = P.LeftShift(), P.RightShift()
where = select = P.Select()
masked_fill, cast, identity = P.MaskedFill(), P.Cast(), P.Identity()
assign, assign_add, assign_sub = P.Assign(), P.AssignAdd(), P.AssignSub()
stop_gradient, depend, print_ = P.StopGradient(), P.Depend(), P.Print()
partial, make_range, tuple_len = functools.partial, range, len


@operation
def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Value:
    """input / other. Integers give float32, unless `rounding_mode` is "floor" or "trunc"."""
    if rounding_mode is None:
        return arithmetic.true_divide(input, other)
    is_floor = to_choice(rounding_mode, "rounding_mode", "floor", "trunc") == "floor"
    return value_of((floor_div if is_floor else truncate_div)(input, other))


divide = true_divide = div


@operation
def round(input: Any, *, decimals: int = 0) -> Value:
    """Rounds to `decimals` places, and halves to even."""
    x, scale = value_of(input), 10.0 ** to_int(decimals, "decimals")
    if scale == 1 or (x.dtype.is_integer and scale > 1):
        return arithmetic.round_(x)
    if x.dtype.is_integer:
        step = 10**-decimals
        return value_of(arithmetic.round_(value_of(x, dtypes.float64) / step) * step, x.dtype)
    return arithmetic.formula(lambda x: arithmetic.round_(x * scale) / scale)(x)


@operation
def frac(x: Any) -> Value:
    """x − trunc(x)"""
    return arithmetic.subtract(x, arithmetic.trunc(x))


@public
def addcmul(input: Any, tensor1: Any, tensor2: Any, value: Any = 1) -> Tensor:
    """input + value·tensor1·tensor2"""
    return add(input, mul(tensor1, tensor2) * value)


@public
def addcdiv(input: Any, tensor1: Any, tensor2: Any, value: Any = 1) -> Tensor:
    """input + value·tensor1 / tensor2"""
    return add(input, div(tensor1, tensor2) * value)


@operation
def hypot(input: Any, other: Any) -> Value:
    """√(x² + y²), without overflow."""
    return arithmetic.hypotenuse(*arithmetic.as_floats(input, other))


@public
def deg2rad(x: Any) -> Tensor:
    """Degrees as radians."""
    return mul(x, math.pi / 180)


@public
def rad2deg(x: Any) -> Tensor:
    """Radians as degrees."""
    return mul(x, 180 / math.pi)


@operation
def logit(input: Any, eps: float | None = None) -> Value:
    """log(x / (1 − x)). With `eps`, x is first brought within [eps, 1 − eps]."""

    def log_odds(x: Value) -> Value:
        x = x if eps is None else arithmetic.clip(x, eps, 1 - to_float(eps, "eps"))
        return arithmetic.log(x / (1 - x))

    return arithmetic.formula(log_odds)(input)


@operation
def log2(input: Any) -> Value:
    """The logarithm to base 2."""
    return arithmetic.formula(lambda x: arithmetic.log(x) / math.log(2))(input)


@operation
def log10(input: Any) -> Value:
    """The logarithm to base 10."""
    return arithmetic.formula(lambda x: arithmetic.log(x) / math.log(10))(input)


@public
def exp2(input: Any) -> Tensor:
    """2ˣ"""
    return pow(2.0, input)


@public
def logaddexp(input: Any, other: Any) -> Tensor:
    """log(eˣ + eʸ), without overflow."""
    x, y = map(Tensor._wrap, arithmetic.as_floats(input, other))
    is_larger = x > y
    high, low = where(is_larger, x, y), where(is_larger, y, x)
    return high + log1p(exp(where(isinf(high), -math.inf, low - high)))


@public
def isclose(
    input: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether |input − other| ≤ atol + rtol·|other|."""
    return P.IsClose(rtol, atol, equal_nan)(input, other)


@public
def allclose(input: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere, as a Python bool. By fallback, unlike `isclose(...).all()`."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@public
def nan_to_num(input: Any, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    """Replaces NaN, by 0 unless `nan` is given, and infinities, by default with the dtype's extremes."""
    x = as_tensor(input)
    if x.dtype.kind != "float":
        return x.copy()
    largest = x.dtype.largest
    finite = masked_fill(x, x == math.inf, largest if posinf is None else posinf)
    finite = masked_fill(finite, x == -math.inf, -largest if neginf is None else neginf)
    return masked_fill(finite, isnan(x), 0 if nan is None else nan)
