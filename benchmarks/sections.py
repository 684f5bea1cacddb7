"""The measurements. A section yields a row for each workload: a column's figure, or why there is none."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from benchmarks.contenders import OURS
from benchmarks.harness import TURN, Disagreement, require_agreement
from benchmarks.processes import Failed, Worker
from benchmarks.workloads import WORKLOADS, Workload

Row = dict[str, Any]
Rows = Iterator[tuple[str, Row]]
_MODELS = ("mlp", "lenet", "lstm", "gpt", "resnet_train", "resnet", "minilm", "distilgpt2")
_TRAINING = _MODELS[:5]
_LARGE = ("gemm", "gelu_norm", "gpt", "resnet_train", "resnet", "minilm")
_PEERS = ("torch.compile", "MindSpore", "JAX", "PyTorch", "ORT")  # the slowest to compile first
_LENGTHS = (1024, 2048, 4096, 8192)
_HOPELESS = {1: 8, 2: 3}  # after so many turns, a peer this many times as slow as another gets no more


@dataclass
class Options:
    names: Sequence[str]  # none means each section's own choice
    peers: Sequence[str] | None  # likewise
    threads: int
    rounds: int
    timeout: float
    versions: dict[str, str] = field(default_factory=dict)

    def workloads(self, default: Sequence[str]) -> list[Workload]:
        return [WORKLOADS[name] for name in self.names or default]

    def contenders(self, *default: str) -> list[str]:
        return [OURS, *(default if self.peers is None else self.peers)]

    def worker(self, name: str = OURS, threads: int | None = None, cache: str | None = None) -> Worker:
        return Worker(name, threads or self.threads, self.timeout, cache)


def _attempt(measure: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return measure(*arguments)
    except Failed as error:
        return f"failed: {error}"


def _checked(workload: Workload, prepared: dict[str, Any]) -> Row:
    """The figures of those that agree with graphcell."""
    row = {name: found for name, found in prepared.items() if found is not None}
    ours = row[OURS]
    for name, found in row.items():
        if not isinstance(found, str):
            try:
                if not isinstance(ours, str):
                    require_agreement({OURS: ours[1], name: found[1]}, workload.tolerance)
                row[name] = found[0]
            except Disagreement as error:
                row[name] = f"disagrees: {error}"
    return row


def _take_turns(workers: dict[str, Worker], rounds: int) -> Row:
    """The median call of each one's best turn and of its worst."""
    turns: dict[str, list[float]] = {name: [] for name in workers}
    failures = {}
    for round_ in range(rounds):
        peers = {name: min(times) for name, times in turns.items() if times and name in _PEERS}
        limit = _HOPELESS.get(min(round_, 2), 0) * min(peers.values(), default=0)
        for name, worker in workers.items():
            if name in failures or peers.get(name, 0) > limit:
                continue
            if isinstance(found := _attempt(worker.ask, "turn", TURN), str):
                failures[name] = found
            else:
                turns[name].append(found)
    return {name: failures.get(name) or {"best": min(t), "worst": max(t)} for name, t in turns.items()}


def speed(options: Options) -> Rows:
    """Every workload, beside every peer."""
    names = options.contenders(*_PEERS)
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        workers = {name: stack.enter_context(options.worker(name)) for name in names}
        for workload in options.workloads([name for name, each in WORKLOADS.items() if each.target]):
            jobs = {name: pool.submit(_attempt, worker.prepare, workload) for name, worker in workers.items()}
            row = _checked(workload, {name: job.result() for name, job in jobs.items()})
            ready = {name: workers[name] for name, found in row.items() if not isinstance(found, str)}
            options.versions |= {name: worker.ask("version") for name, worker in ready.items()}
            yield workload.name, row | _take_turns(ready, options.rounds)


def _in_fresh_worker(worker: Worker, workload: Workload, size: int | None = None) -> Any:
    with worker:
        return _attempt(worker.prepare, workload, size)


def first_call(options: Options) -> Rows:
    """The first call in a fresh process with empty caches, and graphcell's with a full one."""
    for workload in options.workloads(_MODELS):
        prepared = {}
        for name in options.contenders("JAX", "torch.compile"):
            with tempfile.TemporaryDirectory() as cache:
                for column in (name, f"{name}, warm") if name == OURS else (name,):
                    prepared[column] = _in_fresh_worker(options.worker(name, cache=cache), workload)
        yield workload.name, _checked(workload, prepared)


def memory(options: Options) -> Rows:
    """Peak resident memory of a fresh process that compiles a training step and takes three."""
    for workload in options.workloads(_TRAINING):
        prepared = {}
        for name in options.contenders("PyTorch"):
            with tempfile.TemporaryDirectory() as cache:
                prepared[name] = _in_fresh_worker(options.worker(name, cache=cache), workload)
        yield workload.name, _checked(workload, prepared)


def _side_by_side(workers: dict[str, Worker], workload: Workload, sizes: Sequence[int], rounds: int) -> Row:
    row = {
        name: _attempt(worker.prepare, workload, size) for (name, worker), size in zip(workers.items(), sizes)
    }
    ready = {name: worker for name, worker in workers.items() if not isinstance(row[name], str)}
    times = _take_turns(ready, rounds)
    return row | {
        name: found if isinstance(found, str) else row[name][0] | found for name, found in times.items()
    }


def threads(options: Options) -> Rows:
    """graphcell on one thread and on all."""
    with options.worker(threads=1) as one, options.worker() as several:
        for workload in options.workloads(_LARGE):
            workers = {"one": one, "all": several}
            yield workload.name, _side_by_side(workers, workload, [workload.size] * 2, options.rounds)


def crowded(options: Options) -> Rows:
    """graphcell on one thread and on all, while as many other processes keep every core busy."""
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        with options.worker(threads=1) as one, options.worker() as several:
            for workload in options.workloads(("lenet", "gpt", "minilm")):
                workers = {"one": one, "all": several}
                yield workload.name, _side_by_side(workers, workload, [workload.size] * 2, options.rounds)
    finally:
        for process in busy:
            process.kill()
            process.wait()


def batch(options: Options) -> Rows:
    """graphcell's time and memory at the usual batch and at ten times that."""
    for workload in options.workloads(_TRAINING):
        with options.worker() as usual, options.worker() as tenfold:
            sizes = workload.size, 10 * workload.size
            yield workload.name, _side_by_side({"usual": usual, "tenfold": tenfold}, workload, sizes, 2)


def attention(options: Options) -> Rows:
    """Memory for training one attention layer, against the length of the sequence."""
    workload = WORKLOADS["attention"]
    for length in _LENGTHS:
        names = options.contenders("PyTorch")
        prepared = {name: _in_fresh_worker(options.worker(name), workload, length) for name in names}
        yield str(length), _checked(workload, prepared)


def imports(options: Options) -> Rows:
    """The best time of an interpreter that only imports a package."""

    def seconds(package: str) -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", f"import {package}"], check=True)
        return time.perf_counter() - start

    packages = "numpy", "graphcell"
    rounds = [[seconds(package) for package in packages] for _ in range(2 * options.rounds)]
    yield "import", {package: {"best": min(times)} for package, times in zip(packages, zip(*rounds))}


SECTIONS = {
    section.__name__: section
    for section in (speed, first_call, memory, threads, crowded, batch, attention, imports)
}
