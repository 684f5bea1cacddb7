"""What a workload is, and how contenders are checked against each other and timed."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

OURS = "graphcell"
_TURN = 0.25  # seconds of calls in a row
_REST = 0.15  # seconds for the last contender's threads to stop spinning


@dataclass(frozen=True)
class Result:
    """One figure per contender, lower being better."""

    figures: dict[str, float]
    unit: str = "s"
    notes: dict[str, str] = field(default_factory=dict)


Workload = Callable[[int], Result]  # takes the number of rounds
WORKLOADS: dict[str, Workload] = {}


def workload(function: Workload) -> Workload:
    """Register a function under its name. Its docstring is the title of its rows."""
    WORKLOADS[function.__name__] = function
    return function


class Disagreement(Exception):
    """A peer computed something else, so its time says nothing."""


def require_agreement(results: dict[str, Any], tolerance: float = 1e-4) -> None:
    """No peer may differ from graphcell by more than `tolerance` times its own largest value."""
    ours = np.asarray(results[OURS])
    for name, result in results.items():
        theirs = np.asarray(result)
        if theirs.shape != ours.shape:
            raise Disagreement(f"{name} gives shape {theirs.shape} and {OURS} gives {ours.shape}")
        error, scale = np.abs(ours - theirs).max(), np.abs(theirs).max()
        if not error <= tolerance * scale:
            raise Disagreement(f"{name} and {OURS} differ by {error:.3g}, on values up to {scale:.3g}")


def race(contenders: dict[str, Callable[[], Any]], rounds: int, flops: float = 0, checked: int = 1) -> Result:
    """Compare the first `checked` results, then take turns. Each figure is the best turn's median call."""
    require_agreement({name: [np.array(call()) for _ in range(checked)] for name, call in contenders.items()})
    turns: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(_REST)
            turns[name].append(_turn(call))
    best = {name: min(times) for name, times in turns.items()}
    notes = {name: f"worst turn {max(turns[name]) / best[name] - 1:+.0%}" for name in best}
    if flops:
        notes = {name: f"{flops / best[name] / 1e9:.0f} GFLOP/s, {note}" for name, note in notes.items()}
    return Result(best, notes=notes)


def _turn(call: Callable[[], Any]) -> float:
    times: list[float] = []
    end = time.perf_counter() + _TURN
    while (start := time.perf_counter()) < end or len(times) < 3:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
