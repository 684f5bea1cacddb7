"""A compiled segment as one step of an eager tape, with a compiled forward and a compiled backward pass."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from graphcell.backend.placement import GPU_RULES
from graphcell.ir.autodiff import Tape, active_tapes, pull_back
from graphcell.ir.graph import Graph, replay, trace
from graphcell.ir.primitive import Cotangents, Primitive, Step
from graphcell.ir.primitives.elementwise import stop_gradient
from graphcell.ir.values import Array, Value

Compile = Callable[[Graph], Any]


class TapedGraph:
    def __init__(self, graph: Graph, compile_graph: Compile) -> None:
        self.graph, self.executable, self._compile = graph, compile_graph(graph), compile_graph
        self._varied_by_input: dict[tuple[bool, ...], list[bool]] = {}
        self._backward: dict[Any, tuple[TapedGraph, list[int]]] = {}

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

    def backward(self, needed: tuple[bool, ...], seeded: tuple[bool, ...]) -> tuple[TapedGraph, list[int]]:
        """A graph from the inputs and the given cotangents, and the inputs whose cotangents it returns."""
        if (needed, seeded) not in self._backward:
            count = len(self.graph.inputs)
            reached: list[int] = []

            def function(*values: Value) -> list[Value]:
                given = iter(values[count:])
                found = pull_back(
                    self.graph, values[:count], needed, [next(given) if s else None for s in seeded]
                )
                reached.extend(i for i, cotangent in enumerate(found) if cotangent is not None)
                return [cotangent for cotangent in found if cotangent is not None]

            seeds = [type_ for type_, is_seeded in zip(self.graph.output_types, seeded) if is_seeded]
            graph = trace(function, [*self.graph.input_types, *seeds])
            self._backward[needed, seeded] = TapedGraph(graph, self._compile), reached
        return self._backward[needed, seeded]


def _gradient(step: Step, cotangents: Cotangents) -> Cotangents:
    seeded = tuple(cotangent is not None for cotangent in cotangents)
    backward, reached = step.params["callee"].backward(tuple(step.needed), seeded)
    found = dict(zip(reached, backward(*step.inputs, *[g for g in cotangents if g is not None])))
    return [found.get(position) for position in range(len(step.inputs))]


def _run(*arrays: Any, callee: TapedGraph) -> Any:
    return callee.executable.run(*[array if array.flags.carray else array.copy() for array in arrays])


def _run_on_gpu(*values: Array, callee: TapedGraph) -> list[Value]:
    results = zip(callee.executable.run(*values), callee.graph.output_types)
    return [result if isinstance(result, Array) else Array(result, type_) for result, type_ in results]


_call = Primitive("call", lambda *types, callee: callee.graph.output_types, _run, _gradient, multiple=True)
GPU_RULES[_call] = _run_on_gpu
