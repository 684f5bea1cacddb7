"""The kinds of kernel. Each says what is computed; the order of loops and their tiling are the target's.

A kernel reads a buffer that it also writes only at the index at which an earlier store wrote it. Its
`private` buffers are used by no other step, so they need no memory of their own.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from graphcell.backend.loops.expressions import Buffer, Expr, Load, cost, lookups_in, walk
from graphcell.backend.loops.indices import Axis, Index
from graphcell.ir.dtypes import DType
from graphcell.ir.primitive import Primitive


@dataclass(frozen=True, eq=False)
class Store:
    """With a `reducer`, the values along the inner axis are combined by it, in any order.

    If it is also `running`, they are combined in order, and each partial result is stored.
    """

    buffer: Buffer
    index: Index
    value: Expr
    reducer: Primitive | None = None
    running: bool = False

    @property
    def roots(self) -> list[Expr]:
        return [*lookups_in(self.index), self.value]


def identity(reducer: Primitive, dtype: DType) -> Any:
    """The number that `reducer` (add, mul, maximum or minimum) can start from."""
    if reducer.name in ("add", "mul"):
        return int(reducer.name == "mul")
    lowest = reducer.name == "maximum"
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        return limits.min if lowest else limits.max
    return not lowest if dtype.kind == "bool" else (-np.inf if lowest else np.inf)


@dataclass(frozen=True, eq=False)
class Stage:
    """Stores that run together: once, or in one pass along the inner axis if `sweeps`."""

    stores: tuple[Store, ...]
    sweeps: bool = False


class Kernel:
    private: frozenset[Buffer] = frozenset()
    stores: tuple[Store, ...]

    @property
    def axes(self) -> tuple[Axis, ...]:
        raise NotImplementedError

    @property
    def roots(self) -> list[Expr]:
        """The expressions that the kernel evaluates."""
        return [expr for store in self.stores for expr in store.roots]

    @cached_property
    def expressions(self) -> list[Expr]:
        return walk(self.roots)

    @cached_property
    def loads(self) -> list[Load]:
        return [expr for expr in self.expressions if isinstance(expr, Load)]

    @cached_property
    def writes(self) -> list[Buffer]:
        return list(dict.fromkeys(store.buffer for store in self.stores if store.buffer not in self.private))

    @cached_property
    def reads(self) -> list[Buffer]:
        own = {store.buffer for store in self.stores}
        return list(dict.fromkeys(load.buffer for load in self.loads if load.buffer not in own))

    @property
    def arguments(self) -> list[Buffer]:
        return self.reads + self.writes

    @cached_property
    def accesses(self) -> list[tuple[Buffer, Index]]:
        """The distinct places in its arguments that the kernel loads or stores."""
        places = [(load.buffer, load.index) for load in self.loads]
        places += [(store.buffer, store.index) for store in self.stores]
        return [place for place in dict.fromkeys(places) if place[0] not in self.private]

    @property
    def points(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    @property
    def work(self) -> int:
        """Roughly, in additions."""
        return self.points * (cost(self.expressions) + len(self.stores))

    def may_overwrite(self, read: Buffer, written: Buffer) -> bool:
        """Whether the result is the same if the two buffers are one."""
        return False


def _reads_in_step(stages: list[Stage], read: Buffer, written: Buffer) -> bool:
    """Each element of `read` is loaded only where, and not after, that element of `written` is stored."""
    targets = [
        (i, store) for i, stage in enumerate(stages) for store in stage.stores if store.buffer is written
    ]
    (last_stage, target), *others = targets
    return not others and all(
        i <= last_stage and expr.index == target.index
        for i, stage in enumerate(stages)
        for expr in walk(store.value for store in stage.stores)
        if isinstance(expr, Load) and expr.buffer is read
    )


@dataclass(frozen=True, eq=False)
class Loops(Kernel):
    """For each point of `outer`, independently, the stages in order.

    A map has one stage that does not sweep, a reduction or a scan has one that does, and a row kernel such
    as softmax has several. Within a stage, every load of another kernel's buffer comes before any store.
    """

    outer: Axis
    inner: Axis
    stages: tuple[Stage, ...]
    private: frozenset[Buffer] = frozenset()

    @cached_property
    def stores(self) -> tuple[Store, ...]:  # type: ignore[override]
        return tuple(store for stage in self.stages for store in stage.stores)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.outer, self.inner

    def may_overwrite(self, read: Buffer, written: Buffer) -> bool:
        return _reads_in_step(list(self.stages), read, written)


@dataclass(frozen=True, eq=False)
class Contraction(Kernel):
    """For each (batch, row, column): `product` is the sum over `depth` of `left * right`; then `epilogue`.

    `left` does not depend on the column, nor `right` on the row. `product` is row-major over the three.
    """

    batch: Axis
    row: Axis
    column: Axis
    depth: Axis
    left: Load
    right: Expr
    product: Load  # how the epilogue refers to the sum; its buffer is private
    epilogue: Stage
    private: frozenset[Buffer] = frozenset()

    @property
    def stores(self) -> tuple[Store, ...]:  # type: ignore[override]
        return self.epilogue.stores

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.batch, self.row, self.column, self.depth

    @property
    def roots(self) -> list[Expr]:
        return [self.left, self.right, *super().roots]

    @cached_property
    def reads(self) -> list[Buffer]:
        return [buffer for buffer in super().reads if buffer is not self.product.buffer]

    @property
    def work(self) -> int:
        return self.product.buffer.size * (self.depth.extent + cost(self.expressions))

    def may_overwrite(self, read: Buffer, written: Buffer) -> bool:
        is_factor = any(isinstance(e, Load) and e.buffer is read for e in walk([self.left, self.right]))
        return not is_factor and _reads_in_step([self.epilogue], read, written)


@dataclass(frozen=True, eq=False)
class Scatter(Kernel):
    """For each `update` in order, where `valid` holds, changes a buffer that already has contents.

    Points that differ in `before` or `after` never meet. The store's reducer, if any, combines the old
    element with the new. `valid` depends only on `update`.
    """

    before: Axis
    update: Axis
    after: Axis
    valid: Expr
    store: Store

    @property
    def stores(self) -> tuple[Store, ...]:  # type: ignore[override]
        return (self.store,)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.before, self.update, self.after

    @property
    def roots(self) -> list[Expr]:
        return [self.valid, *super().roots]


@dataclass(frozen=True, eq=False)
class Choice:
    flag: Buffer
    then: tuple[Loops | Choice, ...]
    otherwise: tuple[Loops | Choice, ...]


@dataclass(frozen=True, eq=False)
class Repetition(Kernel):
    """Runs its parts in order, and again while they leave `flag` true, but at most `TRIPS` times.

    It is made after memory has been planned, so any of its arguments may share storage.
    """

    TRIPS = 1024

    parts: tuple[Loops | Choice, ...]
    flag: Buffer

    @cached_property
    def every_part(self) -> list[Loops | Choice]:
        found = list(self.parts)
        for part in found:
            found += [*part.then, *part.otherwise] if isinstance(part, Choice) else []
        return found

    @cached_property
    def stores(self) -> tuple[Store, ...]:  # type: ignore[override]
        return tuple(store for part in self.every_part if isinstance(part, Loops) for store in part.stores)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return ()

    @property
    def arguments(self) -> list[Buffer]:
        each = [part.arguments if isinstance(part, Loops) else [part.flag] for part in self.every_part]
        return list(dict.fromkeys(itertools.chain([self.flag], *each)))

    @property
    def work(self) -> int:
        return self.TRIPS * sum(part.work for part in self.every_part if isinstance(part, Loops))
