"""Removes copies by giving both buffers the same storage, as a register allocator coalesces moves.

Lowering copies freely: into results, updated inputs, loop-carried values, and before a scatter. So this one
pass is what makes all of those work in place.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from graphcell.backend.loops.expressions import Buffer
from graphcell.backend.schedule import MAY_FAIL, Branch, Copy, Launch, Loop, Schedule, Step, accesses, walk


class _Partition:
    """Disjoint sets of buffers."""

    def __init__(self) -> None:
        self.parents: dict[Buffer, Buffer] = {}

    def find(self, buffer: Buffer) -> Buffer:
        path = []
        while buffer in self.parents:
            path.append(buffer)
            buffer = self.parents[buffer]
        self.parents.update(dict.fromkeys(path, buffer))
        return buffer

    def join(self, kept: Buffer, absorbed: Buffer) -> None:
        kept, absorbed = self.find(kept), self.find(absorbed)
        if kept is not absorbed:
            self.parents[absorbed] = kept


Live = defaultdict[Buffer, set[Buffer]]  # by family


class _Interference:
    """Finds the buffers that cannot share storage: one is written while the other is still needed.

    Only buffers of one family, that is, linked by copies, are compared.
    """

    def __init__(self, schedule: Schedule, copies: Sequence[Copy]) -> None:
        linked = _Partition()
        for copy in copies:
            linked.join(copy.source, copy.target)
        self.families = {b: linked.find(b) for copy in copies for b in (copy.source, copy.target)}
        self.conflicts: defaultdict[Buffer, set[Buffer]] = defaultdict(set)
        self.updated = schedule.updated
        # A later launch that writes the same buffer changes only a part of it.
        self.first_writers: dict[Buffer, Step] = {}
        for step in walk(schedule.steps):
            for buffer in accesses(step)[1]:
                self.first_writers.setdefault(buffer, step)
        live: Live = defaultdict(set)
        self.use(live, [*schedule.outputs, *schedule.updated])
        self.visit(schedule.steps, live)

    def use(self, live: Live, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            if buffer in self.families:
                live[self.families[buffer]].add(buffer)

    def visit(self, steps: Sequence[Step], live: Live) -> None:
        """Turn what is live after the steps into what is live before them."""
        for step in reversed(steps):
            if isinstance(step, MAY_FAIL):  # a failed call hands back the old contents
                self.use(live, self.updated)
            if isinstance(step, Branch):
                other = self.snapshot(live)
                self.visit(step.then, live)
                self.visit(step.otherwise, other)
                self.use(live, [step.flag, *set().union(*other.values())])
            elif isinstance(step, Loop):
                after = set().union(*live.values())
                for _ in range(2):  # the second round sees what the next iteration needs
                    self.visit(step.body, live)
                    self.use(live, [step.flag, *after])
                    self.visit(step.test, live)
                self.visit(step.body, self.snapshot(live))
            else:
                self.visit_simple(step, live)

    @staticmethod
    def snapshot(live: Live) -> Live:
        return defaultdict(set, {family: set(members) for family, members in live.items() if members})

    def visit_simple(self, step: Step, live: Live) -> None:
        reads, writes = accesses(step)
        tracked = [buffer for buffer in writes if buffer in self.families]
        for written in tracked:
            family = self.families[written]
            rivals = live[family] | {other for other in tracked if self.families[other] is family}
            if isinstance(step, Copy):
                rivals.discard(step.source)  # for now the two are equal
            else:
                rivals.update(
                    read
                    for read in reads
                    if self.families.get(read) is family
                    and not (isinstance(step, Launch) and step.kernel.may_overwrite(read, written))
                )
            for rival in rivals - {written}:
                self.conflicts[written].add(rival)
                self.conflicts[rival].add(written)
        for written in tracked:
            if isinstance(step, Copy) or self.first_writers[written] is step:
                live[self.families[written]].discard(written)
            else:
                self.use(live, [written])
        self.use(live, reads)


def coalesce(schedule: Schedule) -> dict[Buffer, Buffer]:
    """For each buffer that needs no storage of its own, the buffer whose storage it uses."""
    copies = [step for step in walk(schedule.steps) if isinstance(step, Copy)]
    conflicts = _Interference(schedule, copies).conflicts
    external = {*schedule.inputs, *schedule.outputs}
    read_only = {*schedule.inputs, *schedule.constants} - schedule.updated
    repeated = {inner for step in walk(schedule.steps) if isinstance(step, Loop) for inner in walk([step])}
    shared = _Partition()
    for copy in sorted(copies, key=lambda copy: copy not in repeated):
        kept, absorbed = shared.find(copy.source), shared.find(copy.target)
        if absorbed in external:
            kept, absorbed = absorbed, kept
        if kept is absorbed or absorbed in external or {kept, absorbed} & read_only:
            continue
        fewer, more = sorted((kept, absorbed), key=lambda buffer: len(conflicts[buffer]))
        if all(shared.find(rival) is not more for rival in conflicts[fewer]):
            shared.join(kept, absorbed)
            conflicts[more] |= conflicts[fewer]
            conflicts[kept] = conflicts[more]
    return {buffer: shared.find(buffer) for buffer in list(shared.parents)}
