"""Lets a long loop that does `outputs.append(h)` be a loop of the graph, which fills the rows of a tensor.

A row is a copy, where Python's list holds the object itself. The two cannot be told apart as long as nothing
reads the list during the loop, writes to a tensor of an earlier iteration, or refers to one after the loop.
So that variables such as `h` pass that last test, the last iteration stays outside the loop.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from graphcell.frontend.errors import NeedsValue, Unsupported
from graphcell.frontend.heap import Heap
from graphcell.frontend.identity import is_joined
from graphcell.frontend.trace import EXIT, Frame, Trace
from graphcell.frontend.values import DEAD, Exit
from graphcell.ir.primitives.indexing import scatter
from graphcell.ir.primitives.sources import zeros
from graphcell.ir.primitives.views import reshaped, slice_axis
from graphcell.ir.values import Value
from graphcell.tensor.tensor import Tensor


def _only_appended_to(loop: ast.For) -> set[str]:
    nodes = [node for statement in loop.body for node in ast.walk(statement)]
    receivers = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr == "append"}
    names = [node for node in nodes if isinstance(node, ast.Name)]
    return {node.id for node in names} - {node.id for node in names if node not in receivers}


def _is_plain(item: Any) -> bool:
    return type(item) is Tensor and vars(item).keys() == {"_value"}


class Collector:
    """The lists that one iteration, which began in the state `before`, has appended one tensor to."""

    def __init__(self, trace: Trace, frame: Frame, loop: ast.For, before: Heap) -> None:
        self._trace, self._frame = trace, frame
        names = _only_appended_to(loop) & frame.names - frame.scope.shared if trace.may_collect else ()
        self.lists: dict[str, list[Any]] = {
            f"$rows{id(loop)}{name}": items
            for name in sorted(names)
            if type(items := frame.locals[name]) is list
            and before.references[id(items)] == 1
            and len(items) == len(before.contents(items)) + 1
            and _is_plain(items[-1])
        }
        self._types = {rows: items[-1]._value.type for rows, items in self.lists.items()}

    def begin(self, count: int) -> None:
        for rows, type_ in self._types.items():
            self._frame.locals[rows] = Tensor._wrap(zeros(type_.with_shape((count, *type_.shape))))
        self._older = Heap(self._trace)

    def iterate(self, run: Callable[[], None], row: Value) -> None:
        """`run()` the loop's body, and move what it appends to `row`."""
        lengths = {rows: len(items) for rows, items in self.lists.items()}
        start, locals_, moved = self._without_writes(run), self._frame.locals, set()
        for rows, items in self.lists.items():
            item: Any = items.pop() if len(items) == lengths[rows] + 1 else None
            is_new = _is_plain(item) and item not in start and id(item) not in moved
            if not is_new or item._value.type is not self._types[rows] or locals_[EXIT] is not Exit.NEXT:
                raise Unsupported("a loop does not append one new tensor in each iteration")
            moved.add(id(item))
            locals_[rows]._write(scatter(locals_[rows]._value, item._value, row, axis=0))

    def end(self) -> dict[str, Value]:
        """The rows, taken out of their hidden variables."""
        filled = {rows: self._frame.locals[rows]._value for rows in self.lists}
        self._frame.locals.update(dict.fromkeys(self.lists, DEAD))
        return filled

    def finish(self, filled: dict[str, Value], run_last: Callable[[], None]) -> None:
        for rows, value in filled.items():
            parts = (slice_axis(value, 0, row, row + 1) for row in range(value.shape[0]))
            self.lists[rows] += [Tensor._wrap(reshaped(part, value.shape[1:])) for part in parts]
        self._trace.collected = True
        self._without_writes(run_last)
        if any(is_joined(box) and box not in self._older for box in Heap(self._trace).boxes()):
            raise NeedsValue  # parses everything again, without collecting

    def _without_writes(self, run: Callable[[], None]) -> Heap:
        start = Heap(self._trace)
        carried = [(box, box._value) for box in start.boxes() if is_joined(box)]
        run()
        if any(box._value is not value for box, value in carried):
            raise NeedsValue
        return start
