"""Gives each intermediate buffer an offset in one block, reusing the bytes of those that are dead."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphcell.backend.coalescing import coalesce
from graphcell.backend.loops.expressions import Buffer
from graphcell.backend.schedule import Branch, Loop, Schedule, Step, accesses
from graphcell.integers import round_up

ALIGNMENT = 64


def aligned(nbytes: int) -> int:
    return round_up(nbytes, ALIGNMENT)


@dataclass(frozen=True)
class MemoryPlan:
    aliases: Mapping[Buffer, Buffer]
    offsets: Mapping[Buffer, int]  # of each owner that is not an input, an output or a constant
    nbytes: int

    def owner(self, buffer: Buffer) -> Buffer:
        return self.aliases.get(buffer, buffer)


def plan_memory(schedule: Schedule) -> MemoryPlan:
    aliases = coalesce(schedule)
    external = {*schedule.inputs, *schedule.outputs, *schedule.constants}
    events = [
        (time, is_end, order, buffer)
        for order, (buffer, times) in enumerate(_lifetimes(schedule.steps, aliases).items())
        if buffer not in external
        for is_end, time in enumerate(times)
    ]
    space = _Space()
    offsets: dict[Buffer, int] = {}
    for _, is_end, _, buffer in sorted(events):
        if is_end:
            space.release(offsets[buffer], aligned(buffer.nbytes))
        else:
            offsets[buffer] = space.take(aligned(buffer.nbytes))
    return MemoryPlan(aliases, offsets, space.size)


def _lifetimes(steps: Sequence[Step], aliases: Mapping[Buffer, Buffer]) -> dict[Buffer, list[int]]:
    """The first and last time at which each owner holds something."""
    lifetimes: dict[Buffer, list[int]] = {}
    now = 0

    def visit(steps: Sequence[Step]) -> set[Buffer]:
        nonlocal now
        touched: set[Buffer] = set()

        def touch(buffers: Sequence[Buffer]) -> None:
            for buffer in buffers:
                owner = aliases.get(buffer, buffer)
                lifetimes.setdefault(owner, [now, now])[1] = now
                touched.add(owner)

        for step in steps:
            start = now = now + 1
            reads, writes = accesses(step)
            if isinstance(step, Loop):
                inside = visit(step.test)
                touch(reads)
                inside |= visit(step.body) | {aliases.get(step.flag, step.flag)}
                touched |= inside
                touch([buffer for buffer in inside if lifetimes[buffer][0] < start])  # every trip needs these
            else:
                touch([*reads, *writes])
                if isinstance(step, Branch):
                    touched |= visit(step.then) | visit(step.otherwise)
        return touched

    visit(steps)
    return lifetimes


class _Space:
    """A best-fit allocator over a block that grows at its end."""

    def __init__(self) -> None:
        self.size = 0
        self.gaps: list[tuple[int, int]] = []  # (start, end), in order

    def take(self, nbytes: int) -> int:
        if nbytes == 0:
            return 0
        fitting = [(end - start, i) for i, (start, end) in enumerate(self.gaps) if end - start >= nbytes]
        if not fitting:
            start = self.gaps.pop()[0] if self.gaps and self.gaps[-1][1] == self.size else self.size
            self.size = start + nbytes
            return start
        _, best = min(fitting)
        start, end = self.gaps[best]
        self.gaps[best : best + 1] = [(start + nbytes, end)] if start + nbytes < end else []
        return start

    def release(self, start: int, nbytes: int) -> None:
        if nbytes == 0:
            return
        end = start + nbytes
        first = last = bisect.bisect(self.gaps, (start, end))
        if first > 0 and self.gaps[first - 1][1] == start:
            first -= 1
            start = self.gaps[first][0]
        if last < len(self.gaps) and self.gaps[last][0] == end:
            end = self.gaps[last][1]
            last += 1
        self.gaps[first:last] = [(start, end)]
