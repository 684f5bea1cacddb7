"""Python's arithmetic on numbers that the graph computes.

They are 64 bits wide. Where Python would raise, or needs more bits, a check stops the graph and Python
takes over, so the checks may be cautious.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from graphcell.frontend.errors import NeedsValue
from graphcell.frontend.values import NUMBER_DTYPES, Host, Line, Number, number_type
from graphcell.ir import dtypes
from graphcell.ir.primitives import elementwise as e
from graphcell.ir.primitives.effects import check
from graphcell.ir.primitives.sources import filled, full_like
from graphcell.ir.types import TensorType
from graphcell.ir.values import Value
from graphcell.tensor.box import Scalar

FLAG = TensorType(dtypes.bool_)
_TOO_BIG = OverflowError("a Python number in the graph does not fit in 64 bits")


def require(ok: Value, error: BaseException) -> None:
    check(ok, error=type(error), message=str(error))


def as_value(number: Any) -> Value:
    if isinstance(number, Scalar):
        return number.value
    return filled(TensorType(NUMBER_DTYPES[type(number)]), number)


def from_condition(condition: bool | Value) -> Any:
    return condition if isinstance(condition, bool) else Number(condition)


def is_nonzero(value: Value) -> Value:
    return value if value.dtype is dtypes.bool_ else e.ne(value, full_like(value, 0))


def to_float(x: Value, exactly: bool = False) -> Value:
    if exactly and x.dtype is dtypes.int64:
        require((x >= -(2**53)) & (x <= 2**53), _TOO_BIG)
    return e.cast(x, dtypes.float64)


def to_int(x: Value, rounding: Callable[[Value], Value] = e.trunc) -> Value:
    if x.dtype.kind == "float":
        x = rounding(to_float(x))
    if x.dtype.kind == "float" or x.dtype is dtypes.uint64:
        require(e.abs_(to_float(x)) < 2.0**63, _TOO_BIG)
    return e.stop_gradient(e.cast(x, dtypes.int64))


def _add(a: Value, b: Value) -> Value:
    total = a + b
    if total.dtype.is_integer:
        require(((a ^ total) & (b ^ total)) >= 0, _TOO_BIG)
    return total


def _subtract(a: Value, b: Value) -> Value:
    difference = a - b
    if difference.dtype.is_integer:
        require(((a ^ b) & (a ^ difference)) >= 0, _TOO_BIG)
    return difference


def _multiply(a: Value, b: Value) -> Value:
    if a.dtype.is_integer:
        require(e.abs_(to_float(a) * to_float(b)) < 2.0**63 - 2.0**13, _TOO_BIG)
    return a * b


def _division(primitive: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def divide(a: Value, b: Value) -> Value:
        require(is_nonzero(b), ZeroDivisionError("division by zero"))
        if a.dtype.is_integer:
            require(a > -(2**63), _TOO_BIG)
        return primitive(a, b)

    return divide


def _finite(result: Value) -> Value:
    require(e.abs_(result) < math.inf, ValueError("a Python number in the graph is not finite"))
    return result


def _power(a: Value, b: Value) -> Value:
    if a.dtype.is_integer:
        require((b >= 0) & (e.abs_(e.pow_(to_float(a), to_float(b))) < 2.0**62), _TOO_BIG)
        return e.pow_(a, b)
    return _finite(e.pow_(a, b))


def _shift_left(a: Value, b: Value) -> Value:
    return _multiply(a, _power(full_like(b, 2), b))


def _shift_right(a: Value, b: Value) -> Value:
    require(b >= 0, ValueError("negative shift count"))
    return e.shift_right(a, b)


_ARITHMETIC: dict[Any, Callable[[Value, Value], Value]] = {
    operator.add: _add,
    operator.sub: _subtract,
    operator.mul: _multiply,
    operator.truediv: _division(lambda a, b: to_float(a, exactly=True) / to_float(b, exactly=True)),
    operator.floordiv: _division(e.floor_div),
    operator.mod: _division(e.mod),
    operator.pow: _power,
}
_COMPARISONS: dict[Any, Callable[[Value, Value], Value]] = {operator.eq: e.eq, operator.ne: e.ne} | {
    order: order for order in (operator.lt, operator.le, operator.gt, operator.ge)
}
_LOGIC = (operator.and_, operator.or_, operator.xor)
_BITWISE: dict[Any, Callable[[Value, Value], Value]] = {
    operator.lshift: _shift_left,
    operator.rshift: _shift_right,
} | {logic: logic for logic in _LOGIC}
_MATH = {
    math.sqrt: e.sqrt,
    math.exp: e.exp,
    math.log: e.log,
    math.sin: e.sin,
    math.cos: e.cos,
    math.tanh: e.tanh,
}
_TESTS: dict[Any, Callable[[Value], Value]] = {
    math.isnan: lambda x: e.ne(x, x),
    math.isinf: lambda x: e.eq(e.abs_(x), full_like(x, math.inf)),
    math.isfinite: lambda x: e.abs_(x) < math.inf,
}
_ROUNDINGS: dict[Any, Callable[[Value], Value]] = {
    int: e.trunc,
    math.trunc: e.trunc,
    math.floor: e.floor,
    math.ceil: lambda x: -e.floor(-x),
    round: e.round_,
}


def apply(function: Any, *operands: Any) -> Number:
    """`function(*operands)` for a pure built-in and Python numbers, at least one of them a `Number`."""
    kinds = {number_type(operand) for operand in operands}
    if None in kinds:
        raise NeedsValue
    values = [as_value(operand) for operand in operands]
    if function in _LOGIC and kinds == {bool}:
        return Number(function(*values))
    if float in kinds:
        values = [to_float(value, exactly=function in _COMPARISONS) for value in values]
    else:
        values = [e.cast(value, dtypes.int64) for value in values]
    if len(values) == 1:
        return Number(_unary(function, values[0]))
    table = _ARITHMETIC | _COMPARISONS | ({} if float in kinds else _BITWISE)
    if len(values) != 2 or function not in table:
        raise NeedsValue
    if function is operator.pow and not isinstance(operands[1], (Host, Number)) and operands[1] < 0:
        values = [to_float(value) for value in values]
    return Number(table[function](*values), _line(function, *operands))


def _line(function: Any, a: Any, b: Any) -> Line | None:
    if type(a) is int and function in (operator.add, operator.mul):
        a, b = b, a
    if not (isinstance(a, Number) and a.python_type is int and type(b) is int):
        return None
    if function is operator.mul:
        return replace(a.line, slope=a.line.slope * b, offset=a.line.offset * b)
    return (
        replace(a.line, offset=function(a.line.offset, b))
        if function in (operator.add, operator.sub)
        else None
    )


def _unary(function: Any, x: Value) -> Value:
    if function in _MATH:
        return _finite(_MATH[function](to_float(x)))
    if function in _TESTS:
        return _TESTS[function](to_float(x))
    if function in _ROUNDINGS:
        return to_int(x, _ROUNDINGS[function])
    if function in (operator.neg, abs) and x.dtype.is_integer:
        require(x > -(2**63), _TOO_BIG)
    simple: dict[Any, Callable[[Value], Value]] = {
        operator.neg: e.neg,
        operator.pos: e.copy,
        abs: e.abs_,
        float: to_float,
    }
    if x.dtype.is_integer:
        simple |= {operator.invert: e.not_, operator.index: e.copy}
    if function not in simple:
        raise NeedsValue
    return simple[function](x)
