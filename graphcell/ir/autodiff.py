"""Reverse-mode differentiation.

A `Tape` sits on top of another interpreter. Over eager evaluation it computes gradients; over a
builder it writes them into the graph; over another tape it gives higher orders.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import MappingProxyType
from typing import Any

from graphcell.ir.graph import Graph, Node, rebind, replay, rewrite
from graphcell.ir.origin import Origin
from graphcell.ir.primitive import (
    Cotangents,
    Interpreter,
    Params,
    Primitive,
    Pullback,
    Step,
    at,
    state,
)
from graphcell.ir.primitives.elementwise import copy
from graphcell.ir.primitives.storage import barrier
from graphcell.ir.values import Array, Value, Var


@dataclass(frozen=True, slots=True)
class _Entry:
    step: Step
    pullback: Pullback
    origin: Origin


@dataclass
class _Repeated:
    """Consecutive nodes of a recomputed call. They save nothing but what they read from outside."""

    number: int
    nodes: list[Node] = field(default_factory=list)  # over the tape's own values, whichever graph has them


class Tape(Interpreter):
    """Passes everything on to the interpreter below, and remembers what depends on watched values."""

    def __init__(self) -> None:
        self.below = state.interpreter
        self.symbolic = self.below.symbolic
        self.tracked: set[Value] = set()
        self.escapes: list[tuple[Value, Origin]] = []  # tracked values whose contents Python read
        self._entries: list[_Entry] = []
        self._pinned: list[Array] = []
        self._repeated: _Repeated | None = None

    def watch(self, value: Value) -> None:
        self._close_repeated()
        if value.dtype.is_differentiable:
            self.tracked.add(value)

    def apply(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Sequence[Value]:
        needed = [operand in self.tracked for operand in operands]
        if state.origin.recomputed and self.symbolic:
            return self._apply_repeated(primitive, operands, params, any(needed))
        self._close_repeated()
        if not any(needed):
            return self.below.apply(primitive, operands, params)
        if primitive.linearize is not None:
            with self.below.active():
                outputs, pullback = primitive.linearize(operands, needed, **params)
            self._record(Step(operands, outputs, params, needed), pullback)
        elif primitive.gradient is None and primitive.decompose is not None:
            with self.active():
                outputs = primitive.as_results(primitive.decompose(*operands, **params))
        else:
            outputs = self.below.apply(primitive, operands, params)
            if primitive.gradient is not None:
                step = Step(operands, outputs, params, needed)
                self._record(step, partial(primitive.gradient, step))
        return outputs

    def _apply_repeated(
        self, primitive: Primitive, operands: Sequence[Any], params: Params, is_needed: bool
    ) -> Sequence[Value]:
        if self._repeated is None or self._repeated.number != state.origin.recomputed:
            self._close_repeated()
            self._repeated = _Repeated(state.origin.recomputed)
        outputs: Sequence[Any] = self.below.apply(primitive, operands, params)
        origin = replace(state.origin, recomputed=0)
        self._repeated.nodes.append(Node(primitive, tuple(operands), params, tuple(outputs), origin))
        if is_needed and (primitive.gradient or primitive.linearize or primitive.decompose):
            self.tracked.update(output for output in outputs if output.dtype.is_differentiable)
        return outputs

    def _close_repeated(self) -> None:
        """Record the recomputed call that has just ended as one step."""
        if self._repeated is None:
            return
        nodes, self._repeated = tuple(self._repeated.nodes), None
        made = {var: None for node in nodes for var in node.outputs}
        read = tuple({var: None for node in nodes for var in node.inputs if var not in made})
        graph, needed = Graph(read, nodes, tuple(made)), [var in self.tracked for var in read]

        def pullback(cotangents: Cotangents) -> Cotangents:
            again = [barrier(x) if x.fill is None else x for x in read]
            return pull_back(graph, again, needed, cotangents)

        self._entries.append(_Entry(Step(read, graph.outputs, {}, needed), pullback, nodes[-1].origin))

    def recall(self, primitive: Primitive, operands: Sequence[Value], params: Params, result: Value) -> None:
        """Record an application whose result is known already."""
        step = Step(operands, [result], params, [operand in self.tracked for operand in operands])
        if any(step.needed) and primitive.gradient is not None:
            self._record(step, partial(primitive.gradient, step))

    def _record(self, step: Step, pullback: Pullback) -> None:
        for output in step.outputs:
            self.watch(output)
        self._entries.append(_Entry(step, pullback, state.origin))
        for value in (*step.inputs, *step.outputs):
            if isinstance(value, Array):
                value.pins += 1
                self._pinned.append(value)

    def gradients(
        self, outputs: Sequence[Value], seeds: Cotangents, wrt: Iterable[Value]
    ) -> list[Value | None]:
        """The cotangent of each of `wrt`, computed in the current interpreter. None means zero."""
        self._close_repeated()
        totals: dict[Value, Value] = {}
        wrt = list(wrt)
        wanted = set(wrt)

        def accumulate(values: Sequence[Value], cotangents: Cotangents) -> None:
            for value, cotangent in zip(values, cotangents, strict=True):
                if cotangent is not None and value in self.tracked:
                    assert cotangent.type is value.type, f"cotangent {cotangent.type} for {value.type}"
                    totals[value] = _add(totals[value], cotangent) if value in totals else cotangent

        accumulate(outputs, seeds)
        for entry in reversed(self._entries):
            cotangents = [
                totals.get(output) if output in wanted else totals.pop(output, None)
                for output in entry.step.outputs
            ]
            if any(cotangent is not None for cotangent in cotangents):
                with at(replace(entry.origin, backward=True)):
                    accumulate(entry.step.inputs, entry.pullback(cotangents))
        return [totals.get(value) for value in wrt]

    def release(self) -> None:
        """Let the recorded arrays be updated in place again. No gradient can be taken after this."""
        for array in self._pinned:
            array.pins -= 1
        self._pinned.clear()
        self._entries.clear()


def _add(a: Value, b: Value) -> Value:
    if a.dtype.kind == "stack":
        from graphcell.ir.primitives.control import add_stacks  # it is built on this module

        return add_stacks(a, b)
    return a + b


def active_tapes() -> list[Tape]:
    """The tapes that see what is bound now, innermost first."""
    tapes, interpreter = [], state.interpreter
    while isinstance(interpreter, Tape):
        tapes.append(interpreter)
        interpreter = interpreter.below
    return tapes


def pull_back(
    graph: Graph,
    arguments: Sequence[Value],
    needed: Sequence[bool],
    seeds: Cotangents,
    saved: Mapping[Var, Value] = MappingProxyType({}),
) -> list[Value | None]:
    """Run `graph` again, without its effects, and return the cotangents of the `needed` arguments.

    The `saved` values of the first run are used in place of new ones.
    """
    # Copies keep apart the gradients of a value that is passed twice.
    arguments = [copy(value) if need else value for value, need in zip(arguments, needed, strict=True)]
    tape = Tape()
    for value, need in zip(arguments, needed):
        if need:
            tape.watch(value)

    def visit(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if not node.outputs or node.outputs[0] not in saved:
            return _without_effects(node, operands)
        tape.recall(node.primitive, operands, node.params, saved[node.outputs[0]])
        return [saved[node.outputs[0]]]

    with tape.active():
        outputs = replay(graph, arguments, visit)
    found = tape.gradients(outputs, seeds, arguments)
    tape.release()
    return found


def _without_effects(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    if node.primitive.effect and not node.outputs:  # a collective has results, so every rank repeats it
        return ()
    if node.has_effect:
        quiet = {name: rewrite(region, _without_effects) for name, region in node.regions.items()}
        node = replace(node, params=node.params | quiet)
    return rebind(node, operands)
