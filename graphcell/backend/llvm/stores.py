"""Code for a kernel's stores that is the same on every target: maps, scatters and running totals."""

from __future__ import annotations

from collections.abc import Sequence, Set

from graphcell.backend.llvm import numbers
from graphcell.backend.llvm.evaluation import Point, combine
from graphcell.backend.llvm.functions import Function
from graphcell.backend.llvm.numbers import Number
from graphcell.backend.loops.expressions import Buffer
from graphcell.backend.loops.kernels import Store, identity


def run_stores(point: Point, stores: Sequence[Store], private: Set[Buffer]) -> None:
    """All loads come first, because a result may share its storage with an operand."""
    for store in stores:
        point.held[store.buffer] = point.evaluate(store.value)
    for store in stores:
        if store.buffer not in private:
            point.store(store.buffer, store.index, point.evaluate(store.value))


def run_update(point: Point, store: Store) -> None:
    """One update of a scatter."""
    value = point.evaluate(store.value)
    if store.reducer is not None:
        value = combine(store.reducer, point.load(store.buffer, store.index), value)
    point.store(store.buffer, store.index, value)


class Total:
    """A running result of a store's reducer, in each of `width` lanes."""

    def __init__(self, function: Function, store: Store, width: int) -> None:
        assert store.reducer is not None
        self.reducer, dtype = store.reducer, store.buffer.dtype
        self.start = numbers.constant(function, dtype, identity(self.reducer, dtype))
        self._variables = [function.variable(part.splat(width)) for part in numbers.parts(self.start)]

    @property
    def value(self) -> Number:
        return numbers.from_parts([variable.value for variable in self._variables])

    def add(self, term: Number, point: Point | None = None) -> None:
        """In every lane, or in those that `point` uses."""
        before = self.value
        after = combine(self.reducer, before, term)
        after = after if point is None else point.in_used_lanes(after, before)
        for variable, part in zip(self._variables, numbers.parts(after)):
            variable.value = part
