"""MindSpore's callbacks that report on a run."""

from __future__ import annotations

import math
import time
from typing import Any

import numpy as np

from graphcell.nn import arguments
from graphcell.train.callback.base import Callback
from graphcell.train.callback.run_context import RunContext


def mean_loss(outputs: Any) -> float:
    """A step that scales its loss gives a tuple, with the loss first."""
    return float(
        np.mean(np.asarray(outputs[0] if isinstance(outputs, tuple | list) else outputs), dtype=float)
    )


class LossMonitor(Callback):
    """Prints the loss every `per_print_times` steps, and raises ValueError if it is NaN or infinite."""

    def __init__(self, per_print_times: int = 1) -> None:
        self._per_print_times = arguments.integer(self, "per_print_times", per_print_times, 0)

    def step_end(self, run_context: RunContext) -> None:
        run = run_context.original_args()
        if run.mode != "train" or run.net_outputs is None:  # as from a step that skipped its batch
            return
        loss, where = mean_loss(run.net_outputs), f"epoch: {run.cur_epoch_num} step: {run.cur_step_in_epoch}"
        if not math.isfinite(loss):
            raise ValueError(f"{where}. Invalid loss {loss}, terminating training.")
        if self._per_print_times and run.cur_step_num % self._per_print_times == 0:
            print(f"{where}, loss is {np.float32(loss)!s}", flush=True)

    def epoch_end(self, run_context: RunContext) -> None:
        run = run_context.original_args()
        if run.mode == "train" and run.eval_results:
            print(f"Eval result: epoch {run.cur_epoch_num}, metrics: {run.eval_results}", flush=True)


class TimeMonitor(Callback):
    """Prints how long each epoch took. It counts the steps itself, so it has no need of `data_size`."""

    def __init__(self, data_size: int | None = None) -> None:
        self.data_size = data_size

    def epoch_begin(self, run_context: RunContext) -> None:
        self._start, self._first_step = time.perf_counter(), run_context.original_args().cur_step_num

    def epoch_end(self, run_context: RunContext) -> None:
        taken = (time.perf_counter() - self._start) * 1000
        steps = max(run_context.original_args().cur_step_num - self._first_step, 1)
        print(f"epoch time: {taken:.3f} ms, per step time: {taken / steps:.3f} ms", flush=True)


class History(Callback):
    """Keeps each epoch's last loss under "net_output", and its metrics, in the lists of `history`."""

    def __init__(self) -> None:
        self.epoch: dict[str, list[int]] = {"epoch": []}
        self.history: dict[str, list[Any]] = {}

    def epoch_end(self, run_context: RunContext) -> None:
        run = run_context.original_args()
        self.epoch["epoch"].append(run.cur_epoch_num)
        for name, value in {"net_output": mean_loss(run.net_outputs), **run.get("eval_results", {})}.items():
            self.history.setdefault(name, []).append(value)
