"""Rules for the elementwise primitives. Where ONNX lacks one, or defines it otherwise, it is a formula."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from graphcell.exchange.onnx.scope import Rule, Scope
from graphcell.exchange.onnx.writer import Term
from graphcell.ir import dtypes
from graphcell.ir.dtypes import DType
from graphcell.ir.graph import Node
from graphcell.ir.primitives.random import threefry

_SAME = {
    "add": "Add", "sub": "Sub", "mul": "Mul", "pow": "Pow", "maximum": "Max", "minimum": "Min", "neg": "Neg",
    "abs": "Abs", "sign": "Sign", "floor": "Floor", "round": "Round", "sqrt": "Sqrt", "exp": "Exp",
    "log": "Log", "sin": "Sin", "cos": "Cos", "tanh": "Tanh", "sigmoid": "Sigmoid", "eq": "Equal",
    "lt": "Less", "le": "LessOrEqual",
}  # fmt: skip


def _divide(x: Term, y: Term) -> Term:
    if x.dtype.is_inexact:
        return x / y
    # A processor traps on a divisor of 0, and on -1 under the lowest integer. For both, x * y is the result.
    traps = y.equals(0) | y.equals(-1) if x.dtype.kind == "int" else y.equals(0)
    return traps.where(x * y, x / traps.where(1, y))


def _remainder(x: Term, y: Term) -> Term:
    if x.dtype.is_inexact:
        return x.writer.each("Mod", x, y, fmod=1)
    return y.equals(0).where(0, x - _divide(x, y) * y)


def _is_rounded_up(remainder: Term, y: Term) -> Term:
    return ~remainder.equals(0) & ((remainder < 0) ^ (y < 0))


def _modulo(x: Term, y: Term) -> Term:
    remainder = _remainder(x, y)
    return _is_rounded_up(remainder, y).where(remainder + y, remainder)


def _floor_divide(x: Term, y: Term) -> Term:
    remainder = _remainder(x, y)
    if x.dtype.is_inexact:
        quotient = y.equals(0).where(x / y, ((x - remainder) / y).map("Round"))
    else:
        quotient = _divide(x, y)
    return quotient - _is_rounded_up(remainder, y).cast(x.dtype)


# In both, the quotient of two logarithms cancels the rounding of `near_one`.
def _expm1(x: Term) -> Term:
    near_one = x.map("Exp")
    exact = near_one.equals(1).where(x, (near_one - 1) * x / near_one.map("Log"))
    return (x.map("Abs") < 1).where(exact, near_one - 1)


def _log1p(x: Term) -> Term:
    near_one = x + 1
    rounded = near_one.map("Log")
    return (x < 1).where(near_one.equals(1).where(x, rounded * x / (near_one - 1)), rounded)


def _erf(x: Term) -> Term:
    if x.dtype is not dtypes.float64:
        return x.map("Erf")
    # Runtimes lack it for float64. All the terms of this series are positive, and past 6 the result is 1.
    x = (x.map("Abs") > 6).where(x.map("Sign") * 6, x)
    square, total = x * x, x.writer.constant(1, x.dtype)
    for term in range(110, 0, -1):
        total = total * square / (term + 0.5) + 1
    return total * x / square.map("Exp") * (2 / math.sqrt(math.pi))


def _is_negative(x: Term) -> Term:
    """Also for -0.0."""
    return (x < 0) | (x.map("Reciprocal") < 0)


def _atan2(y: Term, x: Term) -> Term:
    rise, run = y.map("Abs"), x.map("Abs")
    slope = rise.equals(run).where((rise > 0).cast(x.dtype), rise / run)  # 0 / 0 and inf / inf
    angle = slope.map("Atan")
    angle = _is_negative(x).where((angle - math.pi).map("Neg"), angle)
    return _is_negative(y).where(angle.map("Neg"), angle)


def _shifted(x: Term, count: Term, shift: Callable[[Term, Term], Term]) -> Term:
    bits, wide = x.cast(dtypes.uint64), count.cast(dtypes.uint64)
    return (wide < 64).where(shift(bits, wide & 63), 0).cast(x.dtype)


def _shift_right(x: Term, count: Term) -> Term:
    return (x < 0).where(~_shifted(~x, count, operator.rshift), _shifted(x, count, operator.rshift))


def _convert(x: Term, dtype: DType) -> Term:
    wraps = x.dtype.is_inexact and dtype.is_integer and dtype.itemsize < 8
    return (x.cast(dtypes.int64) if wraps else x).cast(dtype)


def _threefry(key: Term, counter: Term) -> Term:
    assert threefry.scalar is not None
    return threefry.scalar(SimpleNamespace(cast=Term.cast), key, counter)


def _in_float32(formula: Callable[..., Term]) -> Callable[..., Term]:
    return lambda *terms: formula(*[x.cast(dtypes.accumulator(x.dtype)) for x in terms]).cast(terms[0].dtype)


def _same(kind: str) -> Callable[..., Term]:
    return lambda *terms: terms[0].writer.each(kind, *terms)


_FORMULAS: dict[str, Callable[..., Term]] = {
    **{name: _same(kind) for name, kind in _SAME.items()},
    "div": _divide,
    "rem": _remainder,
    "mod": _in_float32(_modulo),
    "floor_div": _in_float32(_floor_divide),
    "trunc": lambda x: (x < 0).where(x.map("Ceil"), x.map("Floor")),
    "expm1": _in_float32(_expm1),
    "log1p": _in_float32(_log1p),
    "erf": _erf,
    "atan2": _in_float32(_atan2),
    "ne": lambda x, y: ~x.equals(y),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": lambda x, count: _shifted(x, count, operator.lshift),
    "shift_right": _shift_right,
    "select": Term.where,
    "convert": _convert,
    "threefry": _threefry,
    **dict.fromkeys(("copy", "stop_gradient", "transfer"), lambda x, **_: x),
}


def _power(scope: Scope, node: Node) -> Term:
    """Runtimes raise integers to a power as floats, so a constant power of one is multiplied out."""
    x, exponent = scope.terms[node.inputs[0]], node.inputs[1].fill
    if x.dtype.is_inexact or exponent is None or exponent < 1:
        return _rule(scope, node)
    power = x
    for bit in f"{exponent:b}"[1:]:
        power = power * power * x if bit == "1" else power * power
    return power


def _rule(scope: Scope, node: Node, **params: Any) -> Term:
    return _FORMULAS[node.primitive.name](*[scope.terms[var] for var in node.inputs], **params)


RULES: dict[str, Rule] = dict.fromkeys(_FORMULAS, _rule) | {"pow": _power}
