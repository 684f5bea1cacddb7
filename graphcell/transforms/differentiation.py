"""Gradients of functions over flat lists of tensors. The same code runs eagerly and inside a trace."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from graphcell.frontend.errors import warn_at
from graphcell.frontend.looking import only_looks
from graphcell.frontend.protocol import gradients, higher_order
from graphcell.ir.autodiff import Tape
from graphcell.ir.dtypes import DType
from graphcell.ir.graph import close, open_region, replay
from graphcell.ir.origin import Origin, calling_line
from graphcell.ir.primitive import state
from graphcell.ir.primitives.control import custom_vjp
from graphcell.ir.primitives.elementwise import cast, copy, eq, ne, select, stop_gradient
from graphcell.ir.primitives.sources import full_like
from graphcell.ir.primitives.views import broadcast_to, reshaped
from graphcell.ir.values import NotConcreteError, Value, Var
from graphcell.tensor.applications import recomputing
from graphcell.tensor.box import tracing
from graphcell.tensor.errors import warn
from graphcell.tensor.tensor import Tensor

Tensors = Sequence[Tensor]
Forward = Callable[[list[Tensor]], tuple[Tensors, Tensors | None, Any]]


def _where() -> Origin:
    return state.origin if state.origin.file else calling_line()


def _fitted(given: Tensor, like: Value, what: str) -> Value:
    value = given._value
    if value.shape != like.shape and value.type.size != 1:
        raise ValueError(f"{what} is {value.type}, but it belongs to a tensor of {like.type}.\n  {_where()}")
    value = value if value.shape == like.shape else broadcast_to(reshaped(value, ()), like.shape)
    return cast(value, like.dtype)


@contextmanager
def _standing_in(tensors: Tensors, values: Sequence[Value]) -> Iterator[list[Tensor]]:
    """Tensors like `tensors` that hold the new `values`. What is written to one reaches its original."""
    stand_ins = [Tensor._wrap(value) for value in values]
    for tensor, stand_in in zip(tensors, stand_ins):
        stand_in._stop_gradient = tensor._stop_gradient
    try:
        yield list(stand_ins)
    finally:
        for tensor, stand_in, start in zip(tensors, stand_ins, values):
            if stand_in._value is not start:
                tensor._write(_with_changes(tensor._value, start, stand_in._value))


def _watched(tape: Tape, weight: Tensor) -> Value:
    """In a trace, other tensors may turn out to be this one. From here on they then hold its value."""
    tape.watch(weight._value)
    if tracing.after_write is not None:
        tracing.after_write(weight)
    return weight._value


class _ForwardPass:
    """`forward` gets stand-ins for `inputs`, and gives outputs, their seeds (None for ones) and a payload."""

    def __init__(self, tape: Tape, forward: Forward, inputs: Tensors, weights: Tensors) -> None:
        for weight in weights:
            if isinstance(weight._value, Var) and weight._value.fill is not None:
                weight._write(copy(weight._value))  # regions would repeat a constant, out of the tape's sight
        with tape.active():
            watched = [_watched(tape, weight) for weight in weights]
            # Stand-ins keep apart the uses of one tensor as two arguments, or as an argument and a global.
            starts = [copy(tensor._value) for tensor in inputs]
        for value in starts:
            tape.watch(value)
        gradients.depth += 1
        try:
            with _standing_in(inputs, starts) as stand_ins, tape.active():
                outputs, self.seeds, self.payload = forward(stand_ins)
        finally:
            gradients.depth -= 1
        self._tape, self._sources = tape, [*starts, *watched]
        self.outputs = [output._value for output in outputs]
        _warn_of_escapes(tape, self.outputs)
        if not outputs and self.payload is None:
            warn("The function returns None, so all its gradients are zero.")
        elif (
            outputs and not inputs and weights and not tape.escapes and tape.tracked.isdisjoint(self.outputs)
        ):
            warn(
                "The function's result depends on none of the weights, so all their gradients are zero. "
                "The network has to be called inside the function."
            )

    def pull_back(self, *seeds: Value) -> list[Value]:
        """The gradients of the inputs, and then those of the weights."""
        found = self._tape.gradients(self.outputs, seeds, self._sources)
        return [full_like(x, 0) if g is None else g for x, g in zip(self._sources, found)]


@higher_order
def differentiate(
    forward: Forward, inputs: Tensors, weights: Tensors
) -> tuple[Any, list[Tensor], list[Tensor]]:
    """The payload of `forward`, and the gradients of the inputs and of the weights."""
    tape = Tape()
    try:
        done = _ForwardPass(tape, forward, inputs, weights)
        found = done.pull_back(*_seeds(done.outputs, done.seeds))
    finally:
        tape.release()
    results = [Tensor._wrap(value) for value in found]
    return done.payload, results[: len(inputs)], results[len(inputs) :]


@dataclass(frozen=True, eq=False)
class Linearization:
    dtypes: list[DType]  # of the outputs
    backward: Callable[..., list[Value]]  # (*seeds, *saved) -> gradients


@higher_order
def linearize(forward: Forward, inputs: Tensors, weights: Tensors) -> tuple[Any, Linearization, list[Tensor]]:
    """The payload of `forward`, and the arguments with which `pulled_back` gives gradients later.

    In a trace, tensors hold what the backward pass reads, so that the frontend can follow it.
    """
    tape = Tape()
    try:
        done = _ForwardPass(tape, forward, inputs, weights)
    except BaseException:
        tape.release()
        raise
    dtypes = [output.dtype for output in done.outputs]
    if not tape.symbolic:
        linearization = Linearization(dtypes, done.pull_back)
        weakref.finalize(linearization, tape.release)
        return done.payload, linearization, []
    (graph,), saved = close([open_region(done.pull_back, [output.type for output in done.outputs])])
    linearization = Linearization(dtypes, lambda *values: replay(graph, values))
    return done.payload, linearization, [Tensor._wrap(value) for value in saved]


@higher_order
def pulled_back(seeds: Callable[[], Tensors], linearization: Linearization, saved: Tensors) -> list[Tensor]:
    """The gradients of the inputs and then of the weights, given a seed in the shape of each output."""
    if not isinstance(linearization, Linearization):  # the frontend's stand-in for one that Python made
        raise NotConcreteError("a pullback that was made outside compiled code runs only in Python")
    values = [cast(seed._value, dtype) for seed, dtype in zip(seeds(), linearization.dtypes, strict=True)]
    found = linearization.backward(*values, *[tensor._value for tensor in saved])
    return [Tensor._wrap(value) for value in found]


@higher_order
def recomputed(function: Callable[[], Any]) -> Any:
    """`function()`. A tape over a graph saves nothing of it, and repeats its nodes in the backward pass."""
    with recomputing():
        return function()


def _with_changes(present: Value, before: Value, after: Value) -> Value:
    """The elements that were written to a stand-in, over those written to its tensor under another name."""
    return select(eq(before, after) | (ne(before, before) & ne(after, after)), present, after)


def _seeds(outputs: Sequence[Value], seeds: Tensors | None) -> list[Value]:
    if seeds is None:
        return [full_like(output, 1) for output in outputs]
    if len(seeds) != len(outputs):
        raise ValueError(f"sens has {len(seeds)} tensors, but the output has {len(outputs)}.\n  {_where()}")
    return [_fitted(seed, output, "sens") for seed, output in zip(seeds, outputs)]


def _warn_of_escapes(tape: Tape, outputs: Sequence[Value]) -> None:
    cuts = [origin for value, origin in tape.escapes if value.dtype.is_inexact and value not in outputs]
    for origin in dict.fromkeys(cuts):
        if not only_looks(origin):
            message = (
                f"No gradient flows through the Python or NumPy value that is taken from a tensor at {origin}"
            )
            warn_at(message, origin.file, origin.line)


@higher_order
def detached(function: Callable[[list[Tensor]], Any], inputs: Tensors) -> Any:
    """`function` on stand-ins for `inputs` through which no gradient flows."""
    with _standing_in(inputs, [stop_gradient(tensor._value) for tensor in inputs]) as stand_ins:
        return function(stand_ins)


@higher_order
def with_gradient(
    backward: Callable[[list[Tensor], list[Tensor], list[Tensor]], Sequence[Tensor | None]],
    inputs: Tensors,
    outputs: Tensors,
) -> list[Tensor]:
    """`outputs`, whose gradient reaches `inputs` by `backward(inputs, outputs, cotangents)`."""
    count = len(outputs)

    def on_values(*values: Value) -> list[Value]:
        tensors = [Tensor._wrap(copy(value)) for value in values]
        found = backward(tensors[2 * count :], tensors[:count], tensors[count : 2 * count])
        return [
            full_like(x, 0) if g is None else _fitted(g, x, "A gradient from bprop")
            for g, x in zip(found, values[2 * count :], strict=True)
        ]

    operands, rule = [tensor._value for tensor in (*outputs, *inputs)], on_values
    if state.interpreter.symbolic:
        region = open_region(on_values, [value.type for value in (*operands[:count], *operands)])
        (rule,), captured = close([region])  # type: ignore[assignment]
        operands += captured
    return [Tensor._wrap(value) for value in custom_vjp(*operands, results=count, backward=rule)]
