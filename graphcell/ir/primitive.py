"""The record that defines a primitive, and `bind`, the one way to apply it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcell.ir.factors import Factors
from graphcell.ir.origin import UNKNOWN, Origin
from graphcell.ir.places import CPU, common_place
from graphcell.ir.types import TensorType
from graphcell.ir.values import Array, NDArray, NotConcreteError, Value

Params = dict[str, Any]
Cotangents = Sequence[Value | None]  # None is a zero that need not be computed


@dataclass(frozen=True, slots=True)
class Step:
    """One application of a primitive, as its gradient rule sees it."""

    inputs: Sequence[Value]
    outputs: Sequence[Value]
    params: Params
    needed: Sequence[bool]  # which inputs want a gradient


# Both take the cotangents of the results and give those of the operands, which may be `Flagged`.
Gradient = Callable[[Step, Sequence[Any]], Sequence[Any]]
Pullback = Callable[[Sequence[Any]], Sequence[Any]]

PRIMITIVES: dict[str, Primitive] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    """Everything about one operation. Each rule takes the operands, then the parameters by name."""

    name: str
    infer: Callable[..., Any]  # types -> result type, or a sequence of them if `multiple`
    reference: Callable[..., Any] | None = None  # the same on NumPy arrays
    gradient: Gradient | None = None  # None: no gradient flows through it
    # Instead of `gradient`, when the forward pass must save something for the backward pass:
    # (inputs, needed, **params) -> (outputs, pullback).
    linearize: Callable[..., tuple[Sequence[Value], Pullback]] | None = None
    # Elementwise only: one element's code, over a back end's numbers and its math functions `m`.
    scalar: Callable[..., Any] | None = None
    # Composites only: the same result from other primitives. It stands in for `reference`.
    decompose: Callable[..., Any] | None = None
    # types -> how it can be sharded. A composite that gives None is sharded as its decomposition.
    factors: Callable[..., Factors | None] | None = None
    takes_flags: bool = False  # otherwise the tape takes the flags off before its gradient rule runs
    multiple: bool = False
    effect: bool = False  # runs in order, and runs even if its results are unused

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self

    def __call__(self, *operands: Value, **params: Any) -> Any:
        results = bind(self, operands, params)
        return results if self.multiple else results[0]

    def result_types(self, types: Sequence[TensorType], params: Params) -> Sequence[TensorType]:
        return self.as_results(self.infer(*types, **params))

    def as_results(self, result: Any) -> tuple[Any, ...]:
        return tuple(result) if self.multiple else (result,)

    def __repr__(self) -> str:
        return self.name


def partials(*rules: Callable[..., Value] | None) -> Gradient:
    """A gradient from one `rule(g, out, *inputs, **params)` per operand. Operands past the last have none."""

    def gradient(step: Step, cotangents: Cotangents) -> Cotangents:
        found = [
            rule(cotangents[0], step.outputs[0], *step.inputs, **step.params) if rule and needed else None
            for rule, needed in zip(rules, step.needed)
        ]
        return found + [None] * (len(step.inputs) - len(found))

    return gradient


class Interpreter:
    """Gives meaning to `bind`: eager evaluation, a graph builder, or a tape on top of either."""

    symbolic: bool = False  # its results are `Var`s

    def apply(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Sequence[Value]:
        raise NotImplementedError

    @contextmanager
    def active(self) -> Iterator[None]:
        previous, state.interpreter = state.interpreter, self
        try:
            yield
        finally:
            state.interpreter = previous


class Eager(Interpreter):
    """Runs each primitive's NumPy reference. It is the oracle for all compiled code."""

    def apply(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Sequence[Value]:
        types = primitive.result_types([operand.type for operand in operands], params)
        if primitive.reference is None:
            assert primitive.decompose is not None, f"{primitive} has no reference"
            with self.active():
                return primitive.as_results(primitive.decompose(*operands, **params))
        arrays = [contents(operand) for operand in operands]
        with np.errstate(all="ignore"):
            results = primitive.as_results(primitive.reference(*arrays, **params))
            return [Array(_detached(result, type, arrays), type) for result, type in zip(results, types)]


def contents(value: Value) -> NDArray:
    if not isinstance(value, Array):
        raise NotConcreteError(f"the contents of this {value.type} tensor are known only at run time")
    return value.data


def _detached(result: Any, type: TensorType, operands: Sequence[NDArray]) -> NDArray:
    """`result` as an array that shares no storage with an operand, which may be updated in place."""
    array = np.asarray(result, dtype=type.dtype.numpy)
    assert array.shape == type.shape, f"a reference gave {array.shape} for {type}"
    for operand in operands:
        if array is operand or (array.base is not None and np.may_share_memory(array, operand)):
            return array.copy()
    return array


EAGER = Eager()


class _State(threading.local):
    interpreter: Interpreter = EAGER
    origin: Origin = UNKNOWN  # stamped on each new node


state = _State()


def bind(primitive: Primitive, operands: Sequence[Value], params: Params) -> Sequence[Value]:
    """Apply a primitive in the current interpreter. Calling the primitive is shorthand for this."""
    for operand in operands:
        if operand.type.place.kind != "cpu":
            operands = _in_one_place(primitive, operands)
            break
    return state.interpreter.apply(primitive, operands, params)


def _in_one_place(primitive: Primitive, operands: Sequence[Value]) -> Sequence[Value]:
    only_passes_on = primitive.multiple and primitive.decompose is None  # regions, effects and calls
    if only_passes_on or primitive.name in ("transfer", "copy", "stop_gradient", "push", "is_empty"):
        return operands
    place, transfer = common_place(operand.type.place for operand in operands), PRIMITIVES["transfer"]
    # A copy straight from pinned memory would still be under way when the user changes that memory.
    operands = [transfer(x, place=CPU) if x.type.place.kind == "gpu_pinned" else x for x in operands]
    return [x if x.type.place == place else transfer(x, place=place) for x in operands]


def set_default_interpreter(interpreter: Eager) -> None:
    """Eager mode, in every thread. The layer that knows the devices says what that is."""
    _State.interpreter = interpreter


@contextmanager
def at(origin: Origin) -> Iterator[None]:
    previous, state.origin = state.origin, origin
    try:
        yield
    finally:
        state.origin = previous
