"""Generates the native code that runs a grid of emulated threads, and that checks their accesses.

A thread runs until it shuffles, meets a barrier or ends. A warp runs until all its threads are at a barrier,
and only then does the next one start, so a missing barrier gives wrong results.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum

from graphcell.backend.cuda.threads import WARP
from graphcell.backend.llvm.functions import Function
from graphcell.backend.llvm.pointers import Pointer
from graphcell.backend.llvm.types import I64, POINTER
from graphcell.backend.llvm.values import Value, smaller, where


class Grid(IntEnum):
    """The words of one launch. A dummy follows them, which takes the accesses that would fault."""

    START = 0  # start(thread) runs a thread up to its first wait
    RESUME = 1  # resume(coroutine)
    POISON = 2  # poison() fills the shared memory
    BLOCKS = 3
    THREADS = 4
    REVERSED = 5
    ARGUMENTS = 6
    FAULT = 7
    FAULT_BLOCK = 8
    FAULT_THREAD = 9
    FAULT_SITE = 10
    FAULT_OFFSET = 11


DUMMY_WORDS = 64


class Thread(IntEnum):
    GRID = 0
    BLOCK = 1
    NUMBER = 2
    COROUTINE = 3
    WAIT = 4  # 0 once it has ended; the site of a barrier, or minus that of a shuffle
    SENT = 5
    SOURCE = 6
    RECEIVED = 7


class Fault(IntEnum):
    NONE = 0
    OUT_OF_BOUNDS = 1
    MISALIGNED = 2
    DIVERGENT_BARRIER = 3
    DIVERGENT_SHUFFLE = 4


def _report(thread: Pointer, fault: Value | int, site: Value, offset: Value | int = 0) -> None:
    grid = Pointer.to(thread[Thread.GRID])
    with thread.address.function.if_(grid[Grid.FAULT] == Fault.NONE):
        grid[Grid.FAULT], grid[Grid.FAULT_SITE], grid[Grid.FAULT_OFFSET] = fault, site, offset
        grid[Grid.FAULT_BLOCK], grid[Grid.FAULT_THREAD] = thread[Thread.BLOCK], thread[Thread.NUMBER]


def checked() -> Function:
    """checked(thread, address, base, room, alignment, site) -> the address to use

    `room` is the last offset from `base` at which the access fits, plus one.
    """
    function = Function("checked", [POINTER] * 3 + [I64] * 3, POINTER)
    thread, address, base, room, alignment, site = function.arguments
    offset = address.to(I64) - base.to(I64)
    outside = offset.unsigned() >= room
    with function.if_(outside | ((address.to(I64) & (alignment - 1)) != 0)):
        fault = where(outside, site.like(Fault.OUT_OF_BOUNDS), Fault.MISALIGNED)
        _report(Pointer.to(thread), fault, site, offset)
        function.return_(((Pointer.to(thread)[Thread.GRID] + 8 * len(Grid) + 63) & -64).to(POINTER))
    function.return_(address)
    return function


def run_grid() -> Function:
    """run_grid(grid, room for the threads' words)"""
    return _Scheduler().function


class _Scheduler:
    def __init__(self) -> None:
        self.function = function = Function("run_grid", [I64, I64])
        address, self.records = function.arguments
        self.grid = grid = Pointer.to(address)
        self.count, self.reversed = grid[Grid.THREADS], grid[Grid.REVERSED] != 0
        for block in self.in_order(function.as_value(0), grid[Grid.BLOCKS]):
            for number in function.range(0, self.count):
                thread = self.thread(number)
                thread[Thread.GRID], thread[Thread.BLOCK], thread[Thread.NUMBER] = address, block, number
                thread[Thread.COROUTINE] = 0
            function.call(grid[Grid.POISON])
            self.run_block()
            for number in function.range(0, self.count):
                function.call("free", self.thread(number)[Thread.COROUTINE])
            with function.if_(self.has_faulted()):
                function.return_()

    def thread(self, number: Value | int) -> Pointer:
        return Pointer.to(self.records) + number * len(Thread)

    def has_faulted(self) -> Value:
        return self.grid[Grid.FAULT] != Fault.NONE

    def in_order(self, start: Value, stop: Value) -> Iterator[Value]:
        for k in self.function.range(start, stop):
            yield where(self.reversed, start + stop - 1 - k, k)

    def run_block(self) -> None:
        function = self.function
        wait = function.variable(1)
        with function.while_(lambda: (wait.value != 0) & ~self.has_faulted()):
            for warp in self.in_order(function.as_value(0), (self.count + (WARP - 1)) // WARP):
                self.run_warp(warp * WARP, smaller(warp * WARP + WARP, self.count))
            wait.value = self.common_wait(function.as_value(0), self.count)

    def run_warp(self, first: Value, end: Value) -> None:
        function = self.function
        wait = function.variable(-1)
        with function.while_(lambda: (wait.value < 0) & ~self.has_faulted()):
            for number in self.in_order(first, end):
                thread = self.thread(number)
                coroutine = thread[Thread.COROUTINE]
                thread[Thread.WAIT] = 0
                with function.if_(coroutine == 0):
                    function.call(self.grid[Grid.START], thread.address)
                with function.if_(coroutine != 0):
                    function.call(self.grid[Grid.RESUME], coroutine)
            wait.value = self.common_wait(first, end)
            with function.if_(wait.value < 0):
                with function.if_(end - first < WARP):
                    _report(self.thread(first), Fault.DIVERGENT_SHUFFLE, -wait.value)
                for number in function.range(first, end):
                    source = smaller(first + (self.thread(number)[Thread.SOURCE] & (WARP - 1)), end - 1)
                    self.thread(number)[Thread.RECEIVED] = self.thread(source)[Thread.SENT]

    def common_wait(self, first: Value, end: Value) -> Value:
        """All these threads must wait at one site, or all have ended."""
        wait = self.thread(first)[Thread.WAIT]
        for number in self.function.range(first, end):
            own = self.thread(number)[Thread.WAIT]
            with self.function.if_(own != wait):
                is_shuffle = (own < 0) | (wait < 0)
                fault = where(is_shuffle, own.like(Fault.DIVERGENT_SHUFFLE), Fault.DIVERGENT_BARRIER)
                _report(self.thread(number), fault, abs(where(own == 0, wait, own)))
        return wait
