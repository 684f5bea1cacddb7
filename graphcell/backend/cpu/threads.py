"""The thread pool, in generated code on pthreads.

Each thread starts on its own share of a kernel's units, so it meets the same data from call to call, and then
takes what is left of the others'. The caller waits only for workers that have joined in, so one that is
asleep or has lost its core holds nothing up. A caller that finds the pool busy works alone.

A worker that loses its core in the middle of a unit does hold the caller up, for a whole time slice. When
that takes much of the time, other processes are using the cores, and callers work alone for a while.
"""

from __future__ import annotations

import ctypes
import os
import time
from enum import IntEnum

from graphcell.backend.cpu.linking import linked_address
from graphcell.backend.cpu.records import WORD
from graphcell.backend.cpu.target import Target
from graphcell.backend.llvm.functions import Function
from graphcell.backend.llvm.pointers import Pointer
from graphcell.backend.llvm.types import I32, I64
from graphcell.backend.llvm.values import Value, larger, smaller
from graphcell.integers import round_up

_LINE = 16  # words: fields that different threads write lie this far apart
_SPINS = 64  # between two offers of the core to other threads
_OWNERS_SPINS = 2048  # more, since its wait is short and an offer that is taken costs milliseconds
_IDLE_ROUNDS = 200  # of spinning, before a worker sleeps; some hundreds of microseconds
_GRABS_PER_SHARE = 32  # at most
_JOBS_BETWEEN_MOVES = 16
_STALLED_SHARE = 4  # waiting for more than one part in this many runs up a debt
_MOST_DEBT, _TIME_ALONE = 20_000_000, 1_000_000_000  # nanoseconds
_MASK_WORDS = 16  # of a cpu_set_t


class _Pool(IntEnum):
    # The job, which the owner writes before it opens the gate.
    KERNEL = 0
    SLOTS = 1
    OPERANDS = 2
    UNITS = 3
    SCRATCH = 4
    SCRATCH_BYTES = 5
    CORE = 6  # that the owner is on
    GATE = 7  # counts up: odd while workers may join
    INSIDE = _LINE  # workers past the gate
    OWNED = 2 * _LINE
    STARTED = 2 * _LINE + 1
    SLEEPERS = 2 * _LINE + 2
    DEBT = 2 * _LINE + 3
    LAST_STALL = 2 * _LINE + 4
    ALONE_UNTIL = 2 * _LINE + 5
    MUTEX = 3 * _LINE
    CONDITION = 4 * _LINE
    CURSORS = 5 * _LINE  # the next unit of each thread's share, a line apart


def new_pool(target: Target) -> int:
    """The address of a pool's state, which lasts as long as the process, like its workers."""
    libc = ctypes.CDLL(None)
    libc.calloc.restype = ctypes.c_void_p
    size = _Pool.CURSORS + _LINE * target.threads
    # Not Python's memory: a worker may still look at it while the interpreter shuts down.
    address = round_up(libc.calloc(size + _LINE, WORD), _LINE * WORD)
    # A child has no workers.
    os.register_at_fork(after_in_child=lambda: ctypes.memset(address, 0, size * WORD))
    return address


def monotonic_ns(function: Function) -> Value:
    moment = Pointer.to(function.allocate(I64.times(2)))
    function.call("clock_gettime", function.constant(I32, time.CLOCK_MONOTONIC), moment.address, result=I32)
    return moment[0] * 1_000_000_000 + moment[1]


def _core(function: Function) -> Value:
    return function.call("sched_getcpu", result=I32).to(I64)


def _leave_core(function: Function) -> None:
    """When no core is idle, Linux wakes a worker on its waker's, and may leave them to take turns there."""
    allowed, core = Pointer.to(function.allocate(I64.times(_MASK_WORDS))), _core(function)
    mask = function.constant(I32, 0), WORD * _MASK_WORDS, allowed.address
    is_known = (function.call("sched_getaffinity", *mask, result=I32) == 0) & (core >= 0)
    with function.if_(is_known & (core < 64 * _MASK_WORDS)):
        word = allowed[core >> 6]
        for bits in (word & ~(core.like(1) << (core & 63)), word):
            allowed[core >> 6] = bits
            function.call("sched_setaffinity", *mask, result=I32)


class ThreadPool:
    """Generates the code. It is linked to a `new_pool`, and starts workers at the first shared kernel."""

    def __init__(self, target: Target) -> None:
        self.target, self._knows_cores = target, "linux" in target.triple

    def functions(self) -> list[Function]:
        return [self._work(), self._worker(), self._share()]

    def _field(self, function: Function, field: int) -> Value:
        return linked_address(function, "pool") + WORD * field

    def _pause(self, function: Function) -> None:
        if self.target.is_x86:
            function.call("llvm.x86.sse2.pause")

    def _share_start(self, units: Value, thread: Value) -> Value:
        return (units * thread).binary("udiv", self.target.threads)

    def _work(self) -> Function:
        """work(thread): do units of the present job until none is left."""
        function, threads = Function("work", [I64]), self.target.threads
        (thread,), pool = function.arguments, Pointer.to(self._field(function, 0))
        units = pool[_Pool.UNITS]
        scratch = pool[_Pool.SCRATCH] + thread * pool[_Pool.SCRATCH_BYTES]
        least = larger(units.binary("udiv", threads * _GRABS_PER_SHARE), 1)
        for turn in function.range(0, threads):
            owner = (thread + turn).binary("urem", threads)
            cursor, end = pool + _Pool.CURSORS + owner * _LINE, self._share_start(units, owner + 1)
            with function.while_(lambda: cursor.atomic_load() < end):  # noqa: B023
                # Smaller towards the end, so that threads finish together.
                grab = larger((end - cursor.atomic_load()) >> 1, least)
                begin = cursor.atomic("add", grab)
                with function.if_(begin < end):
                    stop = smaller(begin + grab, end)
                    function.call(
                        pool[_Pool.KERNEL], pool[_Pool.SLOTS], pool[_Pool.OPERANDS], begin, stop, scratch
                    )
        return function

    def _worker(self) -> Function:
        function = Function("worker", [I64], I64)
        (thread,), pool = function.arguments, Pointer.to(self._field(function, 0))
        gate, mutex = pool + _Pool.GATE, self._field(function, _Pool.MUTEX)
        seen, idle, next_move = function.variable(0), function.variable(0), function.variable(0)
        with function.while_(lambda: thread > 0):
            now = gate.atomic_load()
            with function.if_(now != seen.value):
                seen.value, idle.value = now, 0
                if self._knows_cores:
                    with function.if_((_core(function) == pool[_Pool.CORE]) & (now >= next_move.value)):
                        next_move.value = now + 2 * _JOBS_BETWEEN_MOVES
                        _leave_core(function)
                with function.if_((now & 1) == 1):
                    (pool + _Pool.INSIDE).atomic("add", 1)
                    with function.if_(gate.atomic_load() == now):
                        function.call("work", thread)
                    (pool + _Pool.INSIDE).atomic("sub", 1)
            self._pause(function)
            idle.value += 1
            with function.if_(idle.value.binary("urem", _SPINS) == 0):
                function.call("sched_yield", result=I32)
            with function.if_(idle.value > _SPINS * _IDLE_ROUNDS):
                function.call("pthread_mutex_lock", mutex, result=I32)
                (pool + _Pool.SLEEPERS).atomic("add", 1)
                with function.if_(gate.atomic_load() == now):
                    function.call(
                        "pthread_cond_wait", self._field(function, _Pool.CONDITION), mutex, result=I32
                    )
                function.call("pthread_mutex_unlock", mutex, result=I32)
        function.return_(0)
        return function

    def _share(self) -> Function:
        """share(kernel, slots, operands, units, scratch, scratch_bytes): run a kernel on all threads."""
        function = Function("share", [I64] * 6)
        kernel, slots, operands, units, scratch, _ = function.arguments
        pool = Pointer.to(self._field(function, 0))
        mutex, condition = self._field(function, _Pool.MUTEX), self._field(function, _Pool.CONDITION)

        def work_alone() -> None:
            function.call(kernel, slots, operands, 0, units, scratch)
            function.return_()

        with function.if_(pool[_Pool.ALONE_UNTIL] != 0):
            with function.if_(monotonic_ns(function) < pool[_Pool.ALONE_UNTIL]):
                work_alone()
            pool[_Pool.ALONE_UNTIL] = 0
        with function.if_((pool + _Pool.OWNED).atomic("xchg", 1) == 1):
            work_alone()
        with function.if_(pool[_Pool.STARTED] == 0):
            pool[_Pool.STARTED] = 1
            function.call("pthread_mutex_init", mutex, 0, result=I32)
            function.call("pthread_cond_init", condition, 0, result=I32)
            handle = function.allocate(I64)
            for thread in function.range(1, self.target.threads):  # if one cannot start, others do its share
                function.call("pthread_create", handle, 0, function.address_of("worker"), thread, result=I32)
        for field, value in enumerate(function.arguments):
            pool[field] = value
        if self._knows_cores:
            pool[_Pool.CORE] = _core(function)
        for thread in function.range(0, self.target.threads):
            pool[thread * _LINE + _Pool.CURSORS] = self._share_start(units, thread)
        (pool + _Pool.GATE).atomic("add", 1)
        with function.if_((pool + _Pool.SLEEPERS).atomic_load() > 0):
            function.call("pthread_mutex_lock", mutex, result=I32)
            (pool + _Pool.SLEEPERS).atomic("xchg", 0)
            function.call("pthread_cond_broadcast", condition, result=I32)
            function.call("pthread_mutex_unlock", mutex, result=I32)
        function.call("work", 0)
        (pool + _Pool.GATE).atomic("add", 1)
        self._wait_for_workers(function, pool)
        (pool + _Pool.OWNED).atomic("xchg", 0)
        return function

    def _wait_for_workers(self, function: Function, pool: Pointer) -> None:
        waited, stalled_at = function.variable(0), function.variable(0)
        with function.while_(lambda: (pool + _Pool.INSIDE).atomic_load() > 0):
            self._pause(function)
            waited.value += 1
            with function.if_(waited.value == _OWNERS_SPINS):
                stalled_at.value = monotonic_ns(function)
            with function.if_(waited.value.binary("urem", _OWNERS_SPINS) == 0):
                function.call("sched_yield", result=I32)
        with function.if_(stalled_at.value != 0):
            now = monotonic_ns(function)
            repaid = (now - pool[_Pool.LAST_STALL]).binary("udiv", _STALLED_SHARE)
            # One long stall, such as a suspended process, is no evidence.
            debt = larger(pool[_Pool.DEBT] - repaid, 0) + smaller(now - stalled_at.value, _MOST_DEBT // 4)
            pool[_Pool.DEBT], pool[_Pool.LAST_STALL] = debt, now
            with function.if_(debt > _MOST_DEBT):
                pool[_Pool.ALONE_UNTIL] = now + _TIME_ALONE
