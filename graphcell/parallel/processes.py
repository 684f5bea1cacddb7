"""Starts the processes of a job on this machine, and sees to it that they end.

The launcher and the ranks share a private folder. Each process that `mpiexec` starts is a *keeper*, which
forks the rank. It records how the rank ended, and kills it once the launcher lets go of a lock in the
folder, which the kernel does for a launcher that dies.
"""

from __future__ import annotations

import codecs
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from graphcell.extras import require
from graphcell.parallel.job import cores_for_each, without_job

_POLL_SECONDS = 0.05
_SECONDS_TO_EXIT = 4.0
_STREAMS = {"stdout": 1, "stderr": 2}
_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_THREAD_VARIABLES = ("GRAPHCELL_NUM_THREADS", "OMP_NUM_THREADS")
_OPEN_MPI_DEFAULTS = {  # it would refuse more ranks than cores, and bind each to one core
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}


class RankFailed(Exception):
    def __init__(self, rank: int, report: bytes) -> None:
        self.rank, self.report = rank, report


def run(module: str, size: int, task: bytes) -> list[bytes]:
    """Run `python -m module`, which must call `serve`, as `size` ranks. Gives what each answered.

    Raises `RankFailed` with the report of the first to fail, and `RuntimeError` if one dies.
    """
    command = [_mpiexec(), "-n", str(size), sys.executable, "-P", "-m", module]
    with ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix="graphcell-job-"))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        (folder / "task").write_bytes(task)
        lock = stack.enter_context(open(folder / "lock", "wb"))
        fcntl.lockf(lock, fcntl.LOCK_EX)
        relays = [_Relay(stack.enter_context(open(folder / name, "w+b")), name) for name in _STREAMS]
        for relay in relays:
            stack.callback(relay.forward)
        log = stack.enter_context(open(folder / "log", "wb"))
        # In a session of its own, Ctrl-C reaches only the launcher, which then ends the job.
        mpiexec = subprocess.Popen(
            [*command, folder],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=_environment(size),
            start_new_session=True,
        )
        stack.callback(_end, mpiexec, lock)
        answers = _watch(mpiexec, folder, size, relays)
        with suppress(subprocess.TimeoutExpired):
            mpiexec.wait(_SECONDS_TO_EXIT)
        return answers


def _mpiexec() -> str:
    require("mpi4py", "mpi")
    places = [os.path.join(sys.prefix, "bin"), os.environ.get("PATH", os.defpath)]
    found = shutil.which("mpiexec", path=os.pathsep.join(places))
    if found is None:
        raise RuntimeError('There is no mpiexec. In a clone of graphcell, run: pip install ".[mpi]"')
    return found


def _environment(size: int) -> dict[str, str]:
    threads = dict.fromkeys(_THREAD_VARIABLES, str(cores_for_each(size)))
    paths = os.pathsep.join(os.path.abspath(path) for path in sys.path)
    only_here = {"HYDRA_LAUNCHER": "fork", "HYDRA_RMK": "user"}  # even inside a scheduler's allocation
    return threads | _OPEN_MPI_DEFAULTS | without_job(os.environ) | only_here | {"PYTHONPATH": paths}


class _Relay:
    """Copies what the ranks append to a file into `sys.stdout` or `sys.stderr`, which may be a notebook's."""

    def __init__(self, file: BinaryIO, stream: str) -> None:
        self._file, self._stream = file, stream
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def forward(self) -> None:
        text, stream = self._decoder.decode(self._file.read()), getattr(sys, self._stream)
        if text and stream is not None:
            stream.write(text)
            stream.flush()


def _watch(
    mpiexec: subprocess.Popen[bytes], folder: Path, size: int, relays: Sequence[_Relay]
) -> list[bytes]:
    while True:
        has_exited = mpiexec.poll() is not None
        # In this order: a rank answers before it ends, and its death may make others fail.
        ended, failed, answered = (
            {int(path.stem): path for path in folder.glob(f"*.{kind}")}
            for kind in ("ended", "failed", "answer")
        )
        for relay in relays:
            relay.forward()
        if len(answered) == size:
            return [answered[rank].read_bytes() for rank in range(size)]
        for rank in sorted(ended.keys() - answered.keys()):
            raise RuntimeError(f"Rank {rank} of {size} {ended[rank].read_text()}, which ended the job.")
        for rank in sorted(failed, key=lambda rank: failed[rank].stat().st_mtime_ns):
            raise RankFailed(rank, failed[rank].read_bytes())
        if has_exited:
            log = (folder / "log").read_text(errors="replace")
            raise RuntimeError(f"mpiexec ended with status {mpiexec.returncode} before the ranks had.\n{log}")
        time.sleep(_POLL_SECONDS)


def _end(mpiexec: subprocess.Popen[bytes], lock: BinaryIO) -> None:
    lock.close()
    try:
        mpiexec.wait(_SECONDS_TO_EXIT)
    except subprocess.TimeoutExpired:
        mpiexec.kill()  # its proxy then kills the ranks
        mpiexec.wait()


# ---------------------------------------------------------------- in the started processes


def serve(work: Callable[[bytes], bytes], report: Callable[[BaseException], bytes]) -> None:
    """Fork the rank, which answers with `work(task)`, or else with the `report` of what that raised."""
    folder = Path(sys.argv[1])
    rank = next(os.environ[name] for name in _RANK_VARIABLES if name in os.environ)
    with open(folder / "lock", "rb") as lock:
        if child := os.fork():
            _keep(child, folder / f"{rank}.ended", lock)
            os._exit(0)
    for name, descriptor in _STREAMS.items():
        with open(folder / name, "ab") as file:
            os.dup2(file.fileno(), descriptor)
        getattr(sys, name).reconfigure(encoding="utf-8", line_buffering=True, write_through=False)
    try:
        kind, message = "answer", work((folder / "task").read_bytes())
    except BaseException as error:
        kind, message = "failed", report(error)
    for name in _STREAMS:
        with suppress(ValueError):  # the rank has closed it
            getattr(sys, f"__{name}__").flush()
    _publish(folder / f"{rank}.{kind}", message)
    while kind == "failed":  # leaving would make other ranks fail, and hide the cause
        signal.pause()


def _publish(path: Path, message: bytes) -> None:
    unfinished = path.with_name(f"{path.name}.part")
    unfinished.write_bytes(message)
    unfinished.rename(path)


def _keep(child: int, ending: Path, lock: BinaryIO) -> None:
    from graphcell.backend.mpi import unlink_shared_memory

    code = None
    while not _is_released(lock):
        if code is None and (waited := os.waitpid(child, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(waited[1])
            how = f"exited with status {code}" if code >= 0 else f"was killed by {_signal_name(-code)}"
            _publish(ending, how.encode())
            if code == 0 and ending.with_suffix(".answer").exists():
                return
        time.sleep(_POLL_SECONDS)
    if code is None:
        unlink_shared_memory(child)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    time.sleep(4 * _POLL_SECONDS)  # when one keeper goes, mpiexec kills the others
    shutil.rmtree(ending.parent, ignore_errors=True)
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)  # what the rank has started


def _signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def _is_released(lock: BinaryIO) -> bool:
    try:
        fcntl.lockf(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
