"""`for` and `while`: unrolled while they are static and short, and loops of the graph otherwise."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from graphcell.frontend import (
    control,
    exits,
    expressions,
    iteration,
    numbers,
    operators,
    statements,
)
from graphcell.frontend.collecting import Collector
from graphcell.frontend.control import Condition
from graphcell.frontend.errors import Unsupported
from graphcell.frontend.heap import Heap
from graphcell.frontend.trace import EXIT, Frame, Trace
from graphcell.frontend.values import ABSENT, DEAD, Exit, Host, Iter, Line, Number
from graphcell.ir.graph import Graph
from graphcell.ir.values import Value

# A static loop with more iterations than this becomes a loop of the graph, if its body allows.
UNROLLED = 32


def run_while(trace: Trace, frame: Frame, node: ast.While) -> None:
    def test() -> Condition:
        def holds() -> Any:
            return numbers.from_condition(expressions.condition(trace, frame, node.test))

        return operators.truth(trace, exits.when_running(trace, frame, holds, False))

    def step() -> Condition:
        _run_body(trace, frame, node)
        return test()

    go, count, start = test(), 0, len(trace.builder.nodes)
    while go is True:
        is_long = count == UNROLLED and len(trace.builder.nodes) > start
        if is_long and _try_rolling(trace, lambda: _repeat(trace, frame, True, step, None)):
            break
        go, count = step(), count + 1
    if isinstance(go, Value):
        _repeat(trace, frame, go, step, None)
    _finish(trace, frame, node)


def run_for(trace: Trace, frame: Frame, node: ast.For) -> None:
    iterable = expressions.evaluate(trace, frame, node.iter)
    control.split(trace, iterable, lambda option: _run_over(trace, frame, node, option))


def _run_over(trace: Trace, frame: Frame, node: ast.For, iterable: Any) -> None:
    iterator = iteration.iterate(trace, iterable)
    is_private = iterator is not iterable or isinstance(node.iter, ast.Call)
    with trace.keeping(iterator):
        if iterator.indexed is not None and is_private:
            count, item = iterator.indexed
            _spoil(iterator)  # the call may have given one that is not new, and this does not advance it
            _run_indexed(trace, frame, node, count, item)
        else:
            _run_unrolled(trace, frame, node, iterator)
    _finish(trace, frame, node)


def _run_body(
    trace: Trace, frame: Frame, node: ast.For | ast.While, item: Callable[[], Any] | None = None
) -> None:
    def run() -> None:
        if item is not None and isinstance(node, ast.For):
            statements.assign(trace, frame, node.target, item())
        statements.run_block(trace, frame, node.body)

    exits.when_running(trace, frame, run)
    exits.relabel(frame, Exit.CONTINUE, Exit.NEXT)


def _finish(trace: Trace, frame: Frame, node: ast.For | ast.While) -> None:
    exits.relabel(frame, Exit.BREAK, Exit.LEFT_LOOP)
    statements.run_block(trace, frame, node.orelse)
    exits.relabel(frame, Exit.LEFT_LOOP, Exit.NEXT)


def _run_unrolled(trace: Trace, frame: Frame, node: ast.For, iterator: Iter) -> None:
    overran = False
    while exits.may_run(frame):
        if frame.locals[EXIT] is Exit.NEXT:
            item = iteration.advance(trace, iterator)
        else:  # at run time the loop may have ended already
            item, overran = _advance_unnoticed(trace, iterator), True
        if item is ABSENT:
            break
        with trace.keeping(item):
            _run_body(trace, frame, node, lambda item=item: item)  # type: ignore[misc]
    if overran:
        _spoil(iterator)


def _advance_unnoticed(trace: Trace, iterator: Iter) -> Any:
    if not iterator.runs_code:
        return iteration.advance(trace, iterator)
    return control.sealed(
        trace, lambda: iteration.advance(trace, iterator), "a generator expression", quiet=True
    )


def _spoil(iterator: Iter) -> None:
    """Its position is no longer the one that Python would have, so any further use falls back."""
    iterator.region = iterator.indexed = None
    for source in iterator.keeps:
        if isinstance(source, Iter):
            _spoil(source)


def _run_indexed(trace: Trace, frame: Frame, node: ast.For, count: Any, item: Callable[[Any], Any]) -> None:
    """A loop over a range, or over a tensor's rows."""
    if isinstance(count, Number):
        return _roll(trace, frame, node, item, 0, count)
    done = 0
    if operators.truth(
        trace, operators.binary(trace, operator.gt, count, 1 if isinstance(count, Host) else UNROLLED)
    ):
        if _run_long(trace, frame, node, count, item):
            return None
        done = 1
    for position in range(done, count.pin() if isinstance(count, Host) else count):
        if not exits.may_run(frame):
            break
        _run_body(trace, frame, node, partial(item, position))
    return None


def _run_long(trace: Trace, frame: Frame, node: ast.For, count: Any, item: Callable[[Any], Any]) -> bool:
    """Run the first iteration, and if possible the rest as a loop of the graph. Whether all have run.

    The first settles the types, as in `total = 0`, and shows if there is any tensor work.
    """
    before, start = Heap(trace), len(trace.builder.nodes)
    _run_body(trace, frame, node, lambda: item(0))
    added = Graph((), tuple(trace.builder.nodes[start:]), ())
    if not exits.may_run(frame) or not added.nodes:
        return not exits.may_run(frame)
    collector = Collector(trace, frame, node, before)
    if collector.lists and not isinstance(count, int):
        return False
    stop = count - 1 if collector.lists else count
    filled: dict[str, Value] = {}

    def roll(first: int) -> None:
        if not collector.lists:
            return _roll(trace, frame, node, item, first, stop)
        collector.begin(stop - first)
        try:
            _roll(trace, frame, node, item, first, stop, collector)
        finally:
            filled.update(collector.end())

    def roll_all() -> None:
        after = Heap(trace)
        before.restore()  # and what the first iteration has bound is dead code
        try:
            roll(0)
        except Unsupported:
            after.restore()
            raise

    settled = not added.has_effect and control.keeps_types(trace, before, ignored=collector.lists.values())
    if not ((settled and _try_rolling(trace, roll_all)) or _try_rolling(trace, lambda: roll(1))):
        return False
    if collector.lists:
        collector.finish(filled, lambda: _run_body(trace, frame, node, lambda: item(stop)))
    return True


def _roll(
    trace: Trace,
    frame: Frame,
    node: ast.For,
    item: Callable[[Any], Any],
    first: int,
    stop: Any,
    collector: Collector | None = None,
) -> None:
    counter, is_counted = f"$index{id(node)}", isinstance(stop, int)

    def step() -> Condition:
        index = frame.locals[counter].value
        position = Number(index, Line(index, limits=(first, stop - 1) if is_counted else None))
        run = partial(_run_body, trace, frame, node, lambda: item(position))
        if collector is not None:
            collector.iterate(run, index - first if first else index)
        else:
            run()
        frame.locals[counter] = following = Number(index + 1)
        return (following.value < numbers.as_value(stop)) & exits.is_running(frame)

    frame.locals[counter] = start = Number(numbers.as_value(first))
    try:
        go = (start.value < numbers.as_value(stop)) & exits.is_running(frame)
        _repeat(trace, frame, go, step, stop - first if is_counted else None)
    finally:
        frame.locals[counter] = DEAD


def _try_rolling(trace: Trace, roll: Callable[[], None]) -> bool:
    """A loop that could be unrolled stays so if its body needs static values, or its state keeps growing."""
    if trace.unroll:
        return False
    trace.rolling += 1
    try:
        roll()
    except Unsupported:
        return False
    finally:
        trace.rolling -= 1
    trace.rolled = True
    return True


def _repeat(
    trace: Trace, frame: Frame, go: Condition, step: Callable[[], Condition], trips: int | None
) -> None:
    def as_flag(condition: Condition) -> Value:
        return numbers.as_value(condition) if isinstance(condition, bool) else condition

    def body() -> Value:
        exits.resume(frame)
        return as_flag(step())

    control.repeat(trace, as_flag(go), body, trips)
