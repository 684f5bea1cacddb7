"""The progress bar."""

from __future__ import annotations

import functools
import math
import threading
import time
from typing import Any

from graphcell.nn import arguments
from graphcell.train.callback.base import Callback

_SECONDS_BETWEEN_DRAWS = 0.5


@functools.cache
def _bar_class() -> Any:
    from tqdm import tqdm

    # tqdm's own defaults would leave a thread and a semaphore behind.
    bar = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar.set_lock(threading.RLock())  # type: ignore[attr-defined]
    return bar


class ProgressBar(Callback):
    """tqdm's bar on rank 0, with the loss and the metrics logged with `prog_bar=True`.

    It is drawn every `refresh_rate` batches, and at most twice a second.
    """

    def __init__(self, refresh_rate: int = 1) -> None:
        self.refresh_rate = arguments.integer(self, "refresh_rate", refresh_rate, 0)
        self._bar: Any = None
        self._loss: Any = None
        self._done, self._next_draw = 0, 0.0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bar": None}

    def _begin(self, trainer: Any, title: str, done: int, total: float) -> None:
        if not self.refresh_rate or not trainer.is_global_zero:
            return
        self._done, known = done, None if total == math.inf else total
        if self._bar is None:
            self._bar = _bar_class()(desc=title, total=known, initial=done, dynamic_ncols=True, unit="batch")
        else:
            self._bar.set_description(title, refresh=False)
            self._bar.total, self._bar.initial = known, 0
            self._bar.reset()

    def _count(self, trainer: Any) -> None:
        self._done += 1
        if (
            self._bar is not None
            and self._done % self.refresh_rate == 0
            and time.monotonic() >= self._next_draw
        ):
            self._draw(trainer)

    def _draw(self, trainer: Any) -> None:
        loss = {"loss": float(self._loss)} if getattr(self._loss, "size", 0) == 1 else {}
        self._bar.n = self._done
        self._bar.set_postfix(loss | trainer.progress_bar_metrics)
        self._next_draw = time.monotonic() + _SECONDS_BETWEEN_DRAWS

    def on_train_epoch_start(self, trainer: Any, model: Any) -> None:
        done = trainer._progress.batches_in_epoch
        self._begin(trainer, f"Epoch {trainer.current_epoch}", done, trainer.num_training_batches)

    def on_train_batch_end(self, trainer: Any, model: Any, output: Any, *batch: Any) -> None:
        self._loss = output.get("loss") if isinstance(output, dict) else None
        self._count(trainer)

    def on_validation_start(self, trainer: Any, model: Any) -> None:
        if trainer._stage != "fit":
            counts = trainer._batch_counts[trainer._phase]
            self._begin(trainer, trainer._stage.capitalize(), 0, math.inf if None in counts else sum(counts))

    def on_validation_batch_end(self, trainer: Any, *step: Any) -> None:
        if trainer._stage != "fit":
            self._count(trainer)

    def teardown(self, trainer: Any, *rest: Any) -> None:
        if self._bar is not None:
            self._draw(trainer)
            self._bar.close()
        self._bar = self._loss = None

    on_test_start = on_predict_start = on_validation_start
    on_test_batch_end = on_predict_batch_end = on_validation_batch_end
    on_train_end = on_exception = teardown
