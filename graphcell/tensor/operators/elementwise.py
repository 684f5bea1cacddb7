"""Operators that compute each element from the same element of their broadcast, promoted inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.primitives import elementwise as ir
from graphcell.ir.primitives.sources import full_like
from graphcell.ir.primitives.views import reshaped
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic, reducing
from graphcell.tensor.arguments import to_dtype, to_flag, to_float
from graphcell.tensor.arithmetic import as_floats, formula, fractional, promoting
from graphcell.tensor.operands import common_dtype, unify, value_of
from graphcell.tensor.primitive import Primitive
from graphcell.tensor.shaping import values_of

__all__ = [
    "Abs", "Add", "AddN", "ApproximateEqual", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Cast", "Ceil",
    "Complex", "Conj", "Div", "DivNoNan", "Eps", "Equal", "Exp", "Expm1", "FloatStatus", "Floor", "FloorDiv",
    "FloorMod", "Greater", "GreaterEqual", "Identity", "Imag", "Inv", "Invert", "IsClose", "IsFinite",
    "IsInf", "IsNan", "LeftShift", "Lerp", "Less", "LessEqual", "Log", "Log1p", "LogicalAnd", "LogicalNot",
    "LogicalOr", "LogicalXor", "MaskedFill", "Maximum", "Minimum", "Mod", "Mul", "MulNoNan", "Neg",
    "NotEqual", "Pow", "Real", "RealDiv", "Reciprocal", "RightShift", "Rint", "Round", "Rsqrt", "Select",
    "Sign", "Sqrt", "Square", "SquaredDifference", "Sub", "TensorAdd", "Trunc", "TruncateDiv", "TruncateMod",
    "Xdivy", "Xlogy",
]  # fmt: skip


class WithoutAttributes(Primitive):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if args or kwargs:
            raise TypeError(f"{self.name} has no attributes. Apply it as {self.name}()(inputs).")


def applying(name: str, function: Callable[..., Any], doc: str) -> type[Any]:
    """The class of an operator that has no attributes and applies `function` to its inputs."""
    # `__module__` is where pickle finds it.
    members = {"_apply": staticmethod(function), "__module__": __package__, "__doc__": doc}
    return type(name, (WithoutAttributes,), members)


def _on_value(function: Callable[[Value], Value]) -> arithmetic.Unary:
    return lambda x: function(value_of(x))


def _logical(function: Callable[[Value, Value], Value]) -> arithmetic.Binary:
    return lambda x, y: function(*unify(x, y, dtype=dtypes.bool_))


def _squared_difference(x: Value, y: Value) -> Value:
    difference = x - y
    return difference * difference


def _unless_zero(which: int, function: Callable[[Value, Value], Value]) -> arithmetic.Binary:
    """`function(x, y)`, but 0 where operand `which` is 0, whatever the other one is."""

    def binary(x: Any, y: Any) -> Value:
        x, y = as_floats(x, y)
        is_nonzero = ir.ne((x, y)[which], full_like(x, 0))
        # Only where the plain result is not finite, so that the slope at 0 stays right elsewhere.
        is_plain = is_nonzero | _is_finite(function(x, y))
        one = full_like(x, 1)
        return ir.masked(is_plain, function(ir.select(is_plain, x, one), ir.select(is_plain, y, one)))

    return binary


def _lerp(start: Any, end: Any, weight: Any) -> Value:
    start, end, weight = as_floats(start, end, weight)
    return start + weight * (end - start)


def _masked_fill(x: Any, mask: Any, value: Any) -> Value:
    x = value_of(x)
    return arithmetic.where(mask, value_of(value, x.dtype), x)


def _float_status(x: Any) -> Value:
    return reshaped(ir.cast(reducing.any_(~_is_finite(value_of(x)), None), dtypes.float32), (1,))


def _epsilon(x: Any) -> Value:
    x = value_of(x)
    if x.dtype.kind != "float":
        raise TypeError("needs an input of floats")
    return full_like(x, 2.0**-7 if x.dtype is dtypes.bfloat16 else np.finfo(x.dtype.numpy).eps)


def _add_n(tensors: Any) -> Value:
    terms = values_of(tensors)
    if len({term.shape for term in terms}) > 1:
        raise ValueError("needs tensors of one shape")
    return functools.reduce(arithmetic.add, terms)


def _is_finite(x: Value) -> Value:
    return ir.eq(x - x, full_like(x, 0)) if x.dtype.is_inexact else ir.eq(x, x)


Add = TensorAdd = applying("Add", arithmetic.add, "x + y")
Sub = applying("Sub", arithmetic.subtract, "x − y")
Mul = applying("Mul", arithmetic.multiply, "x·y")
RealDiv = applying(
    "RealDiv", arithmetic.divide, "x / y. Integers stay integers, and the quotient is truncated."
)
Div = applying("Div", arithmetic.divide, "The same as `RealDiv`.")
FloorDiv = applying("FloorDiv", arithmetic.floor_divide, "x // y")
FloorMod = applying("FloorMod", arithmetic.floor_mod, "x % y, which has the sign of y.")
Mod = applying("Mod", arithmetic.remainder, "The remainder of x / y that has the sign of x.")
Pow = applying("Pow", arithmetic.power, "x to the power y.")
Maximum = applying("Maximum", arithmetic.maximum, "The larger of x and y. In a tie the gradient goes to y.")
Minimum = applying("Minimum", arithmetic.minimum, "The smaller of x and y. In a tie the gradient goes to y.")
SquaredDifference = applying("SquaredDifference", promoting(_squared_difference), "(x − y)²")
TruncateDiv = applying(
    "TruncateDiv", lambda x, y: arithmetic.trunc(arithmetic.divide(x, y)), "x / y, rounded to zero."
)
TruncateMod = applying("TruncateMod", arithmetic.remainder, "The same as `Mod`.")
DivNoNan = applying("DivNoNan", _unless_zero(1, ir.div), "x / y, but 0 where y is 0.")
MulNoNan = applying("MulNoNan", _unless_zero(1, ir.mul), "x·y, but 0 where y is 0, even if x is not finite.")
Xdivy = applying("Xdivy", _unless_zero(0, ir.div), "x / y, but 0 where x is 0.")
Xlogy = applying("Xlogy", _unless_zero(0, lambda x, y: x * ir.log(y)), "x·log(y), but 0 where x is 0.")
Lerp = applying("Lerp", _lerp, "(start, end, weight): start + weight·(end − start)")
AddN = applying("AddN", _add_n, "The sum of a tuple of tensors of one shape.")

Neg = applying("Neg", _on_value(ir.neg), "−x")
Abs = applying("Abs", arithmetic.absolute, "|x|")
Sign = applying("Sign", _on_value(ir.sign), "−1, 0 or 1.")
Square = applying("Square", lambda x: arithmetic.power(x, 2), "x²")
Floor = applying("Floor", arithmetic.floor, "Rounds down.")
Ceil = applying("Ceil", arithmetic.ceil, "Rounds up.")
Trunc = applying("Trunc", arithmetic.trunc, "Rounds towards zero.")
Round = Rint = applying(
    "Round", arithmetic.round_, "Rounds to the nearest integer, and halves to the even one."
)
Reciprocal = Inv = applying("Reciprocal", fractional(lambda x: 1 / x), "1 / x")
Sqrt = applying("Sqrt", arithmetic.sqrt, "√x")
Rsqrt = applying("Rsqrt", formula(lambda x: 1 / ir.sqrt(x)), "1 / √x")
Exp = applying("Exp", arithmetic.exp, "eˣ")
Expm1 = applying("Expm1", fractional(ir.expm1), "eˣ − 1, accurate near 0.")
Log = applying("Log", arithmetic.log, "The natural logarithm.")
Log1p = applying("Log1p", fractional(ir.log1p), "log(1 + x), accurate near 0.")
Complex = applying("Complex", lambda real, imag: ir.complex_(*as_floats(real, imag)), "real + imag·i")
Real = applying("Real", arithmetic.real, "The real part.")
Imag = applying("Imag", arithmetic.imag, "The imaginary part.")
Conj = applying("Conj", _on_value(ir.conjugate), "The complex conjugate.")

Equal = applying("Equal", arithmetic.equal, "x == y")
NotEqual = applying("NotEqual", arithmetic.not_equal, "x != y")
Less = applying("Less", arithmetic.less, "x < y")
LessEqual = applying("LessEqual", arithmetic.less_equal, "x <= y")
Greater = applying("Greater", arithmetic.greater, "x > y")
GreaterEqual = applying("GreaterEqual", arithmetic.greater_equal, "x >= y")
IsNan = applying("IsNan", _on_value(lambda x: ir.ne(x, x)), "Whether each element is NaN.")
IsInf = applying(
    "IsInf", _on_value(lambda x: ir.eq(x, x) & ~_is_finite(x)), "Whether each element is infinite."
)
IsFinite = applying("IsFinite", _on_value(_is_finite), "Whether each element is neither NaN nor infinite.")
FloatStatus = applying(
    "FloatStatus", _float_status, "float32[1]: 1 if any element is NaN or infinite, else 0."
)
LogicalAnd = applying("LogicalAnd", _logical(ir.and_), "Whether both x and y are true.")
LogicalOr = applying("LogicalOr", _logical(ir.or_), "Whether x or y is true.")
LogicalXor = applying("LogicalXor", _logical(ir.xor), "Whether just one of x and y is true.")
LogicalNot = applying("LogicalNot", lambda x: ~value_of(x, dtypes.bool_), "Whether x is false.")
BitwiseAnd = applying("BitwiseAnd", arithmetic.bitwise_and, "x & y")
BitwiseOr = applying("BitwiseOr", arithmetic.bitwise_or, "x | y")
BitwiseXor = applying("BitwiseXor", arithmetic.bitwise_xor, "x ^ y")
LeftShift = applying("LeftShift", arithmetic.shift_left, "x << y")
RightShift = applying("RightShift", arithmetic.shift_right, "x >> y")
Invert = applying("Invert", _on_value(ir.not_), "~x")

MaskedFill = applying("MaskedFill", _masked_fill, "(x, mask, value): `value` where the mask is true, else x.")
Select = applying("Select", arithmetic.where, "(condition, x, y): x where the condition is true, else y.")
Identity = applying("Identity", lambda x: value_of(x), "A copy of x.")
Eps = applying("Eps", _epsilon, "A tensor like x that holds the gap between 1 and the next float.")


class Cast(WithoutAttributes):
    """(x, dtype): a tensor or a Python number, in that dtype."""

    _casts = "nothing"

    def _apply(self, x: Any, dtype: Any) -> Value:
        return value_of(x, to_dtype(dtype))


def _exact_floats(x: Any, y: Any) -> list[Value]:
    """Large integers that differ would be equal in float32."""
    return unify(x, y, dtype=None if common_dtype(x, y).is_inexact else dtypes.float64)


class IsClose(Primitive):
    """Whether |x − y| ≤ atol + rtol·|y|. An infinity is close only to itself."""

    def __init__(self, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> None:
        self.rtol, self.atol = to_float(rtol, "rtol"), to_float(atol, "atol")
        self.equal_nan = to_flag(equal_nan, "equal_nan")

    def _apply(self, x: Any, y: Any) -> Value:
        x, y = _exact_floats(x, y)
        is_near = arithmetic.absolute(x - y) <= arithmetic.absolute(y) * self.rtol + self.atol
        close = ir.eq(x, y) | (is_near & _is_finite(y))
        return close | (ir.ne(x, x) & ir.ne(y, y)) if self.equal_nan else close


class ApproximateEqual(Primitive):
    """Whether |x − y| < tolerance."""

    def __init__(self, tolerance: float = 1e-5) -> None:
        self.tolerance = to_float(tolerance, "tolerance")

    def _apply(self, x: Any, y: Any) -> Value:
        return arithmetic.absolute(ir.sub(*_exact_floats(x, y))) < self.tolerance
