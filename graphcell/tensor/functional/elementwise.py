"""Arithmetic, comparisons and assignments."""

from __future__ import annotations

import functools
import math
from typing import Any

from graphcell.ir.values import Value
from graphcell.tensor import arithmetic
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_choice, to_int
from graphcell.tensor.operands import value_of
from graphcell.tensor.tensor import Tensor, as_tensor, operation, public

__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "addn", "arccos", "arccosh", "arcsin", "arcsinh", "arctan",
    "arctan2", "arctanh", "asin", "asinh", "assign", "assign_add", "assign_sub", "atan", "atan2", "atanh",
    "bitwise_and", "bitwise_or", "bitwise_xor", "cast", "ceil", "clamp", "clip", "clip_by_value", "conj",
    "cos", "cosh", "depend", "div", "divide", "eq", "equal", "erf", "erfc", "exp", "exp2", "expm1", "floor",
    "floor_div", "floor_divide", "floor_mod", "fmod", "ge", "greater", "greater_equal", "gt", "identity",
    "imag", "inv", "invert", "isclose", "isfinite", "isinf", "isnan", "le", "lerp", "less", "less_equal",
    "log", "log10", "log1p", "log2", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor",
    "lt", "make_range", "masked_fill", "maximum", "minimum", "mul", "multiply", "nan_to_num", "ne", "neg",
    "neg_tensor", "negative", "not_equal", "partial", "pow", "print_", "real", "reciprocal", "remainder",
    "round", "rsqrt", "select", "sign", "sin", "sinh", "sqrt", "square", "squared_difference",
    "stop_gradient", "sub", "subtract", "tan", "tensor_add", "tensor_div", "tensor_floordiv", "tensor_ge",
    "tensor_gt", "tensor_le", "tensor_lt", "tensor_mod", "tensor_mul", "tensor_pow", "tensor_sub",
    "true_divide", "trunc", "truncate_div", "truncate_mod", "tuple_len", "where", "xdivy", "xlogy",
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
erf, erfc, real, imag, conj = P.Erf(), P.Erfc(), P.Real(), P.Imag(), P.Conj()
equal, not_equal = eq, ne = P.Equal(), P.NotEqual()
less, less_equal = lt, le = tensor_lt, tensor_le = P.Less(), P.LessEqual()
greater, greater_equal = gt, ge = tensor_gt, tensor_ge = P.Greater(), P.GreaterEqual()
isnan, isinf, isfinite = P.IsNan(), P.IsInf(), P.IsFinite()
logical_and, logical_or, logical_not = P.LogicalAnd(), P.LogicalOr(), P.LogicalNot()
logical_xor, invert = P.LogicalXor(), P.Invert()
bitwise_and, bitwise_or, bitwise_xor = P.BitwiseAnd(), P.BitwiseOr(), P.BitwiseXor()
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
    return value_of(arithmetic.formula(lambda x: arithmetic.round_(x * scale) / scale)(x), x.dtype)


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
def nan_to_num(input: Any, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    """Replaces NaN, by 0 unless `nan` is given, and infinities, by default with the dtype's extremes."""
    x = as_tensor(input)
    if x.dtype.kind != "float":
        return x.copy()
    largest = x.dtype.largest
    finite = masked_fill(x, x == math.inf, largest if posinf is None else posinf)
    finite = masked_fill(finite, x == -math.inf, -largest if neginf is None else neginf)
    return masked_fill(finite, isnan(x), 0 if nan is None else nan)


@operation
def clip_by_value(x: Any, clip_value_min: Any = None, clip_value_max: Any = None) -> Value:
    """Brings x within the bounds, of which one may be left out."""
    return arithmetic.clip(x, clip_value_min, clip_value_max)


@operation
def clamp(input: Any, min: Any = None, max: Any = None) -> Value:
    """`clip_by_value` with PyTorch's argument names."""
    return arithmetic.clip(input, min, max)


clip = clamp
