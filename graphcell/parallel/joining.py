"""`MPI_Init` waits for every rank, for ever if need be. A watchdog ends a wait that cannot succeed."""

from __future__ import annotations

import os
import signal
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphcell.backend.mpi import unlink_shared_memory

_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_TO_START = 2.0  # in which mpiexec, if it were still starting ranks, would start another
_PROXY = "hydra_pmi_proxy"  # the process of MPICH's mpiexec that starts the ranks of one machine


@contextmanager
def watchdog(wait_for_trouble: Callable[[], str]) -> Iterator[None]:
    """If the function returns during the block, its answer is printed and this process is killed.

    A death by signal ends the job. The function runs in a child, because `MPI_Init` keeps the GIL.
    """
    pid = os.getpid()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of forking beside threads
        child = os.fork()
    if child == 0:
        try:
            reason = wait_for_trouble()
            if os.getppid() == pid:
                os.write(2, f"{reason}\n".encode())
                unlink_shared_memory(pid)
                os.kill(pid, signal.SIGKILL)
        finally:
            os._exit(0)
    try:
        yield
    finally:
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def wait_for_a_missing_rank(rank_pid: int, expected: int) -> str:
    """Returns once MPICH's mpiexec has too few ranks left on this machine, or the rank itself has gone."""
    started, since = None, time.monotonic()
    while os.getppid() == rank_pid:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        if (running := _running_ranks()) != started:
            started, since = running, time.monotonic()
        elif 0 < len(running) < expected and time.monotonic() - since > _SECONDS_TO_START:
            break
    return "A rank has exited without joining the job, which therefore cannot start."


def _running_ranks() -> set[int]:
    """The children of the proxy from which this process descends, if there is one."""
    names, parents = {}, {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            name, _, fields = path.read_text(errors="replace").partition("(")[2].rpartition(")")
            state, parent, *_ = fields.split()
            if state != "Z":
                names[int(path.parent.name)], parents[int(path.parent.name)] = name, int(parent)
    ancestor = os.getpid()
    while ancestor in names and names[ancestor] != _PROXY:
        ancestor = parents[ancestor]
    return {pid for pid, parent in parents.items() if parent == ancestor and ancestor in names}
