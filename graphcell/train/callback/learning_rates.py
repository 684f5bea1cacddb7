"""Callbacks that read or set learning rates."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcell.nn import arguments
from graphcell.train.callback.base import Callback
from graphcell.train.callback.run_context import RunContext


class LearningRateMonitor(Callback):
    """Logs each group's rate, as "lr-SGD" or "lr-SGD/pg2", before each "step" or "epoch"."""

    def __init__(self, logging_interval: str | None = None) -> None:
        interval = logging_interval or "step"
        self.logging_interval = arguments.choice(self, "logging_interval", interval, ("step", "epoch"))
        self.lrs: dict[str, list[float]] = {}

    def on_train_epoch_start(self, trainer: Any, model: Any) -> None:
        if self.logging_interval == "epoch":
            self._log(trainer, model)

    def on_train_batch_start(self, trainer: Any, model: Any, *batch: Any) -> None:
        if self.logging_interval == "step":
            self._log(trainer, model)

    def _log(self, trainer: Any, model: Any) -> None:
        kinds = [type(optimizer).__name__ for optimizer in trainer.optimizers]
        for index, optimizer in enumerate(trainer.optimizers):
            earlier = kinds[:index].count(kinds[index])
            stem = f"lr-{kinds[index]}" + (f"-{earlier}" if earlier else "")
            for number, group in enumerate(optimizer.param_groups, 1):
                name = stem if len(optimizer.param_groups) == 1 else f"{stem}/pg{number}"
                rate = group["lr"]
                if not isinstance(rate, int | float):
                    rate = np.asarray(group.rate_at(optimizer.global_step)).item()
                self.lrs.setdefault(name, []).append(float(rate))
                model.log(name, rate)


class LearningRateScheduler(Callback):
    """After each step, sets each group's rate to `learning_rate_function(rate, cur_step_num)`."""

    def __init__(self, learning_rate_function: Callable[[float, int], float]) -> None:
        self.learning_rate_function = arguments.function(
            self, "learning_rate_function", learning_rate_function
        )

    def on_train_step_end(self, run_context: RunContext) -> None:
        run = run_context.original_args()
        for group in run.optimizer.param_groups:
            group["lr"] = self.learning_rate_function(group["lr"], run.cur_step_num)
