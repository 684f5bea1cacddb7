"""Starts workers and talks to them. A worker is suspended between requests, so its threads cannot spin."""

import contextlib
import json
import os
import pathlib
import select
import signal
import subprocess
import sys
import tempfile
from typing import Any, Self

import numpy as np

from benchmarks.contenders import CONTENDERS
from benchmarks.workloads import Workload

ROOT = pathlib.Path(__file__).parent.parent
OUTPUT = ROOT / "build" / "benchmarks"
_THREAD_SETTINGS = ("GRAPHCELL_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_CACHE_SETTINGS = ("GRAPHCELL_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR")


class Failed(Exception):
    """A contender gave no figure."""


class Worker:
    """It starts with the first request, and again after it has died or run out of time."""

    def __init__(self, name: str, threads: int, timeout: float, cache: str | None = None) -> None:
        self.name, self.threads, self.timeout = name, threads, timeout
        self._cache = pathlib.Path(cache or OUTPUT / "cache" / name)
        self._process: subprocess.Popen[str] | None = None

    def _start(self) -> subprocess.Popen[str]:
        contender = CONTENDERS[self.name]
        python = ROOT / contender.environment / "bin" / "python" if contender.environment else sys.executable
        if not os.path.exists(python):
            raise Failed(f"not installed: run `make {contender.environment}`")
        for folder in (OUTPUT, self._cache):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        settings = dict.fromkeys(_THREAD_SETTINGS, str(self.threads))
        settings |= dict.fromkeys((*_CACHE_SETTINGS, "BENCHMARK_CACHE"), str(self._cache))
        settings |= {"BENCHMARK_VARIANT": contender.variant}
        settings["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
        with open(OUTPUT / f"{self.name}.log", "a", encoding="utf-8") as log:
            process = subprocess.Popen(
                [python, "-m", "benchmarks.worker", self.name],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=OUTPUT,
                env=os.environ | settings,
                text=True,
                process_group=0,
            )
        os.sched_setaffinity(process.pid, sorted(os.sched_getaffinity(0))[: self.threads])
        return process

    def ask(self, *request: Any) -> Any:
        process = self._process = self._process or self._start()
        os.killpg(process.pid, signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=process.stdin, flush=True)
        is_ready = select.select([process.stdout], [], [], self.timeout)[0]
        if not is_ready or not (line := process.stdout.readline()):
            self.close()
            raise Failed(
                f"ended with status {process.returncode}" if is_ready else f"over {self.timeout:g} s"
            )
        os.killpg(process.pid, signal.SIGSTOP)
        reply = json.loads(line)
        if "error" in reply:
            raise Failed(reply["error"])
        return reply["result"]

    def prepare(
        self, workload: Workload, size: int | None = None
    ) -> tuple[dict[str, float], np.ndarray] | None:
        """Figures on the first calls, and their results."""
        with tempfile.NamedTemporaryFile(suffix=".npy") as file:
            figures = self.ask("prepare", workload.name, size or workload.size, file.name)
            return figures and (figures, np.load(file.name))

    def close(self) -> None:
        if self._process is not None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()
            self._process = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
