"""Ends training once a metric has stopped improving."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from graphcell.nn import arguments
from graphcell.train import weights
from graphcell.train.callback.monitoring import Monitor
from graphcell.train.logged import Score


class EarlyStopping(Monitor):
    """Stops after `patience` looks in a row at which `monitor` has not improved by more than `min_delta`.

    It also stops at a value that is not finite, better than `stopping_threshold` or worse than
    `divergence_threshold`. The mode "auto" is "max" for names such as "val_acc", and otherwise "min".
    As in MindSpore, only values better than `baseline` count, and `restore_best_weights` undoes the rest.
    """

    _state = ("wait_count", "stopped_epoch", "best_score", "_last", "_best_weights")

    def __init__(
        self,
        monitor: str = "eval_loss",
        min_delta: float = 0.0,
        patience: int = 3,
        verbose: bool = False,
        mode: str = "auto",
        strict: bool = True,
        check_finite: bool = True,
        stopping_threshold: float | None = None,
        divergence_threshold: float | None = None,
        check_on_train_epoch_end: bool | None = None,
        baseline: float | None = None,
        restore_best_weights: bool = False,
    ) -> None:
        name = arguments.instance(self, "monitor", monitor, str, "a metric's name")
        super().__init__(name, mode, check_on_train_epoch_end)
        self.min_delta = abs(arguments.finite(self, "min_delta", min_delta))
        self.patience = arguments.integer(self, "patience", patience, 0)
        self.verbose, self.strict, self.check_finite = verbose, strict, check_finite
        self.stopping_threshold, self.divergence_threshold = stopping_threshold, divergence_threshold
        self.baseline, self.restore_best_weights = baseline, restore_best_weights
        self._forget()

    def _forget(self) -> None:
        super()._forget()
        worst = math.inf if self.mode == "min" else -math.inf
        self.wait_count = self.stopped_epoch = 0
        self.best_score = Score(worst if self.baseline is None else self.baseline)
        self._last: float | None = None
        self._best_weights: dict[str, Any] | None = None

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.best_score = Score(self.best_score)

    def on_train_start(self, trainer: Any, model: Any) -> None:
        """A run that was killed just as it stopped does not go on."""
        super().on_train_start(trainer, model)
        trainer.should_stop |= trainer.ckpt_path is not None and self._reason() is not None

    def _look(self, trainer: Any) -> None:
        if (value := self._new_value(trainer, self.strict)) is None:
            return
        self._last = value
        self.wait_count += 1
        if self._badness(value) < self._badness(self.best_score) - self.min_delta:
            self.best_score, self.wait_count = Score(value), 0
            if self.restore_best_weights:
                self._best_weights = weights.arrays_of(trainer.get_model())
        if (reason := self._reason()) is not None:
            trainer.should_stop, self.stopped_epoch = True, trainer.current_epoch
            if self._best_weights is not None:
                weights.load(trainer.get_model(), self._best_weights)
            if self.verbose and trainer.is_global_zero:
                print(f"Stopping early: {self.monitor} {reason}. Its best value is {self.best_score:.6g}.")

    def _reason(self) -> str | None:
        if self._last is None:
            return None
        badness = self._badness(self._last)
        if self.check_finite and not math.isfinite(self._last):
            return f"is {self._last}"
        if self.stopping_threshold is not None and badness < self._badness(self.stopping_threshold):
            return f"has passed {self.stopping_threshold}"
        if self.divergence_threshold is not None and badness > self._badness(self.divergence_threshold):
            return f"is worse than {self.divergence_threshold}"
        if self.wait_count >= max(self.patience, 1):
            return f"has not improved {self.wait_count} times"
        return None
