"""Whole training steps: their speed, their first call and their memory."""

import time

import psutil

from benchmarks.harness import OURS, Result, in_fresh_process, race, require_agreement, workload
from benchmarks.networks import LENET, MLP, Problem, graphcell_step, torch_step

_STEPS = {OURS: graphcell_step, "PyTorch": torch_step}


def _steady(problem: Problem, rounds: int) -> Result:
    contenders = {name: make(problem) for name, make in _STEPS.items()}
    return race(contenders | {"PyTorch, fused Adam": torch_step(problem, fused=True)}, rounds, checked=5)


@workload
def mlp(rounds: int) -> Result:
    """training step of 784-512-512-10, batch 128, Adam (target: 1x PyTorch)"""
    return _steady(MLP, rounds)


@workload
def lenet(rounds: int) -> Result:
    """training step of LeNet, batch 64, Adam (target: 2x PyTorch)"""
    return _steady(LENET, rounds)


def _first_step(contender: str) -> tuple[float, float]:
    step = _STEPS[contender](LENET)
    start = time.perf_counter()
    loss = step()
    return time.perf_counter() - start, loss


@workload
def first_step(rounds: int) -> Result:
    """LeNet's first training step in a fresh process, compilation included (target: 3 s)"""
    runs = [{name: in_fresh_process(_first_step, name) for name in _STEPS} for _ in range(min(rounds, 3))]
    require_agreement({name: loss for name, (_, loss) in runs[0].items()})
    return Result({name: min(run[name][0] for run in runs) for name in _STEPS})


def _resident(contender: str, steps: int) -> tuple[float, float, list[float]]:
    step, process = _STEPS[contender](LENET), psutil.Process()
    losses = [step() for _ in range(100)]
    settled = process.memory_info().rss
    for _ in range(steps - len(losses)):
        step()
    return settled / 2**20, process.memory_info().rss / 2**20, losses[:5]


@workload
def memory(rounds: int, steps: int = 10_000) -> Result:
    """resident memory of a fresh process after 10,000 LeNet steps (target: no growth)"""
    runs = {name: in_fresh_process(_resident, name, steps) for name in _STEPS}
    require_agreement({name: losses for name, (_, _, losses) in runs.items()})
    notes = {name: f"{end - settled:+.2f} MiB since step 100" for name, (settled, end, _) in runs.items()}
    return Result({name: end for name, (_, end, _) in runs.items()}, "MiB", notes)
