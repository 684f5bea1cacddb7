"""Scalars and vectors in generated code, with Python's operators.

A Python number takes the other operand's type, and a scalar is repeated to the other operand's lanes, so
whatever is the same in every lane is computed once. The operators mean what they do on NumPy scalars.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from graphcell.backend.llvm.types import BOOL, I32, Type

if TYPE_CHECKING:
    from graphcell.backend.llvm.functions import Function


def _arithmetic(integer: str, floating: str = "", reflected: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        opcode = floating if self.type.kind == "float" else integer
        return self.like(other).binary(opcode, self) if reflected else self.binary(opcode, other)

    return method


def _comparison(relation: str) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        a, b = alike(self, other)
        if a.type.kind == "float":
            test = "fcmp " + ("une" if relation == "ne" else f"o{relation}")
        else:
            sign = "" if relation in ("eq", "ne") else "s" if a.type.kind == "int" else "u"
            test = f"icmp {sign}{relation}"
        return a.function.pure(BOOL.times(a.lanes), f"{test} {a}, {b.name}", a, b)

    return method


class Value:
    __slots__ = ("depth", "function", "name", "number", "type")

    def __init__(self, function: Function, type: Type, name: str, depth: int = 0, number: Any = None) -> None:
        self.function, self.type, self.name = function, type, name
        self.depth = depth  # of the scope that defines it
        self.number = number  # in every lane, if it is a constant

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value has no truth value")

    @property
    def lanes(self) -> int:
        return self.type.lanes

    def like(self, other: Any) -> Value:
        return other if isinstance(other, Value) else self.function.constant(self.type.scalar, other)

    def binary(self, opcode: str, other: Any) -> Value:
        """LLVM's own instruction, with its undefined cases."""
        a, b = alike(self, other)
        return a.function.pure(a.type, f"{opcode} {a}, {b.name}", a, b)

    def intrinsic(self, name: str, *others: Any) -> Value:
        operands = alike(self, *others)
        return self.function.intrinsic(f"{name}.{operands[0].type.suffix}", operands[0].type, *operands)

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", reflected=True)
    __and__, __or__, __xor__ = _arithmetic("and"), _arithmetic("or"), _arithmetic("xor")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _comparison("eq"), _comparison("ne")  # type: ignore[assignment]

    def __neg__(self) -> Value:
        return self.function.pure(self.type, f"fneg {self}", self) if self.type.kind == "float" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if self.type.kind == "float":
            return self.intrinsic("fabs")
        return where(self < 0, -self, self) if self.type.kind == "int" else self

    def __lshift__(self, count: Any) -> Value:
        return self._shift("shl", count)

    def __rshift__(self, count: Any) -> Value:
        return self._shift("ashr" if self.type.kind == "int" else "lshr", count)

    def _shift(self, opcode: str, count: Any) -> Value:
        bits, count = self.type.bits, self.like(count)
        if count.number is not None and 0 <= count.number < bits:
            return self.binary(opcode, count)
        shifted_out = self.binary(opcode, bits - 1) if opcode == "ashr" else 0
        return where(count.unsigned() < bits, self.binary(opcode, count & (bits - 1)), shifted_out)

    def __floordiv__(self, other: Any) -> Value:
        from graphcell.backend.llvm.division import floor_divmod  # which is built on this module

        return floor_divmod(self, self.like(other))[0]

    def __mod__(self, other: Any) -> Value:
        from graphcell.backend.llvm.division import floor_divmod

        return floor_divmod(self, self.like(other))[1]

    # ---------------------------------------------------------------- types

    def to(self, type: Type) -> Value:
        """C's conversion, lane by lane. A float must fit the integer type."""
        source, target = self.type, type.times(self.lanes)
        if source.kind == "float" and target.kind == "float":
            opcode = "fpext" if target.bits > source.bits else "fptrunc"
        elif source.kind == "float":
            opcode = "fptosi" if target.kind == "int" else "fptoui"
        elif target.kind == "float":
            opcode = "sitofp" if source.kind == "int" else "uitofp"
        elif "pointer" in (source.kind, target.kind):
            opcode = "ptrtoint" if source.kind == "pointer" else "inttoptr"
        else:
            opcode = "trunc" if target.bits < source.bits else "sext" if source.kind == "int" else "zext"
        return self._cast(opcode, target)

    def reinterpret(self, type: Type) -> Value:
        return self._cast("bitcast", type.times(self.lanes))

    def unsigned(self) -> Value:
        return self.reinterpret(Type("uint", self.type.bits))

    def _cast(self, opcode: str, target: Type) -> Value:
        if str(target) == str(self.type):
            number = self.number if target == self.type else None
            return Value(self.function, target, self.name, self.depth, number)
        return self.function.pure(target, f"{opcode} {self} to {target}", self)

    # ---------------------------------------------------------------- lanes

    def splat(self, lanes: int) -> Value:
        if self.type.lanes == lanes:
            return self
        assert self.lanes == 1, f"cannot make {lanes} lanes of {self.type}"
        if self.number is not None:
            return self.function.constant(self.type.times(lanes), self.number)
        function, type = self.function, self.type.times(lanes)
        first = function.pure(type, f"insertelement {type} poison, {self}, i64 0", self)
        return function.pure(
            type, f"shufflevector {first}, {type} poison, {I32.times(lanes)} zeroinitializer", first
        )

    def lane(self, position: Value | int) -> Value:
        if self.lanes == 1:
            return self
        at = self.function.as_value(position)
        return self.function.pure(self.type.scalar, f"extractelement {self}, {at}", self, at)

    def with_lane(self, position: Value | int, value: Value) -> Value:
        if self.lanes == 1:
            return value
        at = self.function.as_value(position)
        return self.function.pure(self.type, f"insertelement {self}, {value}, {at}", self, value, at)

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        """The lanes of `self` followed by those of `other`, at the positions in `picks`."""
        if len(picks) == 1 and other is None:
            return self.lane(picks[0])
        second = self if other is None else other
        text = f"shufflevector {self}, {second}, {self.function.vector(I32, picks)}"
        return self.function.pure(self.type.times(len(picks)), text, self, second)

    def any(self) -> Value:
        if self.lanes == 1:
            return self
        return self.function.intrinsic(f"vector.reduce.or.{self.type.suffix}", BOOL, self)


def alike(*operands: Any) -> list[Value]:
    """The operands with one type and one number of lanes. At least one of them is a `Value`."""
    first, last = operands[0], operands[-1]
    if len(operands) == 2 and type(first) is Value and type(last) is Value and first.type == last.type:
        return [first, last]
    model = next(operand for operand in operands if isinstance(operand, Value))
    values = [model.like(operand) for operand in operands]
    lanes = max([value.type.lanes for value in values])
    assert all(value.type.bits == model.type.bits for value in values), [value.type for value in values]
    return [value.splat(lanes) for value in values]


def joined(vectors: Sequence[Value]) -> Value:
    """End to end. Their number is a power of two."""
    while len(vectors) > 1:
        size = 2 * vectors[0].lanes
        vectors = [a.shuffle(range(size), b) for a, b in zip(vectors[::2], vectors[1::2])]
    return vectors[0]


def where(condition: Value, then: Any, otherwise: Any) -> Value:
    a, b = alike(then, otherwise)
    if condition.lanes > a.lanes:
        a, b = a.splat(condition.lanes), b.splat(condition.lanes)
    return a.function.pure(a.type, f"select {condition}, {a}, {b}", condition, a, b)


def smaller(a: Any, b: Any) -> Value:
    """`b` if either is NaN, which is what one x86 instruction gives."""
    a, b = alike(a, b)
    return where(a < b, a, b)


def larger(a: Any, b: Any) -> Value:
    """`b` if either is NaN."""
    a, b = alike(a, b)
    return where(a > b, a, b)


def multiply_add(a: Value, b: Any, c: Any) -> Value:
    """a * b + c, rounded once where the target can."""
    return a.intrinsic("fmuladd", b, c) if a.type.kind == "float" else a * b + c
