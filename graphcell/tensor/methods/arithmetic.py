"""Python's operators, and the elementwise methods of MindSpore 1.7."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from graphcell.ir.primitives.elementwise import conjugate
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic
from graphcell.tensor.arguments import to_dtype
from graphcell.tensor.box import Box
from graphcell.tensor.methods.forwarding import Method, documented, function_named
from graphcell.tensor.operands import OPERANDS, stretched, value_of
from graphcell.tensor.public import operation

if TYPE_CHECKING:
    from graphcell.tensor.tensor import Tensor


def _binary(name: str, function: arithmetic.Binary) -> tuple[Method, Method]:
    """A Python operator and its reflection."""
    apply = operation(function, name)
    return (
        lambda self, other: apply(self, other) if isinstance(other, OPERANDS) else NotImplemented,
        lambda self, other: apply(other, self) if isinstance(other, OPERANDS) else NotImplemented,
    )


def _unary(name: str, function: arithmetic.Unary) -> Method:
    method = operation(lambda self: function(self), name.capitalize())
    return documented(method, name, f"`ops.{name}` of this tensor.")


def _scaled(other: Any, alpha: Any) -> Any:
    return other if type(alpha) is int and alpha == 1 else arithmetic.scaled(other, alpha)


class Arithmetic(Box):
    __add__, __radd__ = _binary("Add", arithmetic.add)
    __sub__, __rsub__ = _binary("Sub", arithmetic.subtract)
    __mul__, __rmul__ = _binary("Mul", arithmetic.multiply)
    __truediv__, __rtruediv__ = _binary("RealDiv", arithmetic.true_divide)
    __floordiv__, __rfloordiv__ = _binary("FloorDiv", arithmetic.floor_divide)
    __mod__, __rmod__ = _binary("FloorMod", arithmetic.floor_mod)
    __pow__, __rpow__ = _binary("Pow", arithmetic.power)
    __matmul__, __rmatmul__ = _binary("MatMul", arithmetic.matmul)
    __and__, __rand__ = _binary("BitwiseAnd", arithmetic.bitwise_and)
    __or__, __ror__ = _binary("BitwiseOr", arithmetic.bitwise_or)
    __xor__, __rxor__ = _binary("BitwiseXor", arithmetic.bitwise_xor)
    __lshift__, __rlshift__ = _binary("LeftShift", arithmetic.shift_left)
    __rshift__, __rrshift__ = _binary("RightShift", arithmetic.shift_right)
    __eq__, __ne__ = _binary("Equal", arithmetic.equal)[0], _binary("NotEqual", arithmetic.not_equal)[0]
    __lt__, __gt__ = _binary("Less", arithmetic.less)[0], _binary("Greater", arithmetic.greater)[0]
    __le__ = _binary("LessEqual", arithmetic.less_equal)[0]
    __ge__ = _binary("GreaterEqual", arithmetic.greater_equal)[0]
    __hash__ = object.__hash__
    __neg__ = operation(lambda x: -x._value, "Neg")
    __pos__ = operation(value_of, "Pos")
    __invert__ = operation(lambda x: operator.invert(x._value), "Invert")
    __abs__ = abs = absolute = _unary("abs", arithmetic.absolute)

    sqrt, exp = _unary("sqrt", arithmetic.sqrt), _unary("exp", arithmetic.exp)
    log, tanh = _unary("log", arithmetic.log), _unary("tanh", arithmetic.tanh)
    sin, cos = _unary("sin", arithmetic.sin), _unary("cos", arithmetic.cos)
    floor, ceil = _unary("floor", arithmetic.floor), _unary("ceil", arithmetic.ceil)
    real, imag = _unary("real", arithmetic.real), _unary("imag", arithmetic.imag)
    sigmoid = _unary("sigmoid", arithmetic.sigmoid)
    conj = _unary("conj", lambda x: conjugate(x._value))
    square = _unary("square", lambda x: arithmetic.power(x, 2))

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    def __round__(self, ndigits: int | None = None) -> Tensor:
        return self.round(0 if ndigits is None else ndigits)

    def round(self, decimals: int = 0) -> Tensor:
        """Rounds to `decimals` places, and halves to even."""
        return function_named("round")(self, decimals=decimals)

    @operation
    def add(self, other: Any, *, alpha: Any = 1) -> Value:
        """self + alpha·other"""
        return arithmetic.add(self, _scaled(other, alpha))

    @operation
    def sub(self, other: Any, *, alpha: Any = 1) -> Value:
        """self − alpha·other"""
        return arithmetic.subtract(self, _scaled(other, alpha))

    @operation
    def mul(self, other: Any) -> Value:
        """self·other"""
        return arithmetic.multiply(self, other)

    subtract, multiply = sub, mul

    @operation
    def pow(self, exponent: Any) -> Value:
        """self ** exponent"""
        return arithmetic.power(self, exponent)

    @operation
    def matmul(self, other: Any) -> Value:
        """self @ other"""
        return arithmetic.matmul(self, other)

    @operation
    def clip(self, xmin: Any = None, xmax: Any = None, dtype: Any = None) -> Value:
        """Brings the elements within the bounds, of which one may be left out."""
        return value_of(arithmetic.clip(self, xmin, xmax), None if dtype is None else to_dtype(dtype))

    @operation
    def masked_fill(self, mask: Any, value: Any) -> Value:
        """`value` where the mask is true, and this tensor elsewhere."""
        x = self._value
        return arithmetic.where(stretched(value_of(mask), x.shape), value_of(value, x.dtype), x)
