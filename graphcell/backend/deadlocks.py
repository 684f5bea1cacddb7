"""Finds ranks that wait for each other in a cycle, by Chandy, Misra and Haas's probes.

That takes three ranks in different groups: two that share a group see each other's messages. A rank that has
waited a while sends a probe to the rank that it waits for. That one passes it on if it has yet to send the
message, and cannot because it waits too. A probe that comes home proves a deadlock, whatever the timing.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

_SECONDS_BETWEEN_LOOKS = 0.5


class Wait(NamedTuple):
    rank: int
    peer: int
    messages: int  # how many the peer must have sent to the rank, in the whole job, for the wait to end


Probe = tuple[Wait, ...]  # the waits that it has followed


class DeadlockWatch:
    """A thread that calls `found` with the ranks of a cycle. It uses MPI only while its rank waits."""

    def __init__(
        self,
        world: Any,
        present_wait: Callable[[], Wait | None],
        sent_to: Callable[[int], int],
        found: Callable[[list[int]], None],
    ) -> None:
        self._world, self._present_wait, self._sent_to, self._found = (
            world.Dup(),
            present_wait,
            sent_to,
            found,
        )
        self._thread = threading.Thread(target=self._watch, name="graphcell-deadlocks", daemon=True)
        self._is_closing = threading.Event()
        self._requests: list[Any] = []
        self._probes_sent, self._probes_received = [0] * world.size, 0

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        """Every rank must call it. MPI wants all messages received before it ends."""
        self._is_closing.set()
        if self._thread.is_alive():
            self._thread.join()
        for _ in range(sum(self._world.alltoall(self._probes_sent)) - self._probes_received):
            self._world.recv()
        for request in self._requests:
            request.wait()

    def _watch(self) -> None:
        seen = reported = None
        while not self._is_closing.wait(_SECONDS_BETWEEN_LOOKS):
            earlier, seen = seen, self._present_wait()
            if seen is None or seen != earlier:
                continue
            if seen != reported:
                reported = seen
                self._send((seen,))
            while (message := self._world.improbe()) is not None:
                self._probes_received += 1
                if cycle := self._follow(message.recv()):
                    self._found(cycle)
                    return

    def _follow(self, probe: Probe) -> list[int] | None:
        wait = self._present_wait()  # read first, so that what is unsent below has to come after it
        if wait is None or self._sent_to(probe[-1].rank) >= probe[-1].messages:
            return None
        ranks = [each.rank for each in probe]
        if wait.rank not in ranks:
            self._send((*probe, wait))
        return ranks if wait == probe[0] else None

    def _send(self, probe: Probe) -> None:
        self._requests = [request for request in self._requests if not request.Test()]
        self._requests.append(self._world.isend(probe, probe[-1].peer))
        self._probes_sent[probe[-1].peer] += 1
