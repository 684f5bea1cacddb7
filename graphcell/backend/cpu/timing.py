"""Times the instructions of programs, at no cost to calls that are not timed.

A timed program is a copy of the table with a call to `stamp` before each instruction. `stamp` charges the
time since the last stamp to the instruction that has just run.
"""

from __future__ import annotations

import ctypes
import functools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from graphcell.backend.cpu.linking import Library
from graphcell.backend.cpu.records import INSTRUCTION_WORDS, WORD, Header, Opcode, read_word
from graphcell.backend.cpu.target import host_target
from graphcell.backend.cpu.threads import monotonic_ns
from graphcell.backend.llvm.functions import Function
from graphcell.backend.llvm.pointers import Pointer
from graphcell.backend.llvm.types import I64
from graphcell.backend.locking import compiler_lock
from graphcell.ir.values import NDArray

_MOST_EVENTS = 1 << 18
_JUMPS = (Opcode.JUMP, Opcode.JUMP_UNLESS, Opcode.REPEAT_IF)


class _Clock(IntEnum):
    THREAD = 0  # the only one that is timed
    RUNNING = 1  # the address of the tally of the instruction that is running, or 0
    SINCE = 2
    NEXT_EVENT = 3
    EVENTS_END = 4


_clock = np.zeros(len(_Clock), np.int64)
_one_at_a_time = threading.Lock()


def now() -> int:
    """In nanoseconds, on the clock of the stamps."""
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


@functools.cache
def _stamp() -> Library:
    """stamp(slots, tally, ...) is called as a kernel is. A tally is nanoseconds and a count."""
    function = Function("stamp", [I64] * 5)
    clock = Pointer.to(function.as_value(_clock.ctypes.data))
    with function.if_(function.call("pthread_self", result=I64) == clock[_Clock.THREAD]):
        moment = monotonic_ns(function)
        running, since, event = clock[_Clock.RUNNING], clock[_Clock.SINCE], clock[_Clock.NEXT_EVENT]
        with function.if_(running != 0):
            Pointer.to(running)[0] += moment - since
            Pointer.to(running)[1] += 1
            with function.if_(event < clock[_Clock.EVENTS_END]):
                for position, word in enumerate((running, since, moment)):
                    Pointer.to(event)[position] = word
                clock[_Clock.NEXT_EVENT] = event + 3 * WORD
        clock[_Clock.RUNNING], clock[_Clock.SINCE] = function.arguments[1], moment
    return Library([function], host_target())


class TimedProgram:
    """`tallies` has a row for each instruction of the program at `address`."""

    def __init__(self, address: int) -> None:
        self.code = _instructions(read_word(address, Header.CODE))
        self.tallies = np.zeros((len(self.code), 2), np.int64)
        self._table = np.zeros((len(self.code), 2, INSTRUCTION_WORDS), np.int64)
        stamps, copies = self._table[:, 0], self._table[:, 1]
        with compiler_lock:
            stamps[:, :2] = Opcode.CALL, _stamp()["stamp"]
        is_jump = np.isin(self.code[:, 0], _JUMPS)
        is_timed = ~is_jump & ~np.isin(self.code[:, 0], (Opcode.CHECK, Opcode.RETURN))
        stamps[:, 2] = (self.tallies.ctypes.data + 2 * WORD * np.arange(len(self.code))) * is_timed
        copies[...] = self.code
        copies[is_jump, 1] *= 2
        self._header = np.array([read_word(address, name) for name in Header], np.int64)
        self._header[Header.CODE] = self._table.ctypes.data
        self.address = self._header.ctypes.data


def _instructions(address: int) -> NDArray:
    count = 1
    while read_word(address, (count - 1) * INSTRUCTION_WORDS) != Opcode.RETURN:
        count += 1
    words = (ctypes.c_int64 * (count * INSTRUCTION_WORDS)).from_address(address)
    return np.array(words).reshape(count, INSTRUCTION_WORDS)


@dataclass
class Timeline:
    events: list[list[int]] = field(default_factory=list)  # a tally's address, a start and an end


@contextmanager
def stamping() -> Iterator[Timeline]:
    """While this lasts, the timed programs that this thread runs add to their tallies."""
    if _clock[_Clock.THREAD] == threading.get_ident():
        raise RuntimeError("A profile cannot be taken inside another.")
    events, timeline = np.empty((_MOST_EVENTS, 3), np.int64), Timeline()
    start = events.ctypes.data
    with _one_at_a_time:
        _clock[:] = threading.get_ident(), 0, 0, start, start + events.nbytes
        try:
            yield timeline
        finally:
            _clock[_Clock.THREAD] = 0
            timeline.events = events[: (_clock[_Clock.NEXT_EVENT] - start) // (3 * WORD)].tolist()
