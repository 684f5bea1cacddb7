"""Times each step of whatever compiled code a thread runs."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from graphcell.backend.cpu.records import Instance, Opcode
from graphcell.backend.cpu.timing import TimedProgram, stamping
from graphcell.backend.locking import compiler_lock
from graphcell.ir.origin import Origin
from graphcell.ir.values import NDArray


@dataclass(frozen=True)
class KernelReport:
    summary: str
    origin: Origin
    operations: int = 0
    bytes: int = 0

    def __str__(self) -> str:
        return self.summary


@dataclass(eq=False)
class StepTime:
    kernel: KernelReport
    is_shared: bool  # among threads
    runs: int
    nanoseconds: int
    spans: list[tuple[int, int]] = field(default_factory=list)  # of its runs; very many are cut short


class Measurable:
    """An executable's link to its program. `kernels` describes the program's calls, in the table's order."""

    def __init__(self, instance: NDArray, kernels: Sequence[KernelReport]) -> None:
        self.instance, self.kernels = instance, kernels
        self.plain = int(instance[Instance.PROGRAM])
        self.timed: TimedProgram | None = None  # kept, since another thread may still be running it
        with compiler_lock:
            _alive.add(self)

    def steps(self) -> dict[int, StepTime]:
        """Those that ran, by the address of their tally."""
        assert self.timed is not None
        steps, calls = {}, 0
        for instruction, tally in zip(self.timed.code.tolist(), self.timed.tallies):
            opcode = Opcode(instruction[0])
            is_call = opcode in (Opcode.CALL, Opcode.SHARE)
            if tally[1]:
                moved = 2 * instruction[3] if opcode is Opcode.COPY else 0
                kernel = (
                    self.kernels[calls] if is_call else KernelReport(opcode.name.lower(), Origin(), 0, moved)
                )
                steps[tally.ctypes.data] = StepTime(
                    kernel, opcode is Opcode.SHARE, int(tally[1]), int(tally[0])
                )
            calls += is_call
        return steps


_alive: weakref.WeakSet[Measurable] = weakref.WeakSet()


@contextmanager
def measuring() -> Iterator[list[StepTime]]:
    """Afterwards the list holds the steps that this thread ran, of the graphs compiled beforehand."""
    found: list[StepTime] = []
    with compiler_lock:
        programs = list(_alive)
    with stamping() as timeline:
        try:
            for program in programs:
                program.timed = program.timed or TimedProgram(program.plain)
                program.timed.tallies.fill(0)
                program.instance[Instance.PROGRAM] = program.timed.address
            yield found
        finally:
            for program in programs:
                program.instance[Instance.PROGRAM] = program.plain
        steps = {tally: step for program in programs for tally, step in program.steps().items()}
    for tally, start, end in timeline.events:
        steps[tally].spans.append((start, end))
    found += sorted(steps.values(), key=lambda step: step.spans[0][0] if step.spans else float("inf"))
