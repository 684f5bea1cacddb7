"""What the callbacks that watch one metric share: when they look, and which way is better."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from graphcell.nn import arguments
from graphcell.tensor.errors import warn
from graphcell.train.callback.base import Callback

_RISING = ("acc", "auc", "f1", "fmeasure", "precision", "recall")


class Monitor(Callback):
    """It looks after each validation within an epoch, and at the end of the epoch."""

    _monitors = _needs_to_look = True
    _state: ClassVar[tuple[str, ...]] = ()  # the attributes that a checkpoint keeps

    def __init__(self, monitor: str | None, mode: str, at_epoch_end: bool | None) -> None:
        self.monitor = arguments.instance(self, "monitor", monitor, str | None, "a metric's name")
        self.mode = arguments.choice(self, "mode", mode, ("min", "max", "auto"))
        if self.mode == "auto":
            name = (monitor or "").lower()
            self.mode = "max" if "loss" not in name and any(word in name for word in _RISING) else "min"
        self._at_epoch_end = at_epoch_end

    def _forget(self) -> None:
        """Be as before any run."""
        self._looked_at = -1  # a count of training batches

    def setup(self, trainer: Any, model: Any, stage: str) -> None:
        if stage == "fit" and not trainer._progress.batches_in_all:
            self._forget()

    @property
    def state_key(self) -> str:
        return f"{type(self).__name__}({self.monitor}, {self.mode})"

    def state_dict(self) -> dict[str, Any]:
        return {name.lstrip("_"): getattr(self, name) for name in (*self._state, "_looked_at")}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        for name in *self._state, "_looked_at":
            setattr(self, name, state_dict[name.lstrip("_")])

    def on_train_start(self, trainer: Any, model: Any) -> None:
        if self._at_epoch_end is False and self._needs_to_look and not trainer._training.validation.feeds:
            message = f"{type(self).__name__} is set to act only after a validation, and this fit has none."
            warn(message)

    def on_validation_end(self, trainer: Any, model: Any) -> None:
        is_due = trainer._validates_within_epochs if self._at_epoch_end is None else not self._at_epoch_end
        if is_due and trainer._stage == "fit" and not trainer.sanity_checking and not trainer.fast_dev_run:
            self._look(trainer)

    def on_train_epoch_end(self, trainer: Any, model: Any) -> None:
        if self._at_epoch_end is not False and not trainer.fast_dev_run:
            self._look(trainer)

    def _look(self, trainer: Any) -> None:
        raise NotImplementedError

    def _new_value(self, trainer: Any, strict: bool = True) -> float | None:
        """The metric, unless this callback has seen that value of it before."""
        value = trainer._monitored(self.monitor, type(self).__name__, strict)
        logged_at = trainer._metrics.table("logged_at").get(self.monitor, trainer._progress.batches_in_all)
        if value is None or logged_at == self._looked_at:
            return None
        self._looked_at = logged_at
        return float(value)

    def _badness(self, value: float) -> float:
        return math.inf if math.isnan(value) else value if self.mode == "min" else -value
