"""Reverse-mode differentiation.

A `Tape` sits on top of another interpreter. Over eager evaluation it computes gradients; over a
builder it writes them into the graph; over another tape it gives higher orders.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import compress
from types import MappingProxyType
from typing import Any

from graphcell.ir.cotangents import Cotangent, Flagged, add_cotangents, either, flagged, settled
from graphcell.ir.graph import Graph, Node, rebind, replay, rewrite
from graphcell.ir.origin import Origin
from graphcell.ir.primitive import Interpreter, Params, Primitive, Pullback, Step, at, state
from graphcell.ir.primitives.elementwise import copy
from graphcell.ir.primitives.storage import barrier
from graphcell.ir.types import number_dtype
from graphcell.ir.values import Array, Value, Var


@dataclass(frozen=True, slots=True)
class _Entry:
    step: Step
    pullback: Pullback
    origin: Origin
    primitive: Primitive

    def pull_back(self, cotangents: Sequence[Cotangent]) -> Sequence[Cotangent]:
        """What comes of flagged cotangents has their flags, unless other ranks add to it."""
        flags = {g.flag if isinstance(g, Flagged) else None: None for g in cotangents if g is not None}
        if flags.keys() == {None}:
            return self.pullback(cotangents)
        communicates = self._communicates()
        pushes = any(value.dtype.kind == "stack" for value in self.step.inputs)
        if self.primitive.takes_flags and (len(flags) > 1 or communicates or pushes):
            return self.pullback(cotangents)
        if self.primitive.multiple or communicates:  # a bprop or another rank may look at the numbers
            found = self.pullback([None if g is None else settled(g) for g in cotangents])
        else:
            found = self.pullback([g.value for g in cotangents if isinstance(g, Flagged)])
        if None in flags or communicates:
            return found
        flag = reduce(either, [flag for flag in flags if flag is not None])
        return [flagged(g, flag) for g in found]

    def _communicates(self) -> bool:
        regions = [region for region in self.step.params.values() if isinstance(region, Graph)]
        nodes = [node for region in regions if region.has_effect for node in region.walk()]
        return self.primitive.effect or any(map(_is_collective, nodes))


def _is_collective(node: Node) -> bool:
    return node.primitive.effect and bool(node.outputs)


# Stands for a recomputed call on a tape. No graph has it.
_recomputed = Primitive("recomputed", lambda *types, body: body.output_types, takes_flags=True, multiple=True)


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
        if number_dtype(value.dtype).kind != "bool":
            self.tracked.add(value)

    def apply(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Sequence[Value]:
        needed = [operand in self.tracked for operand in operands]
        if state.origin.recomputed and self.symbolic:
            return self._apply_repeated(primitive, operands, params, needed)
        self._close_repeated()
        if not any(needed):
            return self.below.apply(primitive, operands, params)
        if primitive.linearize is not None:
            with self.below.active():
                outputs, pullback = primitive.linearize(operands, needed, **params)
            self._record(primitive, Step(operands, outputs, params, needed), pullback)
        elif primitive.gradient is None and primitive.reference is None and primitive.decompose is not None:
            with self.active():
                outputs = primitive.as_results(primitive.decompose(*operands, **params))
        else:
            outputs = self.below.apply(primitive, operands, params)
            if primitive.gradient is not None:
                step = Step(operands, outputs, params, needed)
                self._record(primitive, step, partial(primitive.gradient, step))
        return outputs

    def _apply_repeated(
        self, primitive: Primitive, operands: Sequence[Any], params: Params, needed: Sequence[bool]
    ) -> Sequence[Value]:
        if self._repeated is None or self._repeated.number != state.origin.recomputed:
            self._close_repeated()
            self._repeated = _Repeated(state.origin.recomputed)
        outputs: Sequence[Any] = self.below.apply(primitive, operands, params)
        origin = replace(state.origin, recomputed=0)
        self._repeated.nodes.append(Node(primitive, tuple(operands), params, tuple(outputs), origin))
        if any(needed) and (primitive.gradient or primitive.linearize or primitive.reference is None):
            self.tracked.update(compress(outputs, varying(outputs, compress(operands, needed))))
        return outputs

    def _close_repeated(self) -> None:
        """Record the recomputed call that has just ended as one step."""
        if self._repeated is None:
            return
        nodes, self._repeated = tuple(self._repeated.nodes), None
        made = {var: None for node in nodes for var in node.outputs}
        read = tuple({var: None for node in nodes for var in node.inputs if var not in made})
        graph, needed = Graph(read, nodes, tuple(made)), [var in self.tracked for var in read]

        def pullback(cotangents: Sequence[Cotangent]) -> Sequence[Cotangent]:
            again = [barrier(x) if x.fill is None else x for x in read]
            return pull_back_flagged(graph, again, needed, cotangents)

        step = Step(read, graph.outputs, {"body": graph}, needed)
        self._entries.append(_Entry(step, pullback, nodes[-1].origin, _recomputed))

    def recall(self, primitive: Primitive, operands: Sequence[Value], params: Params, result: Value) -> None:
        """Record an application whose result is known already."""
        step = Step(operands, [result], params, [operand in self.tracked for operand in operands])
        if any(step.needed) and primitive.gradient is not None:
            self._record(primitive, step, partial(primitive.gradient, step))

    def _record(self, primitive: Primitive, step: Step, pullback: Pullback) -> None:
        self._close_repeated()
        self.tracked.update(compress(step.outputs, varying(step.outputs, compress(step.inputs, step.needed))))
        self._entries.append(_Entry(step, pullback, state.origin, primitive))
        for value in (*step.inputs, *step.outputs):
            if isinstance(value, Array):
                value.pins += 1
                self._pinned.append(value)

    def gradients(
        self, outputs: Sequence[Value], seeds: Sequence[Cotangent], wrt: Sequence[Value]
    ) -> list[Value | None]:
        """The cotangent of each of `wrt`, computed in the current interpreter. None means zero."""
        return _all_settled(self.flagged_gradients(outputs, seeds, wrt))

    def flagged_gradients(
        self, outputs: Sequence[Value], seeds: Sequence[Cotangent], wrt: Sequence[Value]
    ) -> list[Cotangent]:
        self._close_repeated()
        totals: dict[Value, Value | Flagged] = {}
        wanted = set(wrt)

        def accumulate(values: Sequence[Value], cotangents: Sequence[Cotangent]) -> None:
            for value, g in zip(values, cotangents, strict=True):
                if g is None or value not in self.tracked:
                    continue
                plain = g.value if isinstance(g, Flagged) else g
                assert plain.type is value.type, f"cotangent {plain.type} for {value.type}"
                g = plain if value.dtype.kind == "stack" else g  # its items have their own flags
                totals[value] = add_cotangents(totals[value], g) if value in totals else g

        accumulate(outputs, seeds)
        for entry in reversed(self._entries):
            cotangents = [
                totals.get(output) if output in wanted else totals.pop(output, None)
                for output in entry.step.outputs
            ]
            if any(cotangent is not None for cotangent in cotangents):
                with at(replace(entry.origin, backward=True)):
                    accumulate(entry.step.inputs, entry.pull_back(cotangents))
        return [totals.get(value) for value in wrt]

    def release(self) -> None:
        """Let the recorded arrays be updated in place again. No gradient can be taken after this."""
        for array in self._pinned:
            array.pins -= 1
        self._pinned.clear()
        self._entries.clear()


def varying(results: Iterable[Value], sources: Iterable[Value]) -> list[bool]:
    """Which `results` have a gradient by these sources. An integer has one only by other integers."""
    dtypes = [number_dtype(result.dtype) for result in results]
    if all(dtype.is_inexact for dtype in dtypes):
        return [True] * len(dtypes)
    by_integers = any(number_dtype(source.dtype).is_integer for source in sources)
    return [dtype.is_inexact or (by_integers and dtype.is_integer) for dtype in dtypes]


def _all_settled(cotangents: Sequence[Cotangent]) -> list[Value | None]:
    return [None if g is None else settled(g) for g in cotangents]


def active_tapes() -> list[Tape]:
    """The tapes that see what is bound now, innermost first."""
    tapes, interpreter = [], state.interpreter
    while isinstance(interpreter, Tape):
        tapes.append(interpreter)
        interpreter = interpreter.below
    return tapes


def pull_back(
    graph: Graph, arguments: Sequence[Value], needed: Sequence[bool], seeds: Sequence[Cotangent]
) -> list[Value | None]:
    """Run `graph` again, without its effects, and return the cotangents of the `needed` arguments."""
    return _all_settled(pull_back_flagged(graph, arguments, needed, seeds))


def pull_back_flagged(
    graph: Graph,
    arguments: Sequence[Value],
    needed: Sequence[bool],
    seeds: Sequence[Cotangent],
    saved: Mapping[Var, Value] = MappingProxyType({}),
) -> list[Cotangent]:
    """`pull_back` with the flags left on. The `saved` values of the first run stand in for new ones."""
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
    found = tape.flagged_gradients(outputs, seeds, arguments)
    tape.release()
    return found


def _without_effects(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    if node.primitive.effect and not _is_collective(node):  # every rank repeats a collective
        return ()
    if node.has_effect:
        # The effects of a `bprop` belong to the backward pass, so they have not happened yet.
        forward = {name: region for name, region in node.regions.items() if name != "backward"}
        quiet = {name: rewrite(region, _without_effects) for name, region in forward.items()}
        node = replace(node, params=node.params | quiet)
    return rebind(node, operands)
