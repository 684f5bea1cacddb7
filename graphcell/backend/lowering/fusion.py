"""Decides which loops run as one kernel.

A loop joins a group when it visits the same points and reads what the group writes only at the index where
it was written. So maps join maps, a contraction (as its epilogue) or a reduction (as another pass over the
row); and a reduction joins a map or a reduction over rows of the same length.
"""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import dataclass, replace

from graphcell.backend.loops.expressions import Buffer, Load, cost, walk
from graphcell.backend.loops.indices import Axis, Index
from graphcell.backend.loops.kernels import Contraction, Kernel, Loops, Stage, Store

# Past these a kernel compiles slowly, and streams through more arrays than a cache can follow.
_MAX_COST = 400
_MAX_BUFFERS = 32


def outer_axis(extent: int) -> Axis:
    return Axis("i", extent)


def inner_axis(extent: int) -> Axis:
    return Axis("j", extent)


@dataclass(frozen=True)
class Map:
    """`store(position)` for each position below `size`."""

    size: int
    store: Callable[[Index], Store]


@dataclass(frozen=True)
class Reduction:
    """A store with a reducer. `element` is the position of (outer, inner) in a map over the operand."""

    outer: Axis
    inner: Axis
    element: Index | None
    store: Store


class Group:
    """Loops that will be one kernel. Even levels run once for each outer point, and odd ones sweep."""

    def __init__(self, outer: Axis, inner: Axis, element: Index | None) -> None:
        self.outer, self.inner, self.element = outer, inner, element
        self.maps: list[Map] = []
        self.stores: list[tuple[int, Store]] = []
        self.cost = 0
        self.buffers: set[Buffer] = set()
        self._streams: set[tuple[Buffer, Index]] = set()  # loops that share none gain nothing by merging
        # Where, and from which level on, the group can read its own results.
        self.results: dict[Buffer, tuple[Index | None, int]] = {}

    @staticmethod
    def of(loop: Map | Reduction) -> Group:
        if isinstance(loop, Map):
            group = Group(outer_axis(loop.size), inner_axis(1), None)
        else:
            group = Group(loop.outer, loop.inner, loop.element)
        group.admit(loop)
        return group

    @property
    def is_brief(self) -> bool:
        """It gives scalars, and soon."""
        return self.outer.extent == 1 and self.inner.extent <= 4096

    def admit(self, loop: Map | Reduction) -> bool:
        """Add the loop if that is right and worthwhile."""
        if isinstance(loop, Reduction):
            if (loop.outer, loop.inner) == (self.outer, self.inner):
                return self._add(loop.store, sweeps=True)
            return self._become_rows(loop)
        if loop.size == self.outer.extent:
            added = self._add(loop.store(self.outer.position), sweeps=False)
        elif self.element is not None and loop.size == self.outer.extent * self.inner.extent:
            added = self._add(loop.store(self.element), sweeps=True)
        else:
            return False
        self.maps += [loop] * added
        return added

    def _become_rows(self, loop: Reduction) -> bool:
        """Turn a group of maps into the first pass of a reduction."""
        same_points = self.inner.extent == 1 and self.outer.extent == loop.outer.extent * loop.inner.extent
        if not same_points or loop.element is None:
            return False
        rows = Group(loop.outer, loop.inner, loop.element)
        if not (all(map(rows.admit, self.maps)) and rows.admit(loop)):
            return False
        vars(self).update(vars(rows))
        return True

    def _add(self, store: Store, sweeps: bool) -> bool:
        exprs = walk(store.roots)
        reads = {(expr.buffer, expr.index) for expr in exprs if isinstance(expr, Load)}
        level = 0
        for buffer, index in reads:
            written_at, ready = self.results.get(buffer, (index, 0))
            if written_at != index:
                return False
            level = max(level, ready)
        streams = {(buffer, index - index.offset) for buffer, index in reads if index.terms}
        buffers = self.buffers | {buffer for buffer, _ in reads} | {store.buffer}
        if self.buffers:
            related = self.outer.extent == 1 or not streams.isdisjoint(self._streams)
            if not related or self.cost + cost(exprs) > _MAX_COST or len(buffers) > _MAX_BUFFERS:
                return False
        level += level % 2 != sweeps
        self.stores.append((level, store))
        self.cost += cost(exprs)
        self.buffers = buffers
        self._streams |= streams | {(store.buffer, store.index)}
        points = self.outer.extent * (self.inner.extent if sweeps and not store.reducer else 1)
        whole = store.buffer.size == points
        self.results[store.buffer] = (store.index if whole else None, level + (store.reducer is not None))
        return True

    def kernel(self, shared: Set[Buffer]) -> Kernel:
        """`shared` holds the buffers that some other step reads."""
        stages = [
            Stage(tuple(store for level, store in self.stores if level == stage), sweeps=stage % 2 == 1)
            for stage in sorted({level for level, _ in self.stores})
        ]
        return Loops(self.outer, self.inner, tuple(stages), frozenset(self.results.keys() - shared))


class Epilogue(Group):
    """A contraction and the maps over its result. It starts with the store of the bare product."""

    def __init__(self, contraction: Contraction) -> None:
        super().__init__(outer_axis(contraction.product.buffer.size), inner_axis(1), None)
        self.contraction = contraction
        self._add(contraction.stores[0], sweeps=False)

    def admit(self, loop: Map | Reduction) -> bool:
        if not isinstance(loop, Map) or loop.size != self.outer.extent:
            return False
        return self._add(loop.store(self.contraction.product.index), sweeps=False)

    def kernel(self, shared: Set[Buffer]) -> Kernel:
        private = frozenset(self.results.keys() - shared) | {self.contraction.product.buffer}
        return replace(self.contraction, epilogue=Stage(tuple(s for _, s in self.stores)), private=private)
