"""The processes that run one program together, and how a process joins them."""

from __future__ import annotations

import atexit
import os
import pickle
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from graphcell import context
from graphcell.backend.cpu import target
from graphcell.extras import require
from graphcell.ir.primitive import EAGER, contents
from graphcell.ir.primitives import messages
from graphcell.ir.primitives.messages import Communicator, connection
from graphcell.ir.values import Array, NDArray

if TYPE_CHECKING:
    from graphcell.backend.mpi import MpiCommunicator

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_MEMBER = "GRAPHCELL_JOB_MEMBER"  # its process id: a child inherits the variables above, but is no rank
_SECONDS_FOR_OUTPUT = 0.3  # to reach the terminal, before an abort cuts it off
_SECONDS_TO_JOIN = 4.0
_SECONDS_FOR_PEERS = 2.0  # to raise an error that has the user's line


class Job:
    """This process's view of its job, from `current_job`. All ranks must call the methods, in one order.

    It is number `rank` of `size`, and `local_rank` of the `local_size` on this machine. A process alone is a
    job of one.
    """

    def __init__(self, communicator: Communicator | None = None, neighbours: Sequence[int] = (0,)) -> None:
        self._communicator, self._neighbours = communicator, neighbours
        self.rank, self.size = (communicator.rank, communicator.size) if communicator else (0, 1)
        self.local_rank, self.local_size = neighbours.index(self.rank), len(neighbours)

    @property
    def bytes_sent(self) -> int:
        """What this rank has sent to others so far, in collectives on tensors and arrays."""
        return self._communicator.bytes_sent if self._communicator else 0

    def barrier(self, subject: str = "a barrier") -> None:
        """Wait for every rank. They must all give the same `subject`."""
        self._gather(subject, np.empty(0, np.uint8), [0] * self.size)

    def broadcast(self, value: Any, root: int = 0) -> Any:
        """The `value` of rank `root`, which may be anything that pickles."""
        if isinstance(root, bool) or not isinstance(root, Integral) or root not in range(self.size):
            raise ValueError(f"The root must be one of the {self.size} ranks, got {root!r}.")
        return self._share(f"a broadcast from rank {root}", value if self.rank == root else None)[root]

    def all_gather(self, value: Any) -> list[Any]:
        """Every rank's `value`, which may be anything that pickles."""
        return self._share("an all_gather of objects", value)

    def all_reduce(self, array: Any, combine: str = "sum") -> NDArray:
        """The elementwise "sum", "prod", "max" or "min" of the ranks' arrays."""
        if combine not in messages.COMBINATIONS:
            raise ValueError(f"combine must be one of {', '.join(messages.COMBINATIONS)}, got {combine!r}.")
        array = np.asarray(array)
        array = array.astype(array.dtype.newbyteorder("="))
        if self.size == 1:
            return array
        with EAGER.active():
            return contents(messages.all_reduce(Array(array), range(self.size), combine))

    def _share(self, subject: str, value: Any) -> list[Any]:
        if self.size == 1:
            return [value]
        import cloudpickle

        own = np.frombuffer(cloudpickle.dumps(value), np.uint8)
        counts = self._gather(subject, np.array([own.size], np.int64), [1] * self.size).tolist()
        parts = np.split(self._gather(subject, own, counts), np.cumsum(counts)[:-1])
        return [value if rank == self.rank else pickle.loads(part.data) for rank, part in enumerate(parts)]

    def _gather(self, subject: str, own: NDArray, counts: Sequence[int]) -> NDArray:
        if self._communicator is None:
            return own
        everyones = np.empty(sum(counts), own.dtype)
        route = messages.gathering(subject, range(self.size), counts, is_data=False)
        self._communicator.exchange(route, own, everyones)
        return everyones

    def __reduce__(self) -> tuple[Any, ...]:
        """In another process, it stands for that one's job."""
        return current_job, ()

    def __repr__(self) -> str:
        return f"<Job: rank {self.rank} of {self.size}>"


_joined: list[Job] = []


def current_job() -> Job:
    """The job of this process. Under `mpiexec` or `srun`, the first call waits for all ranks to join."""
    if not _joined:
        size = _announced_size()
        _joined.append(_join_unless_hopeless(size) if size > 1 else Job())
    return _joined[0]


def _announced_size() -> int:
    if os.environ.get(_MEMBER, str(os.getpid())) != str(os.getpid()):
        return 1
    sizes = (os.environ.get(name, "") for name in _SIZE_VARIABLES)
    return next((int(size) for size in sizes if size.isdecimal()), 1)


def without_job(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment for the processes of another job."""
    prefixes = ("PMI_", "PMIX_", "OMPI_COMM_", "SLURM_", _MEMBER)
    return {name: value for name, value in environment.items() if not name.startswith(prefixes)}


def _join_unless_hopeless(size: int) -> Job:
    """MPICH's mpiexec would not notice a rank that has exited without joining."""
    from graphcell.parallel.joining import wait_for_a_missing_rank, watchdog

    pid, here = os.getpid(), os.environ.get("MPI_LOCALNRANKS", "")
    is_watched = here.isdecimal() and int(here) > 1 and "mpi4py.MPI" not in sys.modules
    with watchdog(lambda: wait_for_a_missing_rank(pid, int(here))) if is_watched else nullcontext():
        return _join(size)


def _join(size: int) -> Job:
    from graphcell.backend.mpi import MpiCommunicator, unlink_shared_memory

    mpi = require("mpi4py.MPI", "mpi")
    world = mpi.COMM_WORLD
    if world.size != size:
        raise RuntimeError(
            f"{size} processes were started, but MPI sees {world.size}. Use the mpiexec of the MPI that "
            f"mpi4py loads ({mpi.get_vendor()[0]}), or give srun an --mpi option that suits it, such as pmi2."
        )
    os.environ[_MEMBER] = str(os.getpid())
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    here = world.Split_type(mpi.COMM_TYPE_SHARED)
    neighbours = dict(here.allgather((world.rank, cores)))
    here.Free()
    _take_share_of_cores(sum(not cores.isdisjoint(theirs) for theirs in neighbours.values()))
    connection.communicator = communicator = MpiCommunicator(mpi)
    job = Job(communicator, sorted(neighbours))
    job.barrier()
    unlink_shared_memory(os.getpid())  # every rank has it mapped by now
    atexit.register(_leave, job, communicator, mpi, os.getpid())
    os.register_at_fork(after_in_child=_forget)
    _show_in_context(job)
    return job


def cores_for_each(ranks: int) -> int:
    return max(target.usable_cores() // ranks, 1)


def _take_share_of_cores(rivals: int) -> None:
    if not os.environ.get("GRAPHCELL_NUM_THREADS"):
        os.environ["GRAPHCELL_NUM_THREADS"] = str(cores_for_each(rivals))
        target.host_target.cache_clear()


def _show_in_context(job: Job) -> None:
    """As defaults too, so that resetting the context keeps them."""
    context._PARALLEL_DEFAULTS.update(device_num=job.size, global_rank=job.rank)
    asked = context._parallel.device_num
    context.set_auto_parallel_context(device_num=job.size if asked == 1 else asked, global_rank=job.rank)
    context._settings.version += 1


def require_matching_context() -> None:
    """In a job, `device_num` and `global_rank` cannot name another rank's program to run."""
    job, settings = current_job(), context._parallel
    if job.size > 1 and (settings.device_num, settings.global_rank) != (job.size, job.rank):
        raise RuntimeError(
            f"The parallel context has device_num={settings.device_num} and global_rank="
            f"{settings.global_rank}, but this process is rank {job.rank} of {job.size}. Leave them unset."
        )


def _forget() -> None:
    """A forked child, such as a data loader, is alone."""
    _joined[:] = [Job()]
    connection.communicator = None


# ---------------------------------------------------------------- the end of a job


def _abort_on_error() -> None:
    """Otherwise a rank that raises would exit or wait in `MPI_Finalize`, while others wait for it."""
    previous, pid = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        previous(kind, error, traceback)
        if os.getpid() != pid:
            return
        if not _joined:
            _join_or_die()
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi is not None and not mpi.Is_finalized():
            _abort(mpi, f"Rank {mpi.COMM_WORLD.rank} raised {kind.__name__}, which ends the job.")

    sys.excepthook = hook


def _join_or_die() -> None:
    """Only a member can abort a job. If the others are slow to join, a death by signal ends it too."""
    from graphcell.parallel.joining import watchdog

    def wait() -> str:
        time.sleep(_SECONDS_TO_JOIN)
        return "A rank raised an exception before the job had started, which ends it."

    sys.stdout.flush()
    with watchdog(wait), suppress(ImportError, RuntimeError):
        current_job()


def _abort(mpi: Any, reason: str) -> NoReturn:
    sys.stdout.flush()
    print(reason, file=sys.stderr, flush=True)
    time.sleep(_SECONDS_FOR_OUTPUT)
    mpi.COMM_WORLD.Abort(1)
    os._exit(1)


def _leave(job: Job, communicator: MpiCommunicator, mpi: Any, pid: int) -> None:
    """A last barrier. A rank that waits for anything else from this one gets it instead, and raises."""
    if os.getpid() == pid and not mpi.Is_finalized():
        try:
            job.barrier(messages.FAREWELL)
        except RuntimeError as error:
            time.sleep(_SECONDS_FOR_PEERS)
            _abort(mpi, str(error))
        communicator.close()


if _announced_size() > 1:
    _abort_on_error()
