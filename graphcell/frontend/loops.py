"""`for` and `while`: unrolled while they are static and short, and loops of the graph otherwise."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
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
from graphcell.frontend.control import Condition
from graphcell.frontend.errors import Unsupported
from graphcell.frontend.trace import EXIT, Frame, Trace
from graphcell.frontend.values import ABSENT, DEAD, Exit, Host, Iter, Line, Number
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
            _run_indexed(trace, frame, node, *iterator.indexed)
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
    iterator.region = None
    for source in iterator.keeps:
        if isinstance(source, Iter):
            _spoil(source)


def _run_indexed(trace: Trace, frame: Frame, node: ast.For, count: Any, item: Callable[[Any], Any]) -> None:
    """A loop over a range, or over a tensor's rows."""

    def roll(first: int) -> None:
        counter = f"$index{id(node)}"

        def step() -> Condition:
            index = frame.locals[counter].value
            position = Number(
                index, Line(index, limits=(first, count - 1) if isinstance(count, int) else None)
            )
            _run_body(trace, frame, node, lambda: item(position))
            frame.locals[counter] = following = Number(position.value + 1)
            more = following.value < numbers.as_value(count)
            return more & exits.is_running(frame)

        frame.locals[counter] = start = Number(numbers.as_value(first))
        try:
            go = (start.value < numbers.as_value(count)) & exits.is_running(frame)
            _repeat(trace, frame, go, step, count - first if isinstance(count, int) else None)
        finally:
            frame.locals[counter] = DEAD

    if isinstance(count, Number):
        return roll(0)
    done = 0
    if operators.truth(
        trace, operators.binary(trace, operator.gt, count, 1 if isinstance(count, Host) else UNROLLED)
    ):
        # The first iteration settles the types, as in `total = 0`, and shows if there is any tensor work.
        start, done = len(trace.builder.nodes), 1
        _run_body(trace, frame, node, lambda: item(0))
        if not exits.may_run(frame) or (
            len(trace.builder.nodes) > start and _try_rolling(trace, lambda: roll(1))
        ):
            return None
    positions = range(done, count.pin() if isinstance(count, Host) else count)
    for position in positions:
        if not exits.may_run(frame):
            break
        _run_body(trace, frame, node, lambda position=position: item(position))  # type: ignore[misc]
    return None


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
