"""Operators that compute each element from the same element of their broadcast, promoted inputs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.primitives import elementwise as ir
from graphcell.ir.primitives.sources import full_like
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic
from graphcell.tensor.arguments import to_dtype
from graphcell.tensor.arithmetic import as_floats, formula, fractional, promoting
from graphcell.tensor.operands import unify, value_of
from graphcell.tensor.primitive import Primitive
from graphcell.tensor.shaping import values_of


class _WithoutAttributes(Primitive):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if args or kwargs:
            raise TypeError(f"{self.name} has no attributes. Apply it as {self.name}()(inputs).")


def applying(name: str, function: Callable[..., Any]) -> type[Any]:
    """The class of an operator that has no attributes and applies `function` to its inputs."""
    members = {"_apply": staticmethod(function), "__module__": __package__}  # where pickle finds it
    return type(name, (_WithoutAttributes,), members)


def _on_value(function: Callable[[Value], Value]) -> arithmetic.Unary:
    return lambda x: function(value_of(x))


def _logical(function: Callable[[Value, Value], Value]) -> arithmetic.Binary:
    return lambda x, y: function(*unify(x, y, dtype=dtypes.bool_))


def _squared_difference(x: Value, y: Value) -> Value:
    difference = x - y
    return difference * difference


def _acosh(x: Value) -> Value:
    excess = x - 1
    return ir.log1p(excess + ir.sqrt(excess) * ir.sqrt(x + 1))


def _other_leg(x: Value) -> Value:
    return ir.sqrt((1 - x) * (1 + x))


_ERFC_TAIL = 3.0
_ERFC_TERMS = 24


def _erfc(x: Value) -> Value:
    """1 - erf(x) cancels for large x, where Laplace's continued fraction takes over."""
    wide = ir.cast(x, dtypes.float64)
    is_tail = wide > _ERFC_TAIL
    far = fraction = ir.select(is_tail, wide, full_like(wide, _ERFC_TAIL))
    for term in range(_ERFC_TERMS, 0, -1):
        fraction = far + term / 2 / fraction
    tail = ir.exp(-far * far) / (fraction * math.sqrt(math.pi))
    return ir.cast(ir.select(is_tail, tail, 1 - ir.erf(wide)), x.dtype)


def _add_n(tensors: Any) -> Value:
    terms = values_of(tensors)
    if len({term.shape for term in terms}) > 1:
        raise ValueError("needs tensors of one shape")
    return functools.reduce(arithmetic.add, terms)


def _is_finite(x: Value) -> Value:
    return ir.eq(x - x, full_like(x, 0)) if x.dtype.is_inexact else ir.eq(x, x)


Add = TensorAdd = applying("Add", arithmetic.add)
Sub = applying("Sub", arithmetic.subtract)
Mul = applying("Mul", arithmetic.multiply)
RealDiv = applying("RealDiv", arithmetic.divide)
Div = applying("Div", arithmetic.divide)
FloorDiv = applying("FloorDiv", arithmetic.floor_divide)
FloorMod = applying("FloorMod", arithmetic.floor_mod)
Mod = applying("Mod", promoting(ir.rem))
Pow = applying("Pow", arithmetic.power)
Maximum = applying("Maximum", arithmetic.maximum)
Minimum = applying("Minimum", arithmetic.minimum)
Atan2 = applying("Atan2", lambda y, x: ir.atan2(*as_floats(y, x)))
SquaredDifference = applying("SquaredDifference", promoting(_squared_difference))
AddN = applying("AddN", _add_n)

Neg = applying("Neg", _on_value(ir.neg))
Abs = applying("Abs", arithmetic.absolute)
Sign = applying("Sign", _on_value(ir.sign))
Square = applying("Square", lambda x: arithmetic.power(x, 2))
Floor = applying("Floor", arithmetic.floor)
Ceil = applying("Ceil", arithmetic.ceil)
Trunc = applying("Trunc", arithmetic.trunc)
Round = applying("Round", arithmetic.round_)
Reciprocal = applying("Reciprocal", fractional(lambda x: 1 / x))
Sqrt = applying("Sqrt", arithmetic.sqrt)
Rsqrt = applying("Rsqrt", formula(lambda x: 1 / ir.sqrt(x)))
Exp = applying("Exp", arithmetic.exp)
Expm1 = applying("Expm1", fractional(ir.expm1))
Log = applying("Log", arithmetic.log)
Log1p = applying("Log1p", fractional(ir.log1p))
Sin = applying("Sin", arithmetic.sin)
Cos = applying("Cos", arithmetic.cos)
Tan = applying("Tan", formula(lambda x: ir.sin(x) / ir.cos(x)))
Asin = applying("Asin", formula(lambda x: ir.atan2(x, _other_leg(x))))
ACos = applying("ACos", formula(lambda x: ir.atan2(_other_leg(x), x)))
Atan = applying("Atan", fractional(lambda x: ir.atan2(x, full_like(x, 1))))
Acosh = applying("Acosh", formula(_acosh))
Erf = applying("Erf", fractional(ir.erf))
Erfc = applying("Erfc", formula(_erfc))
Real = applying("Real", arithmetic.real)
Imag = applying("Imag", arithmetic.imag)
Conj = applying("Conj", _on_value(ir.conjugate))

Equal = applying("Equal", arithmetic.equal)
NotEqual = applying("NotEqual", arithmetic.not_equal)
Less = applying("Less", arithmetic.less)
LessEqual = applying("LessEqual", arithmetic.less_equal)
Greater = applying("Greater", arithmetic.greater)
GreaterEqual = applying("GreaterEqual", arithmetic.greater_equal)
IsNan = applying("IsNan", _on_value(lambda x: ir.ne(x, x)))
IsInf = applying("IsInf", _on_value(lambda x: ir.eq(x, x) & ~_is_finite(x)))
IsFinite = applying("IsFinite", _on_value(_is_finite))
LogicalAnd = applying("LogicalAnd", _logical(ir.and_))
LogicalOr = applying("LogicalOr", _logical(ir.or_))
LogicalNot = applying("LogicalNot", lambda x: ~value_of(x, dtypes.bool_))
BitwiseAnd = applying("BitwiseAnd", arithmetic.bitwise_and)
BitwiseOr = applying("BitwiseOr", arithmetic.bitwise_or)
BitwiseXor = applying("BitwiseXor", arithmetic.bitwise_xor)

Select = applying("Select", arithmetic.where)
Identity = applying("Identity", lambda x: value_of(x))


class Cast(_WithoutAttributes):
    """(x, dtype): a tensor or a Python number, in that dtype."""

    _casts = "nothing"

    def _apply(self, x: Any, dtype: Any) -> Value:
        return value_of(x, to_dtype(dtype))
