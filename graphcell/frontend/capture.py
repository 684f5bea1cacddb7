"""Runs the evaluator over a call, or over a run of statements, and collects the graph."""

from __future__ import annotations

import ast
import os
import sys
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from graphcell.backend.placement import takes_values
from graphcell.context import _settings
from graphcell.frontend import attributes, calls, identity, statements, static
from graphcell.frontend.epilogue import Epilogue
from graphcell.frontend.errors import Fallback, FallbackError, NeedsValue, Raised, Stop, Unsupported
from graphcell.frontend.guards import Prologue, Source
from graphcell.frontend.outside import History, Input, World
from graphcell.frontend.scopes import Scope
from graphcell.frontend.trace import EXIT, RESULT, Frame, Trace
from graphcell.frontend.values import DEAD, Method, Overlay
from graphcell.ir.graph import Graph
from graphcell.ir.origin import UNKNOWN, calling_line
from graphcell.ir.primitive import at
from graphcell.ir.values import Var
from graphcell.tensor.box import Box, tracing

_FRAMES_PER_CALL = 16  # of the evaluator's own, for each call that it inlines
_lock = threading.RLock()


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_new_lock)


@dataclass(frozen=True, eq=False)
class Capture:
    """A graph, and how it connects to the Python around it."""

    graph: Graph
    inputs: Sequence[Input]
    updates: dict[int, int]  # output position -> position of the input that it overwrites
    prologue: Prologue
    arguments: Sequence[str]  # the code for each input
    epilogue: Sequence[str]  # the last line returns
    parameter_names: dict[str, str]
    stores: bool  # whether the epilogue changes anything outside


@dataclass(frozen=True, eq=False)
class Stopped:
    """The evaluator gave up. It would again, as long as the guards in `prologue` hold."""

    stop: Stop
    position: int  # of the statement that Python has to run
    prologue: Prologue
    parameter_names: dict[str, str]

    @property
    def fallback(self) -> Fallback:
        return self.stop.fallback or Fallback.at(calling_line(), self.stop.reason)


Evaluate = Callable[[Trace], Epilogue]


@contextmanager
def _evaluating(trace: Trace) -> Iterator[None]:
    def twin(box: Box) -> Box:
        return box if isinstance(box._value, Var) else trace.world.fixed(box, "an operator's state")

    # The recursion limit belongs to the process, so one thread parses at a time.
    with (
        _lock,
        trace.builder.active(),
        at(UNKNOWN),
        tracing.hooks(twin, partial(identity.write_through, trace)),
    ):
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _FRAMES_PER_CALL * min(_settings.max_call_depth, 1000))
        try:
            yield
        except RecursionError as error:
            raise Unsupported("calls or values are nested too deeply to be parsed") from error
        finally:
            sys.setrecursionlimit(limit)


def run(
    evaluate: Evaluate,
    history: History,
    taping: bool,
    will_run: bool = True,
    may_collect: bool = True,
    unroll: bool = False,
) -> Capture | Stopped:
    trace = Trace(history, taping, will_run, may_collect, unroll)
    try:
        with _evaluating(trace):
            epilogue = evaluate(trace)
    except Stop as stop:
        if trace.rolled and isinstance(stop, NeedsValue):
            return run(evaluate, history, taping, will_run, may_collect=False, unroll=not trace.collected)
        made_at = stop.made_at if isinstance(stop, Unsupported) else None
        position = trace.position if made_at is None else made_at
        return Stopped(stop, position, trace.world.prologue, trace.parameter_names)
    trace.world.require_distinct()
    in_place = {} if taping else epilogue.updates
    graph = trace.builder.finish([*epilogue.outputs, *in_place.values()])
    # A Parameter that is only looked at stays unfilled.
    used = {*graph.outputs, *[var for node in graph.nodes for var in node.inputs]}
    inputs = [each for each in trace.world.inputs if each.var in used or each in in_place]
    positions = {each: position for position, each in enumerate(inputs)}
    graph = Graph(tuple(each.var for each in inputs), graph.nodes, graph.outputs)
    as_values = takes_values(graph)
    return Capture(
        graph,
        inputs,
        {len(epilogue.outputs) + i: positions[each] for i, each in enumerate(in_place)},
        trace.world.prologue,
        [epilogue.argument(each, as_values) for each in inputs],
        epilogue.lines,
        trace.parameter_names,
        epilogue.stores,
    )


def whole_call(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Evaluate:
    def evaluate(trace: Trace) -> Epilogue:
        world = trace.world
        function = _adopt_callee(world, callee)
        world.prologue.require(f"len(args) == {len(args)}", f"there are {len(args)} positional arguments")
        names = tuple(kwargs)
        world.prologue.require(
            f"tuple(kwargs) == {names}" if names else "not kwargs", f"the keywords are {names}"
        )
        reals = {f"args[{i}]": arg for i, arg in enumerate(args)} | {
            f"kwargs[{n!r}]": kwargs[n] for n in names
        }
        trace.arguments = [(path, world.read(real, path, path)) for path, real in reals.items()]
        values = [value for _, value in trace.arguments]
        result = calls.call(trace, function, values[: len(args)], dict(zip(names, values[len(args) :])))
        epilogue = Epilogue(trace, result)
        code = epilogue.code(result)
        epilogue.write_back()
        epilogue.lines.append(f"return {code}")
        return epilogue

    return evaluate


def _adopt_callee(world: World, callee: Any) -> Any:
    """Paths start at the object of a method, which is what its user calls `self`."""
    if not isinstance(callee, types.MethodType):
        return world.adopt(callee, Source("callee", "callee"))
    function = world.read(callee.__func__, "callee.__func__", static.name_of(callee))
    return Method(None, (function, world.read(callee.__self__, "callee.__self__", "callee")))


def some_statements(
    function: Any, scope: Scope, cells: Sequence[types.CellType], block: Sequence[ast.stmt]
) -> Evaluate:
    """Statements of a function that Python is running. `cells` hold its locals, ordered by name."""

    def evaluate(trace: Trace) -> Epilogue:
        world, positions = trace.world, {name: i for i, name in enumerate(sorted(scope.locals))}
        outside = world.adopt(function, Source("callee", "callee"))
        trace.parameter_names = {"callee": function.__name__}

        def cell(name: str) -> Any:
            return world.read(cells[positions[name]], f"args[{positions[name]}]", name)

        def read(name: str) -> Any:
            known = name in positions
            return attributes.read_field(trace, cell(name), "cell_contents") if known else DEAD

        shared = {name: cell(name) for name in sorted(scope.shared)}
        frame = Frame(scope, outside, scope.locals - scope.shared, cells=shared, locals=Overlay(read))
        frame.outlive_return = scope.liveness.despite_return[block[0]]
        with trace.inside(frame):
            statements.run_block(trace, frame, block, is_segment=True)
        changed = {name: value for name, value in frame.locals.items() if name in positions}
        ending = frame.locals[EXIT], frame.locals[RESULT]
        epilogue = Epilogue(trace, *changed.values(), ending)
        code = epilogue.code(ending)
        for name, value in changed.items():
            epilogue.store_variable(f"args[{positions[name]}]", value)
        epilogue.write_back()
        epilogue.lines.append(f"return {code}")
        return epilogue

    return evaluate


def capture(callee: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None) -> Capture:
    """The graph of a call, with nothing run, filled or changed. All of the call has to compile."""
    found = run(whole_call(callee, tuple(args), kwargs or {}), History(), taping=False, will_run=False)
    if isinstance(found, Capture):
        return found
    if isinstance(found.stop, Raised):
        found.stop.error.add_note(f"  {found.fallback.file}:{found.fallback.line}:  {found.fallback.source}")
        raise found.stop.error from None
    raise FallbackError(found.fallback)
