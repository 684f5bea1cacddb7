"""Collects ONNX operators, and lets formulas over their results be written as Python."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.dtypes import DType
from graphcell.ir.types import Shape
from graphcell.ir.values import NDArray

# Runtimes implement these for few integer types. The first kind cares about order, so not for wrapping.
_ORDERING = {"Max", "Min", "ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "TopK"}
_WRAPPING = {"Neg", "Pow", "Where", "MatMul", "ReduceSum", "ReduceProd", "CumSum", "Pad", "ScatterElements"}
_COMPARISONS = {"Equal", "Less", "LessOrEqual", "IsNaN", "IsInf"}


@dataclass(frozen=True)
class Operator:
    kind: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: dict[str, Any]
    failure: str | None = None  # it is there to stop the run, for this reason

    @property
    def bodies(self) -> list[Body]:
        return [value for value in self.attributes.values() if isinstance(value, Body)]

    @property
    def may_stop(self) -> bool:
        return bool(self.failure) or any(inner.may_stop for body in self.bodies for inner in body.operators)


@dataclass
class Body:
    """An ONNX graph. An inner one may use the names of those around it."""

    inputs: list[Term] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    outputs: list[Term] = field(default_factory=list)

    def prune(self) -> set[str]:
        """Drop the operators that idioms made needless. Gives the names that are still used."""
        used, kept = {term.name for term in self.outputs}, []
        for operator in reversed(self.operators):
            if operator.may_stop or used.intersection(operator.outputs):
                used.update(operator.inputs, *[body.prune() for body in operator.bodies])
                kept.append(operator)
        self.operators = kept[::-1]
        return used


def _infix(kind: str, on_bools: str | None = None, swapped: bool = False) -> Callable[[Term, Any], Term]:
    def method(self: Term, other: Any) -> Term:
        name = on_bools if on_bools and self.dtype is dtypes.bool_ else kind
        return self.writer.each(name, *((other, self) if swapped else (self, other)))

    return method


@dataclass(frozen=True, eq=False)
class Term:
    """A named ONNX tensor. Under Python's operators it broadcasts, and a number takes its dtype."""

    writer: Writer
    name: str
    dtype: DType
    shape: Shape  # -1 for a size that only the run decides

    __add__, __sub__, __mul__, __truediv__ = _infix("Add"), _infix("Sub"), _infix("Mul"), _infix("Div")
    __lt__, __gt__ = _infix("Less"), _infix("Less", swapped=True)
    __le__, __ge__ = _infix("LessOrEqual"), _infix("LessOrEqual", swapped=True)
    __and__, __or__ = _infix("BitwiseAnd", "And"), _infix("BitwiseOr", "Or")
    __xor__ = _infix("BitwiseXor", "Xor")
    equals = _infix("Equal")

    def __invert__(self) -> Term:
        return self.map("Not" if self.dtype is dtypes.bool_ else "BitwiseNot")

    def __lshift__(self, count: Any) -> Term:
        return self.writer.each("BitShift", self, count, direction="LEFT")

    def __rshift__(self, count: Any) -> Term:
        return self.writer.each("BitShift", self, count, direction="RIGHT")

    def map(self, kind: str, **attributes: Any) -> Term:
        return self.writer.each(kind, self, **attributes)

    def where(self, chosen: Any, otherwise: Any) -> Term:
        values = self.writer.alike(chosen, otherwise)
        shape = np.broadcast_shapes(self.shape, *[value.shape for value in values])
        return self.writer.compute("Where", values, shape, before=[self])

    def cast(self, dtype: DType) -> Term:
        return self if dtype is self.dtype else self.writer.add("Cast", [self], dtype, self.shape, to=dtype)

    def then(self, kind: str, shape: Sequence[int], *settings: Any, **attributes: Any) -> Term:
        """An operator on this term. `settings` are its further operands, such as axes."""
        return self.writer.compute(kind, [self], shape, after=settings, **attributes)

    def reshape(self, shape: Sequence[int]) -> Term:
        return self if tuple(shape) == self.shape else self.then("Reshape", shape, shape)

    def transpose(self, perm: Sequence[int]) -> Term:
        if list(perm) == sorted(perm):
            return self
        return self.then("Transpose", [self.shape[axis] for axis in perm], perm=list(perm))

    def expand(self, shape: Sequence[int]) -> Term:
        if self.dtype.kind == "stack":
            return self
        is_as_large = math.prod(shape) == math.prod(self.shape)
        if is_as_large and 0 not in shape:
            return self.reshape(shape)
        return self if tuple(shape) == self.shape else self.then("Expand", shape, shape)


class Writer:
    def __init__(self) -> None:
        self.body = Body()
        self.initializers: dict[str, NDArray] = {}
        self._names: set[str] = set()
        self._numbers = itertools.count(1)
        self._constants: dict[Hashable, Term] = {}

    def term(self, name: str, dtype: DType, shape: Sequence[int]) -> Term:
        """A new term. Its name gets a number if it is taken."""
        unique = name
        while unique in self._names:
            unique = f"{name}_{next(self._numbers)}"
        self._names.add(unique)
        return Term(self, unique, dtype, tuple(shape))

    def initializer(self, name: str, array: NDArray) -> Term:
        term = self.term(name, dtypes.from_numpy(array.dtype), array.shape)
        self.initializers[term.name] = array
        return term

    def constant(self, value: Any, dtype: DType = dtypes.int64) -> Term:
        array = np.asarray(value, dtype.numpy)
        key = dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = self.initializer("constant", array)
        return self._constants[key]

    def emit(
        self,
        kind: str,
        inputs: Sequence[Any],
        outputs: Sequence[Term],
        failure: str | None = None,
        **attributes: Any,
    ) -> None:
        """An input is a Term, None for one that is left out, or ints."""
        names = ["" if x is None else (x if isinstance(x, Term) else self.constant(x)).name for x in inputs]
        self.body.operators.append(Operator(kind, names, [x.name for x in outputs], attributes, failure))

    def add(
        self, kind: str, inputs: Sequence[Any], dtype: DType, shape: Sequence[int], **attributes: Any
    ) -> Term:
        result = self.term(kind, dtype, shape)
        self.emit(kind, inputs, [result], **attributes)
        return result

    def compute(
        self,
        kind: str,
        operands: Sequence[Term],
        shape: Sequence[int],
        before: Sequence[Any] = (),
        after: Sequence[Any] = (),
        **attributes: Any,
    ) -> Term:
        """An operator on `operands` of one dtype, in a wider one if need be. Other inputs go around them."""
        dtype = operands[0].dtype
        wide = working_dtype(kind, dtype)
        inputs = [*before, *[operand.cast(wide) for operand in operands], *after]
        if kind in _COMPARISONS:
            return self.add(kind, inputs, dtypes.bool_, shape, **attributes)
        if kind in ("ArgMax", "ArgMin"):
            return self.add(kind, inputs, dtypes.int64, shape, **attributes)
        return self.add(kind, inputs, wide, shape, **attributes).cast(dtype)

    def each(self, kind: str, *operands: Any, **attributes: Any) -> Term:
        terms = self.alike(*operands)
        return self.compute(kind, terms, np.broadcast_shapes(*[term.shape for term in terms]), **attributes)

    def alike(self, *operands: Any) -> list[Term]:
        dtype = next(x.dtype for x in operands if isinstance(x, Term))
        return [x if isinstance(x, Term) else self.constant(x, dtype) for x in operands]

    def like(self, term: Term, name: str) -> Term:
        return replace(term, name=self.term(name, term.dtype, term.shape).name)

    def give(self, term: Term, output: Term) -> None:
        """Make `term` the next output of the present body."""
        self.emit("Identity", [term], [output])
        self.body.outputs.append(output)

    @contextmanager
    def inner_body(self) -> Iterator[Body]:
        outer, self.body = self.body, Body()
        try:
            yield self.body
        finally:
            self.body = outer


def working_dtype(kind: str, dtype: DType) -> DType:
    if dtype is dtypes.bfloat16:
        return dtypes.float32
    if dtype is dtypes.bool_ and kind in ("Less", "LessOrEqual"):
        return dtypes.int32
    if dtype.is_inexact or not (kind in _WRAPPING or (kind in _ORDERING and dtype is not dtypes.uint64)):
        return dtype
    return dtypes.int32 if dtype.itemsize < 4 or dtype is dtypes.int32 else dtypes.int64
