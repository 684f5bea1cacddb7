"""`launch`: runs a function in several processes. Each of them runs this module as its program."""

from __future__ import annotations

import faulthandler
import functools
import pickle
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, TypeVar

from graphcell.parallel import processes
from graphcell.parallel.job import current_job
from graphcell.transforms.compiled import hide_own_frames
from graphcell.transforms.shipping import Shipment

R = TypeVar("R")

_MOST_PROCESSES = 1024


def launch(function: Callable[..., R], num_processes: int, args: Sequence[Any] = ()) -> list[R]:
    """Call `function(*args)` on each rank of a new job on this machine, and return the results by rank.

    The ranks get copies of all that the call refers to, and this process's context and random state.
    If one raises, the job ends and its exception is raised here. In a job that already has `num_processes`
    ranks, as a process alone has one, each rank makes the call itself.
    """
    if not callable(function):
        raise TypeError(f"launch needs a function to call, got {function!r}.")
    if not isinstance(num_processes, Integral) or isinstance(num_processes, bool):
        raise TypeError(f"num_processes must be an int, got {num_processes!r}.")
    if not 1 <= num_processes <= _MOST_PROCESSES:
        raise ValueError(f"num_processes must be from 1 to {_MOST_PROCESSES}, got {num_processes}.")
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple of the function's arguments, got {args!r}.")
    job = current_job()
    if job.size == num_processes:
        return job.all_gather(function(*args))
    if job.size > 1:
        raise RuntimeError(f"{num_processes} processes are asked for, inside a job that has {job.size}.")
    try:
        shipment, task = Shipment.pack(functools.partial(function, *args))
    except (TypeError, pickle.PicklingError) as error:
        error.add_note(
            "All that a launched function refers to is pickled. Make this object inside it instead."
        )
        raise
    try:
        answers = processes.run(__name__, int(num_processes), task)
    except processes.RankFailed as failure:
        raise _remote_error(failure, shipment) from None
    return [shipment.load_answer(answer) for answer in answers]


def _remote_error(failure: processes.RankFailed, shipment: Shipment) -> BaseException:
    text, pickled = pickle.loads(failure.report)
    account = f"Rank {failure.rank} raised this, which ended the job:\n{text}"
    with suppress(Exception):  # not every exception survives pickling
        error = shipment.load_answer(pickled)
        if isinstance(error, Exception | KeyboardInterrupt):
            error.add_note(account)
            return error
    return RuntimeError(account)


class _Rank:
    shipment = Shipment([])

    def work(self, task: bytes) -> bytes:
        faulthandler.enable()
        self.shipment, call = Shipment.unpack(task)
        current_job()
        return self.shipment.dump_answer(call())

    def report(self, error: BaseException) -> bytes:
        hide_own_frames(error)
        text, pickled = "".join(traceback.format_exception(error)).rstrip(), b""
        with suppress(Exception):
            pickled = self.shipment.dump_answer(error)
        return pickle.dumps((text, pickled))


if __name__ == "__main__":
    rank = _Rank()
    processes.serve(rank.work, rank.report)
