"""How contenders are checked against each other and timed."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from benchmarks.contenders import OURS

TURN = 0.2  # seconds of calls in a row
_SAMPLE = 1e-4  # calls shorter than this are timed several at a time
_VERY_SLOW = 1.0
_REST = 0.15  # seconds for the last contender's threads to stop spinning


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


def median_call(call: Callable[[], Any], seconds: float = TURN) -> float:
    """Calls it for so long, and at least twice unless it is very slow."""
    times: list[float] = []
    end, count = time.perf_counter() + seconds, 1
    while (start := time.perf_counter()) < end or (len(times) < 2 and start < end + _VERY_SLOW):
        for _ in range(count):
            call()
        times.append((time.perf_counter() - start) / count)
        count = max(1, int(_SAMPLE / times[-1]))
    return statistics.median_low(times)


def race(contenders: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """For contenders in this process: compare results, take turns, and give each one's best turn."""
    require_agreement({name: call() for name, call in contenders.items()})
    turns: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(_REST)
            turns[name].append(median_call(call))
    return {name: min(times) for name, times in turns.items()}


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
