"""Builds one straight run of steps: stores formulas, and moves each new loop up into a group if one fits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from graphcell.backend.loops.expressions import Buffer, Load, loads
from graphcell.backend.loops.kernels import Contraction, Store
from graphcell.backend.lowering import formulas
from graphcell.backend.lowering.formulas import Formula
from graphcell.backend.lowering.fusion import Epilogue, Group, Map, Reduction, outer_axis
from graphcell.backend.schedule import MAY_FAIL, Check, Copy, Launch, Step, accesses, walk

# An entry's place in the block. Brief work goes in between, right after what it waits for.
Time = tuple[int, int]
_START: Time = (0, 0)


@dataclass
class _Entry:
    content: Group | Step
    site: int


class Block:
    def __init__(self, lanes: int, on_gpu: bool, protected: Iterable[Buffer] = ()) -> None:
        """`lanes` is how many adjacent elements the target likes to handle at once.

        The `protected` buffers must not be overwritten before the last step that may fail.
        """
        self.lanes, self.on_gpu = lanes, on_gpu
        self.site = 0  # of the node being lowered
        self._protected = list(protected)
        self._entries: dict[Time, _Entry] = {}
        self._count = 0
        self._last_risk = _START  # the last step that may fail
        self._between: Counter[int] = Counter()
        self._written: dict[Buffer, Time] = {}
        self._read: dict[Buffer, Time] = {}
        self._shared: set[Buffer] = set()  # read by a step that does not write them
        self._copies: dict[tuple[Formula, tuple[int, ...]], Formula] = {}
        self._homes: dict[Formula, Formula] = {}  # the first copy of each
        self._originals: dict[Formula, Formula] = {}
        self._made: dict[Hashable, Formula] = {}

    def inner(self) -> Block:
        block = Block(self.lanes, self.on_gpu)
        block.site = self.site
        return block

    # ---------------------------------------------------------------- storing formulas

    def buffer_of(self, x: Formula, replaces: Buffer | None = None) -> Buffer:
        """A buffer that holds `x` in row-major order. It is meant to take the storage of `replaces`."""
        if x.size == 0:
            return Buffer(x.dtype, 0)
        position = outer_axis(x.size).position
        element = x.flat(position)
        if isinstance(element, Load) and element.index == position and element.buffer.size == x.size:
            return element.buffer
        buffer = Buffer(x.dtype, x.size)
        self.add_loop(Map(x.size, lambda at: Store(buffer, at, x.flat(at))), replaces)
        return buffer

    def store(self, x: Formula, order: Sequence[int] | None = None) -> Formula:
        """`x`, computed once. It lies in memory with its axes in `order`; by default, as its operands do."""
        perm = tuple(formulas.storage_order(x) if order is None else order)
        if (x, perm) not in self._copies:
            laid_out = formulas.transpose(x, perm)
            copy = formulas.stored(self.buffer_of(laid_out), laid_out.shape)
            self._copies[x, perm] = formulas.transpose(copy, formulas.inverse(perm))
            self._homes.setdefault(x, self._copies[x, perm])
        return self._copies[x, perm]

    def store_into(self, place: Formula, x: Formula, order: Sequence[int]) -> None:
        """Compute `x` into a view of what `formulas.allocated` gave, with the loops in `order`."""
        target, source = formulas.transpose(place, order), formulas.transpose(x, order)
        self.add_loop(Map(x.size, lambda at: formulas.assignment(target.flat(at), source.flat(at))))
        self._homes.setdefault(x, place)

    def latest(self, x: Formula) -> Formula:
        """The copy of `x` if it has been stored, so that what it was computed from need not be kept."""
        if x.is_cheap or x not in self._homes:
            return x
        self._originals[self._homes[x]] = x
        return self._homes[x]

    def original(self, x: Formula) -> Formula:
        """Undoes `latest`."""
        return self._originals.get(x, x)

    def once(self, key: Hashable, make: Callable[[], Formula]) -> Formula:
        """For the arrays that a convolution shares with its gradients."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def reusable(self, x: Formula) -> Formula:
        """`x` in a form whose elements may be read many times."""
        return x if x.is_cheap else self.store(x)

    def postponed(self, x: Formula) -> Formula:
        """`x`, such that no loop that reads it moves into a group that exists now."""
        x = self.reusable(x)
        self._count += 1
        for load in loads([x.flat(outer_axis(x.size).position)]):
            self._written[load.buffer] = (self._count, 0)
        return formulas.view(x, x.shape, lambda at: at)

    def assign(self, values: Mapping[Buffer, Formula]) -> None:
        """Copy each value into its buffer, all at once: a value may read any of the buffers."""
        sources = {target: self.buffer_of(value, replaces=target) for target, value in values.items()}
        for target, source in sources.items():
            if source is not target and source in values:
                sources[target] = self.copy_of(source)
        for target, source in sources.items():
            if source is not target:
                self.add_step(Copy(source, target))

    def copy_of(self, source: Buffer) -> Buffer:
        copy = Buffer(source.dtype, source.size)
        self.add_step(Copy(source, copy))
        return copy

    # ---------------------------------------------------------------- placing steps

    def add_loop(self, loop: Map | Reduction, replaces: Buffer | None = None) -> None:
        alone = Group.of(loop)
        ((_, store),) = alone.stores
        reads = list(dict.fromkeys(load.buffer for load in loads(store.roots)))
        earliest = max([self._written.get(buffer, _START) for buffer in reads], default=_START)
        if replaces is not None:
            earliest = max(earliest, self._read.get(replaces, _START))
        # The group that it waits for, or a later one that reads the same data.
        times = sorted({earliest} | {t for b in reads if (t := self._read.get(b, _START)) > earliest})
        if alone.is_brief:
            times = [earliest, (earliest[0], self._between[earliest[0]]), *times]
        for time in times:
            entry = self._entries.get(time)
            if entry is not None and isinstance(entry.content, Group) and entry.content.admit(loop):
                break
        else:
            time = self._place(alone, after=earliest if alone.is_brief else None)
        self._note(time, reads, [store.buffer])

    def add_contraction(self, kernel: Contraction) -> None:
        self._note(self._place(Epilogue(kernel)), kernel.reads, kernel.writes)

    def add_step(self, step: Step) -> None:
        # A check runs as soon as it can, because updates in place must wait for the last one.
        ready = (
            max(self._last_risk, self._written.get(step.flag, _START)) if isinstance(step, Check) else None
        )
        time = self._place(step, after=ready)
        for part in walk([step]):
            if isinstance(part, MAY_FAIL):
                self._last_risk = time
            reads, writes = accesses(part)
            self._shared.update(reads, writes)
            self._note(time, [*reads, *(self._protected if isinstance(part, MAY_FAIL) else ())], writes)

    def _place(self, content: Group | Step, after: Time | None = None) -> Time:
        if after is None:
            self._count += 1
            time = (self._count, 0)
        else:
            self._between[after[0]] += 1
            time = (after[0], self._between[after[0]])
        self._entries[time] = _Entry(content, self.site)
        return time

    def _note(self, time: Time, reads: Iterable[Buffer], writes: Iterable[Buffer]) -> None:
        for buffer in reads:
            self._read[buffer] = max(time, self._read.get(buffer, _START))
            if self._written.get(buffer) != time:
                self._shared.add(buffer)
        for buffer in writes:
            self._written[buffer] = max(time, self._written.get(buffer, _START))

    def keep(self, buffer: Buffer) -> Buffer:
        """Note that something outside the block reads `buffer`."""
        self._shared.add(buffer)
        return buffer

    def finish(self) -> list[Step]:
        entries = [self._entries[time] for time in sorted(self._entries)]
        return [
            Launch(entry.content.kernel(self._shared), entry.site)
            if isinstance(entry.content, Group)
            else entry.content
            for entry in entries
        ]
