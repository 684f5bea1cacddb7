"""One contender in a process of its own. It reads requests and writes replies, one line of JSON each."""

import ctypes
import gc
import importlib
import itertools
import json
import os
import re
import signal
import sys
import time
import traceback
from typing import Any

import numpy as np

from benchmarks.contenders import CONTENDERS
from benchmarks.harness import median_call
from benchmarks.workloads import WORKLOADS

_CHECKED_STEPS = 3
_PR_SET_PDEATHSIG = 1


class Session:
    def __init__(self, name: str) -> None:
        self.contender = CONTENDERS[name]
        self.module = importlib.import_module(f"benchmarks.contenders.{self.contender.module}")

    def version(self) -> str:
        return self.module.VERSION

    def prepare(self, name: str, size: int, path: str) -> dict[str, float] | None:
        """Build a workload, and save its first results at `path`. None if the contender has no part."""
        self.runner = self.call = None
        gc.collect()
        workload = WORKLOADS[name]
        batches, before = workload.batches(size), _memory("VmRSS")
        try:
            self.runner = runner = self.module.build(workload, self.contender.variant)
        except NotImplementedError:
            return None
        batches = [tuple(map(runner.to_tensor, batch)) for batch in batches]
        call, first, cycle = runner.call, batches[0], itertools.cycle(batches)
        self.call = (lambda: call(*next(cycle))) if workload.optimizer else (lambda: call(*first))

        start, results = time.perf_counter(), [call(*first)]
        seconds = time.perf_counter() - start
        # On one batch the loss falls quickly, so a wrong gradient or update shows.
        results += [call(*first) for _ in range(_CHECKED_STEPS - 1 if workload.optimizer else 0)]
        np.save(path, [runner.to_numpy(x[0] if isinstance(x, tuple | list) else x) for x in results])
        return {"first_call": seconds, "peak": _memory("VmHWM"), "growth": _memory("VmHWM") - before}

    def turn(self, seconds: float) -> float:
        return median_call(self.call, seconds)


def _memory(field: str) -> float:
    """In MiB."""
    with open("/proc/self/status", encoding="ascii") as status:
        return int(re.search(rf"{field}:\s*(\d+)", status.read())[1]) / 1024


def serve(name: str) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # so as not to outlive the command
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints goes to the log
    session: Any = None
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            session = session or Session(name)
            reply = {"result": getattr(session, method)(*arguments)}
        except Exception as error:
            traceback.print_exc()
            reply = {"error": f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
