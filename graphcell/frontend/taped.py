"""A compiled segment as one step of an eager tape, with a compiled forward and a compiled backward pass."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphcell.backend.placement import GPU_RULES
from graphcell.ir.autodiff import Tape, active_tapes, pull_back_flagged
from graphcell.ir.cotangents import Flagged, settled
from graphcell.ir.graph import Graph, replay, trace
from graphcell.ir.primitive import Cotangents, Primitive, Step, contents
from graphcell.ir.primitives.elementwise import stop_gradient
from graphcell.ir.primitives.messages import connection
from graphcell.ir.values import Array, Value

Compile = Callable[[Graph], Any]


class _Backward(NamedTuple):
    """`graph` takes the inputs and the given cotangents. It gives cotangents, and then their flags."""

    graph: TapedGraph
    reached: list[int]  # the inputs that it gives a cotangent
    uncertain: list[int]  # those of them that only some runs reach


class TapedGraph:
    def __init__(self, graph: Graph, compile_graph: Compile) -> None:
        self.graph, self.executable, self._compile = graph, compile_graph(graph), compile_graph
        self._varied_by_input: dict[tuple[bool, ...], list[bool]] = {}
        self._backward: dict[Any, _Backward] = {}

    def __call__(self, *values: Value) -> Sequence[Value]:
        tapes = active_tapes()
        varied = self._varied(tuple(any(value in tape.tracked for tape in tapes) for value in values))
        results = _call(*values, callee=self)
        return [result if is_varied else stop_gradient(result) for result, is_varied in zip(results, varied)]

    def _varied(self, tracked: tuple[bool, ...]) -> list[bool]:
        """Which results have a gradient at all, so that Python may read the others without a warning."""
        if tracked not in self._varied_by_input:

            def probe(*inputs: Value) -> list[Value]:
                tape = Tape()
                for value in itertools.compress(inputs, tracked):
                    tape.watch(value)
                with tape.active():
                    results = replay(self.graph, inputs)
                self._varied_by_input[tracked] = [result in tape.tracked for result in results]
                return []

            trace(probe, self.graph.input_types)
        return self._varied_by_input[tracked]

    def backward(self, needed: tuple[bool, ...], seeded: tuple[bool, ...]) -> _Backward:
        if (needed, seeded) not in self._backward:
            count = len(self.graph.inputs)
            reached: list[int] = []
            uncertain: list[int] = []

            def function(*values: Value) -> list[Value]:
                given = iter(values[count:])
                seeds = [next(given) if is_seeded else None for is_seeded in seeded]
                found = pull_back_flagged(self.graph, values[:count], needed, seeds)
                cotangents = {i: settled(g) for i, g in enumerate(found) if g is not None}
                flags = {i: g.flag for i, g in enumerate(found) if isinstance(g, Flagged)}
                reached.extend(cotangents)
                uncertain.extend(flags)
                return [*cotangents.values(), *flags.values()]

            seeds = [type_ for type_, is_seeded in zip(self.graph.output_types, seeded) if is_seeded]
            graph = trace(function, [*self.graph.input_types, *seeds])
            self._backward[needed, seeded] = _Backward(TapedGraph(graph, self._compile), reached, uncertain)
        return self._backward[needed, seeded]


def _gradient(step: Step, cotangents: Cotangents) -> Cotangents:
    seeded = tuple(cotangent is not None for cotangent in cotangents)
    backward, reached, uncertain = step.params["callee"].backward(tuple(step.needed), seeded)
    results = backward(*step.inputs, *[g for g in cotangents if g is not None])
    found = dict(zip(reached, results))
    if connection.communicator is None:  # in a job, zeros keep the ranks' backward passes in step
        for position, flag in zip(uncertain, results[len(reached) :]):
            if not contents(flag):
                del found[position]
    return [found.get(position) for position in range(len(step.inputs))]


def _run(*arrays: Any, callee: TapedGraph) -> Any:
    return callee.executable.run(*[array if array.flags.carray else array.copy() for array in arrays])


def _run_on_gpu(*values: Array, callee: TapedGraph) -> list[Value]:
    results = zip(callee.executable.run(*values), callee.graph.output_types)
    return [result if isinstance(result, Array) else Array(result, type_) for result, type_ in results]


_call = Primitive("call", lambda *types, callee: callee.graph.output_types, _run, _gradient, multiple=True)
GPU_RULES[_call] = _run_on_gpu
