"""What a compiled graph does, in order: launches, copies, branches, loops, effects and messages.

A `site` is the position in `graph.walk()` of the node that a step came from.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from graphcell.backend.loops.expressions import Buffer
from graphcell.backend.loops.kernels import Kernel
from graphcell.ir.primitives.messages import Route
from graphcell.ir.values import NDArray


@dataclass(frozen=True, eq=False)
class Launch:
    kernel: Kernel
    site: int


@dataclass(frozen=True, eq=False)
class Copy:
    """Costs nothing when the two buffers have been given the same storage."""

    source: Buffer
    target: Buffer


@dataclass(frozen=True, eq=False)
class Branch:
    flag: Buffer
    then: Sequence[Step]
    otherwise: Sequence[Step]


@dataclass(frozen=True, eq=False)
class Loop:
    """Runs `test`, and while that leaves `flag` true, `body` and `test` again. Ctrl-C can stop it."""

    test: Sequence[Step]
    flag: Buffer
    body: Sequence[Step]


@dataclass(frozen=True, eq=False)
class Check:
    flag: Buffer
    site: int


@dataclass(frozen=True, eq=False)
class Log:
    values: tuple[Buffer, ...]
    site: int


@dataclass(frozen=True, eq=False)
class Push:
    stack: Buffer
    value: Buffer
    result: Buffer


@dataclass(frozen=True, eq=False)
class Pop:
    stack: Buffer
    rest: Buffer
    top: Buffer


@dataclass(frozen=True, eq=False)
class Exchange:
    """Trades messages with other ranks. It keeps its order among the other steps that may fail."""

    source: Buffer
    target: Buffer
    route: Route
    site: int


Step = Launch | Copy | Branch | Loop | Check | Log | Push | Pop | Exchange
# These can end the call early; the last two by running out of memory.
MAY_FAIL = (Check, Exchange, Loop, Log, Push)


@dataclass(frozen=True, eq=False)
class Schedule:
    steps: Sequence[Step]
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]  # fresh storage, returned to the caller
    updated: frozenset[Buffer]  # the inputs that are written
    constants: Mapping[Buffer, NDArray]


def accesses(step: Step) -> tuple[Sequence[Buffer], Sequence[Buffer]]:
    """What the step itself reads and writes, leaving out the steps inside it."""
    match step:
        case Launch(kernel):
            return kernel.reads, kernel.writes
        case Copy(source, target) | Exchange(source, target):
            return [source], [target]
        case Log(values):
            return values, []
        case Push(stack, value, result):
            return [stack, value], [result]
        case Pop(stack, rest, top):
            return [stack], [rest, top]
        case _:
            return [step.flag], []


def nested(step: Step) -> list[Step]:
    if isinstance(step, Branch):
        return [*step.then, *step.otherwise]
    return [*step.test, *step.body] if isinstance(step, Loop) else []


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Every step, each before those inside it."""
    for step in steps:
        yield step
        yield from walk(nested(step))
