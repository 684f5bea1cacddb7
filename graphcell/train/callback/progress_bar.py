"""The progress bar."""

from __future__ import annotations

import functools
import math
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any

from graphcell.nn import arguments
from graphcell.train.callback.base import Callback


@functools.cache
def _tqdm() -> Any:
    from tqdm import tqdm

    # tqdm's own defaults would leave a thread and a semaphore behind.
    bar = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar.set_lock(threading.RLock())  # type: ignore[attr-defined]
    return bar


def _can_redraw() -> bool:
    stream = sys.stderr
    is_notebook = type(stream).__module__.startswith("ipykernel")
    return is_notebook or (hasattr(stream, "isatty") and stream.isatty())


class _Bar:
    """One line of a terminal, drawn over and over."""

    seconds_between_draws = 0.5

    def __init__(self) -> None:
        self._bar: Any = None

    def begin(self, title: str, done: int, total: float | None) -> None:
        if self._bar is None:
            self._bar = _tqdm()(desc=title, total=total, initial=done, dynamic_ncols=True, unit="batch")
        else:
            self._bar.set_description(title, refresh=False)
            self._bar.total, self._bar.initial = total, 0
            self._bar.reset()

    def draw(self, done: int, values: Mapping[str, float]) -> None:
        self._bar.n = done
        self._bar.set_postfix(values)

    def close(self) -> None:
        self._bar.close()


class _Lines:
    """For a log file, which keeps every line."""

    seconds_between_draws = 30.0

    def begin(self, title: str, done: int, total: float | None) -> None:
        self._start = time.monotonic()
        self._settings = {"prefix": title, "initial": done, "total": total, "unit": "batch", "ncols": 0}

    def draw(self, done: int, values: Mapping[str, float]) -> None:
        postfix = ", ".join(f"{name}={value:.4g}" for name, value in values.items())
        line = _tqdm().format_meter(
            n=done, elapsed=time.monotonic() - self._start, postfix=postfix, **self._settings
        )
        print(line, file=sys.stderr, flush=True)

    def close(self) -> None:
        pass


class ProgressBar(Callback):
    """tqdm's bar on rank 0, with the loss and the metrics logged with `prog_bar=True`.

    It is drawn every `refresh_rate` batches, and at most twice a second. Where standard error is neither a
    terminal nor a notebook, it prints a line every 30 seconds and one at the end.
    """

    def __init__(self, refresh_rate: int = 1) -> None:
        self.refresh_rate = arguments.integer(self, "refresh_rate", refresh_rate, 0)
        self._display: _Bar | _Lines | None = None
        self._caller_can_redraw = False
        self._output: Any = None
        self._done, self._next_draw = 0, 0.0

    def __getstate__(self) -> dict[str, Any]:
        """A worker's output is passed on to the caller's."""
        return vars(self) | {"_display": None, "_caller_can_redraw": _can_redraw()}

    def _begin(self, trainer: Any, title: str, done: int, total: float) -> None:
        if not self.refresh_rate or not trainer.is_global_zero:
            return
        if self._display is None:
            self._display = _Bar() if self._caller_can_redraw or _can_redraw() else _Lines()
            self._next_draw = time.monotonic() + self._display.seconds_between_draws
        self._done = done
        self._display.begin(title, done, None if total == math.inf else total)

    def _draw(self, trainer: Any) -> None:
        if self._display is None:
            return
        loss: Any = self._output.get("loss") if isinstance(self._output, dict) else None
        values = {"loss": float(loss)} if getattr(loss, "size", 0) == 1 else {}
        self._display.draw(self._done, values | trainer.progress_bar_metrics)
        self._next_draw = time.monotonic() + self._display.seconds_between_draws

    def on_train_epoch_start(self, trainer: Any, model: Any) -> None:
        done = trainer._progress.batches_in_epoch
        self._begin(trainer, f"Epoch {trainer.current_epoch}", done, trainer.num_training_batches)

    def on_train_batch_end(self, trainer: Any, model: Any, output: Any, *batch: Any) -> None:
        self._output = output
        self._done += 1
        if time.monotonic() >= self._next_draw and self._done % (self.refresh_rate or 1) == 0:
            self._draw(trainer)

    def on_validation_start(self, trainer: Any, model: Any) -> None:
        if not trainer._is_fitting:
            counts = trainer._batch_counts[trainer._phase]
            self._begin(trainer, trainer._stage.capitalize(), 0, math.inf if None in counts else sum(counts))

    def on_validation_batch_end(self, trainer: Any, model: Any, *step: Any) -> None:
        if not trainer._is_fitting:
            ProgressBar.on_train_batch_end(self, trainer, model, None)

    def on_train_end(self, trainer: Any, *rest: Any) -> None:
        self._draw(trainer)
        if self._display is not None:
            self._display.close()
        self._display = self._output = None

    def teardown(self, trainer: Any, *rest: Any) -> None:
        if not trainer._is_fitting:  # as it is when a hook has called `validate`
            ProgressBar.on_train_end(self, trainer)

    on_test_start = on_predict_start = on_validation_start
    on_test_batch_end = on_predict_batch_end = on_validation_batch_end
    on_exception = on_train_end
