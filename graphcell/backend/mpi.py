"""The communicator on MPI. mpi4py finds the library and starts it, and generated code calls it by address.

Only point-to-point messages are used, each tagged with its subject. So a group needs no setting up, ranks
that are out of step find out, and a rank that has to wait can give up its core.
"""

from __future__ import annotations

import ctypes
import os
import re
import zlib
from contextlib import suppress
from enum import IntEnum
from typing import Any

import numpy as np

from graphcell.backend.cpu.linking import Library
from graphcell.backend.cpu.records import WORD
from graphcell.backend.cpu.target import host_target
from graphcell.backend.deadlocks import DeadlockWatch, Wait
from graphcell.backend.llvm.functions import Function
from graphcell.backend.llvm.pointers import Pointer
from graphcell.backend.llvm.types import I32, I64
from graphcell.backend.llvm.values import Value, smaller
from graphcell.ir.primitives.messages import FAREWELL, Route
from graphcell.ir.values import NDArray

_TAGS = 32767  # as many as every MPI has
_LARGEST_MESSAGE = 1 << 30  # MPI counts in 32 bits
_STATUS_WORDS = 8  # room for any MPI's `MPI_Status`
_EAGER_POLLS = 2000  # a millisecond or two, after which a rank sleeps between its polls
_LONGEST_NAP = 1000  # microseconds


class _Table(IntEnum):
    """One route, in bytes. A `_Message` follows for each receive, and then for each send."""

    TAG = 0
    RECEIVES = 1
    MESSAGES = 2
    DATA_BYTES = 3
    # What the rank gives to itself.
    OWN_SOURCE = 4
    OWN_TARGET = 5
    OWN_BYTES = 6


class _Message(IntEnum):
    PEER = 0
    OFFSET = 1
    BYTES = 2


class _State(IntEnum):
    EXCHANGES = 0
    BYTES_SENT = 1
    HAS_FAILED = 2
    FAILED_PEER = 3
    FAILED_TAG = 4
    AWAITED = 5  # 0, or the peer plus the job's size times the `messages` of a `Wait`


def _tag(subject: str) -> int:
    return 0 if subject == FAREWELL else 1 + zlib.crc32(subject.encode()) % _TAGS


class MpiCommunicator:
    """See `Communicator`. It must live as long as any code that was compiled for it."""

    def __init__(self, mpi: Any) -> None:
        self._mpi, self._world = mpi, mpi.COMM_WORLD.Dup()  # the user's own messages cannot meet ours
        self._world.Set_errhandler(mpi.ERRORS_RETURN)
        self.rank, self.size = self._world.rank, self._world.size
        self._state = np.zeros(len(_State), np.int64)
        # How many messages it has asked of each rank, and sent to each.
        self._asked, self._sent = np.zeros((2, self.size), np.int64)
        self._watch = DeadlockWatch(self._world, self._present_wait, self._sent.item, self._give_up)
        self._cycle: list[int] = []
        self._library = Library([self._exchange_function()], host_target())
        self.function = self._library["exchange"]
        self._call = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3)(self.function)

    @property
    def exchanges(self) -> int:
        return self._state.item(_State.EXCHANGES)

    @property
    def bytes_sent(self) -> int:
        return self._state.item(_State.BYTES_SENT)

    def table(self, route: Route, itemsize: int) -> NDArray:
        receives, sends = (
            [
                (peer, start * itemsize + done, min(count * itemsize - done, _LARGEST_MESSAGE))
                for peer, start, count in pieces
                for done in range(0, count * itemsize or 1, _LARGEST_MESSAGE)
                if peer != self.rank
            ]
            for pieces in (route.receives, route.sends)
        )
        is_for_all = len({self.rank, *[piece.peer for piece in route.receives]}) == self.size
        if not is_for_all and self._mpi.Query_thread() == self._mpi.THREAD_MULTIPLE:
            self._watch.start()
        own = [piece for piece in (*route.sends, *route.receives) if piece.peer == self.rank]
        copy = (own[0].start, own[1].start, own[1].size) if own else (0, 0, 0)
        data_bytes = sum(nbytes for *_, nbytes in sends) if route.is_data else 0
        words = [_tag(route.subject), len(receives), len(receives) + len(sends), data_bytes]
        words += [elements * itemsize for elements in copy]
        return np.array(words + [word for message in receives + sends for word in message], np.int64)

    def exchange(self, route: Route, source: NDArray, target: NDArray) -> None:
        table = self.table(route, source.itemsize)
        if self._call(table.ctypes.data, source.ctypes.data, target.ctypes.data):
            self.require_in_step(route.subject)

    def require_in_step(self, subject: str) -> None:
        if not self._state[_State.HAS_FAILED]:
            return
        peer, has_left = self._state[_State.FAILED_PEER], self._state[_State.FAILED_TAG] == _tag(FAREWELL)
        problem = f"rank {peer} {'has finished' if has_left else 'did something else'}"
        if self._cycle:
            problem = f"the ranks {self._cycle} are in different groups, and each waits for the next"
        raise RuntimeError(
            f"The ranks are out of step: rank {self.rank} is at {subject}, but {problem}. "
            "Every rank must make the same collectives, in the same order and with the same shapes. "
            "Reading a Parameter that a plan has sliced is one. The job cannot go on."
        ) from None

    def close(self) -> None:
        """Every rank must call it, after its last exchange."""
        self._watch.close()

    def _present_wait(self) -> Wait | None:
        messages, peer = divmod(self._state.item(_State.AWAITED), self.size)
        return Wait(self.rank, peer, messages) if messages and not self._state[_State.HAS_FAILED] else None

    def _give_up(self, cycle: list[int]) -> None:
        self._cycle, self._state[_State.HAS_FAILED] = cycle, 1

    # ---------------------------------------------------------------- native code

    def _exchange_function(self) -> Function:
        """exchange(table, source, target) -> 1 if this or an earlier one has failed, and else 0"""
        function, mpi = Function("exchange", [I64] * 3, I64), self._mpi
        address, source, target = function.arguments
        table = Pointer.to(address)
        state, asked, sent = (
            Pointer.to(function.as_value(array.ctypes.data))
            for array in (self._state, self._asked, self._sent)
        )
        tag, receives, count = table[_Table.TAG], table[_Table.RECEIVES], table[_Table.MESSAGES]
        with function.if_(state[_State.HAS_FAILED] != 0):
            function.return_(1)
        state[_State.EXCHANGES] += 1
        state[_State.BYTES_SENT] += table[_Table.DATA_BYTES]
        status = function.call("calloc", count + _STATUS_WORDS, WORD, result=I64)
        requests = status + _STATUS_WORDS * WORD

        def message(k: Value) -> Pointer:
            return table + len(_Table) + k * len(_Message)

        def fail_if(is_wrong: Value, k: Value, seen: Value | int = -1) -> None:
            # Requests may still be open, so their memory is not freed.
            with function.if_(is_wrong):
                state[_State.HAS_FAILED], state[_State.FAILED_TAG] = 1, seen
                state[_State.FAILED_PEER] = message(k)[_Message.PEER]
                function.return_(1)

        def post(name: str, k: Value, buffer: Value, tag: Value | int) -> None:
            peer, offset, nbytes = (message(k)[field] for field in _Message)
            arguments = buffer + offset, nbytes, mpi.BYTE.handle, peer, tag, self._world.handle
            fail_if(self._call_mpi(function, name, *arguments, requests + k * WORD) != 0, k)

        for k in function.range(0, receives):
            post("MPI_Irecv", k, target, mpi.ANY_TAG)
            asked[message(k)[_Message.PEER]] += 1
        for k in function.range(receives, count):
            post("MPI_Isend", k, source, tag)
            sent[message(k)[_Message.PEER]] += 1
        own = target + table[_Table.OWN_TARGET], source + table[_Table.OWN_SOURCE], table[_Table.OWN_BYTES]
        function.call("memcpy", *own, result=I64)
        for k in function.range(0, count):
            with function.if_(k < receives):
                peer = message(k)[_Message.PEER]
                state[_State.AWAITED] = asked[peer] * self.size + peer
            has_failed = self._wait(function, requests + k * WORD, status, state)
            state[_State.AWAITED] = 0
            seen = Pointer.to(status, I32)[self._tag_position()].to(I64)
            fail_if(has_failed, k)
            fail_if((k < receives) & (seen != tag), k, seen)
        function.call("free", status)
        function.return_(0)
        return function

    def _wait(self, function: Function, request: Value, status: Value, state: Pointer) -> Value:
        """Gives whether the wait failed. `MPI_Wait` would spin for as long as the peer takes."""
        is_done = Pointer.to(function.allocate(I32), I32)
        error, polls = function.variable(0), function.variable(0)

        def is_pending() -> Value:
            code = self._call_mpi(function, "MPI_Test", request, is_done.address, status)
            error.value = code.to(I64) | state[_State.HAS_FAILED]  # which the watch may set
            return (error.value == 0) & (is_done[0] == 0)

        with function.while_(is_pending):
            polls.value += 1
            with function.if_(polls.value <= _EAGER_POLLS):
                function.call("sched_yield", result=I32)
            with function.if_(polls.value > _EAGER_POLLS):
                function.call("usleep", smaller(polls.value - _EAGER_POLLS, _LONGEST_NAP).to(I32), result=I32)
        return error.value != 0

    def _call_mpi(self, function: Function, name: str, *arguments: Value | int) -> Value:
        """Handles are ints in one MPI and pointers in another. In a register, 64 bits serve for both."""
        address = ctypes.cast(ctypes.CDLL(self._mpi.__file__)[name], ctypes.c_void_p).value
        assert address is not None
        return function.call(function.as_value(address), *arguments, result=I32)

    def _tag_position(self) -> int:
        """Where this MPI keeps the tag among the ints of a status."""
        status = self._mpi.Status()
        status.tag = _TAGS
        return np.frombuffer(status.tomemory(), np.int32).tolist().index(_TAGS)


def unlink_shared_memory(pid: int) -> None:
    """Remove the names of MPICH's files that a process has mapped. It would leave them if it were killed."""
    with suppress(OSError), open(f"/proc/{pid}/maps", errors="replace") as maps:
        for path in set(re.findall(r" (/dev/shm/mpich_\w+)$", maps.read(), re.MULTILINE)):
            with suppress(FileNotFoundError):
                os.unlink(path)
