"""Elementwise functions and matrix products, with promotion and broadcasting. Operands in, values out."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.primitives import contractions
from graphcell.ir.primitives import elementwise as ir
from graphcell.ir.primitives.sources import full_like
from graphcell.ir.primitives.views import broadcast_to, reshaped
from graphcell.ir.values import Value
from graphcell.tensor.box import Scalar
from graphcell.tensor.operands import (
    NUMBERS,
    common_dtype,
    common_shape,
    fitted,
    stretched,
    unify,
    value_of,
    weak,
)
from graphcell.tensor.promotion import inexact

Unary = Callable[[Any], Value]
Binary = Callable[[Any, Any], Value]


def promoting(function: Callable[..., Value], on_bool: Callable[..., Value] | None = None) -> Binary:
    def binary(x: Any, y: Any) -> Value:
        x, y = unify(x, y)
        return (on_bool if on_bool and x.dtype is dtypes.bool_ else function)(x, y)

    return binary


def by_value(function: Callable[[Value, Value], Value]) -> Binary:
    """`promoting`, where a Python int must not wrap to the tensor's dtype first: uint8 % 256 is not % 0."""

    def binary(x: Any, y: Any) -> Value:
        x, y = weak(x), weak(y)
        dtype = common_dtype(x, y)
        wide = _holding_numbers(dtype, x, y)
        if wide is not dtype and wide.is_inexact:
            raise OverflowError(f"the number does not fit in {dtype.name}")
        return ir.cast(function(*unify(x, y, dtype=wide)), dtype)

    return binary


def _holding_numbers(dtype: dtypes.DType, *operands: Any) -> dtypes.DType:
    for operand in operands:
        if dtype.is_integer and not isinstance(operand, Value):
            dtype = _holding(operand, dtype)
    return dtype


@functools.cache
def _range_of(dtype: dtypes.DType) -> range:
    limits = np.iinfo(dtype.numpy)
    return range(limits.min, limits.max + 1)


def _holding(number: Any, dtype: dtypes.DType) -> dtypes.DType:
    """A dtype in which an integer stays as it is: no uint8 equals -1."""
    if isinstance(number, Scalar) and dtype is not dtypes.uint64:
        return dtypes.int64
    number = operator.index(number)
    if number in _range_of(dtype):
        return dtype
    return dtypes.int64 if dtype.itemsize < 8 and abs(number) < 2**63 else dtypes.float64


def as_floats(*operands: Any) -> list[Value]:
    """Like `unify`, but integers become float32."""
    operands = tuple(map(weak, operands))
    return unify(*operands, dtype=inexact(common_dtype(*operands)))


def fractional(function: Callable[[Value], Value]) -> Unary:
    return lambda x: function(*as_floats(x))


def formula(function: Callable[..., Value]) -> Callable[..., Value]:
    """Like `fractional`, for several steps: those of a 16-bit float are kept in float32."""

    @functools.wraps(function)
    def widened(x: Any, *options: Any) -> Value:
        (x,) = as_floats(x)
        return ir.cast(function(ir.cast(x, dtypes.accumulator(x.dtype)), *options), x.dtype)

    return widened


# ---------------------------------------------------------------- two operands

add = promoting(ir.add, on_bool=ir.or_)
subtract = promoting(ir.sub)
multiply = promoting(ir.mul, on_bool=ir.and_)
divide = by_value(ir.div)
floor_divide = by_value(ir.floor_div)
floor_mod = by_value(ir.mod)
remainder = by_value(ir.rem)
maximum = by_value(ir.maximum)
minimum = by_value(ir.minimum)
bitwise_and = promoting(ir.and_)
bitwise_or = promoting(ir.or_)
bitwise_xor = promoting(ir.xor)
shift_left = promoting(ir.shift_left)
shift_right = promoting(ir.shift_right)


def true_divide(x: Any, y: Any) -> Value:
    return ir.div(*as_floats(x, y))


def scaled(x: Any, factor: Any) -> Any:
    """x·factor, which stays a Python number if both are."""
    return x * factor if isinstance(x, NUMBERS) and isinstance(factor, NUMBERS) else multiply(x, factor)


def power(x: Any, exponent: Any) -> Value:
    x, y = weak(x), weak(exponent)
    if isinstance(y, int | float) and y in (1, 2, 3):
        return functools.reduce(ir.mul, [value_of(x, common_dtype(x, y))] * int(y))
    return ir.pow_(*unify(x, y))


def _comparison(compare: Callable[[Value, Value], Value]) -> Binary:
    def binary(x: Any, y: Any) -> Value:
        x, y = weak(x), weak(y)
        return compare(*unify(x, y, dtype=_holding_numbers(common_dtype(x, y), x, y)))

    return binary


equal = _comparison(ir.eq)
not_equal = _comparison(ir.ne)
less = _comparison(operator.lt)
less_equal = _comparison(operator.le)
greater = _comparison(operator.gt)
greater_equal = _comparison(operator.ge)


def where(condition: Any, x: Any, y: Any) -> Value:
    condition, x, y = value_of(condition), weak(x), weak(y)
    if condition.dtype is not dtypes.bool_:
        raise TypeError(f"the condition must be bool, not {condition.dtype.name}")
    shape = common_shape([value.shape for value in (condition, x, y) if isinstance(value, Value)])
    type = condition.type.with_shape(shape).with_dtype(common_dtype(x, y))
    return ir.select(stretched(condition, shape), fitted(x, type), fitted(y, type))


def clip(x: Any, low: Any, high: Any) -> Value:
    if low is None and high is None:
        raise ValueError("needs a lower or an upper bound")
    x = value_of(x) if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


# ---------------------------------------------------------------- one operand


def _rounding(function: Callable[[Value], Value]) -> Unary:
    def unary(x: Any) -> Value:
        x = value_of(x)
        return function(x) if x.dtype.is_inexact else x

    return unary


floor = _rounding(ir.floor)
ceil = _rounding(lambda x: -ir.floor(-x))
trunc = _rounding(ir.trunc)
round_ = _rounding(ir.round_)
sqrt = fractional(ir.sqrt)
exp = fractional(ir.exp)
log = fractional(ir.log)
sin = fractional(ir.sin)
cos = fractional(ir.cos)
tanh = fractional(ir.tanh)
sigmoid = fractional(ir.sigmoid)


def absolute(x: Any) -> Value:
    x = value_of(x)
    if x.dtype.kind != "complex":
        return x if x.dtype is dtypes.bool_ else ir.abs_(x)
    return hypotenuse(ir.real(x), ir.imag(x))


def hypotenuse(re: Value, im: Value) -> Value:
    # Dividing by the larger part keeps the squares from overflowing.
    larger = ir.stop_gradient(ir.maximum(ir.abs_(re), ir.abs_(im)))
    scale = ir.select((larger > 0) & (larger < math.inf), larger, full_like(larger, 1))
    re, im = re / scale, im / scale
    return flat_root(re * re + im * im) * scale


def flat_root(x: Value) -> Value:
    """The square root of a sum of squares. Its slope at 0 is 0, and not NaN, like that of `absolute`."""
    is_nonzero = ir.ne(x, full_like(x, 0))
    return ir.masked(is_nonzero, ir.sqrt(ir.select(is_nonzero, x, full_like(x, 1))))


def real(x: Any) -> Value:
    x = value_of(x)
    return ir.real(x) if x.dtype.kind == "complex" else x


def imag(x: Any) -> Value:
    x = value_of(x)
    return ir.imag(x) if x.dtype.kind == "complex" else full_like(x, 0)


# ---------------------------------------------------------------- matrix products


def batch_matmul(a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    """The product over the last two axes. The others broadcast."""
    if min(a.ndim, b.ndim) < 2:
        raise ValueError("needs operands with at least two dimensions")
    if b.ndim == 2 and not transpose_a:  # one large product is faster than many small ones
        rows = reshaped(a, (math.prod(a.shape[:-1]), a.shape[-1]))
        product = contractions.matmul(rows, b, transpose_a=False, transpose_b=transpose_b)
        return reshaped(product, (*a.shape[:-1], product.shape[-1]))
    batch = common_shape([a.shape[:-2], b.shape[:-2]])
    a, b = (broadcast_to(matrix, batch + matrix.shape[-2:]) for matrix in (a, b))
    return contractions.matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


def matmul(x: Any, y: Any) -> Value:
    """NumPy's matmul."""
    x, y = value_of(x), value_of(y)
    if min(x.ndim, y.ndim) < 1:
        raise ValueError("needs operands with at least one dimension")
    dtype = common_dtype(x, y)
    a = reshaped(ir.cast(x, dtype), (1, *x.shape) if x.ndim == 1 else x.shape)
    b = reshaped(ir.cast(y, dtype), (*y.shape, 1) if y.ndim == 1 else y.shape)
    product = batch_matmul(a, b)
    columns = y.shape[-1:] if y.ndim > 1 else ()
    return reshaped(product, product.shape[:-2] + x.shape[-2:-1] + columns)
