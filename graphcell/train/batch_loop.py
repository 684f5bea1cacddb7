"""The steps of one training epoch. All of this runs between two native calls, so it makes few calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from graphcell.tensor.errors import warn
from graphcell.tensor.tensor import Tensor
from graphcell.train.batches import sample_count
from graphcell.train.hooks import END_EPOCH, overridden
from graphcell.train.logged import Recorder, Tallies, log_returned
from graphcell.train.optimization import Optimization
from graphcell.train.run import Run

_NO_BATCH = object()


class BatchLoop:
    def __init__(self, run: Run, optimization: Optimization, recorder: Recorder, count: int | None) -> None:
        """`count` is the epoch's number of batches, if that is known."""
        self._run, self._trainer, self._progress = run, run.trainer, run.trainer._progress
        self._optimization, self._recorder, self._count = optimization, recorder, count
        self._on_batch_start = run.everyone.caller("on_batch_start", 0)
        self._on_train_batch_start = run.everyone.caller("on_train_batch_start", 2, optional=[0])
        self._on_train_batch_end = run.loggers_of_metrics.caller("on_train_batch_end", 3, optional=[0])
        self._on_batch_end = run.everyone.caller("on_batch_end", 0)
        self._monitors = run.monitors.caller("on_train_batch_end", 3, optional=[0])
        summarises = overridden(run.model, "training_epoch_end") is not None
        self._keeps_outputs = summarises or run.everyone.take_an_argument("on_train_epoch_end")
        self._has_row = False  # of a step's values
        self.outputs: list[Any] = []
        self.was_ended_by_hook = False
        self.has_idle_rank = False  # in the present step

    def run(
        self, batches: Iterator[Any], wants_to_stop: Callable[[], bool], after_step: Callable[[], None] | None
    ) -> bool:
        """Whether the epoch came to its end."""
        progress, receive, is_alone = self._progress, self._run.receiver(), self._run.ranks.size == 1
        while True:
            index, stops, size = progress.batches_in_epoch, wants_to_stop(), 0
            is_last = index == self._count
            batch = _NO_BATCH if stops and not is_last else next(batches, _NO_BATCH)
            if batch is not _NO_BATCH and not stops:
                batch = receive(batch)
                if self._on_batch_start:
                    self._on_batch_start()
                if self._on_train_batch_start and self._on_train_batch_start(batch, index) == END_EPOCH:
                    batches, self.was_ended_by_hook = iter(()), True
                else:
                    size = sample_count(batch)
            total, stops = (size, stops) if is_alone else self._agree(size, stops)
            if stops or not total:
                break
            self._step(batch, size, total)
            self.has_idle_rank = False
            if after_step:
                after_step()
        if not self._has_row:
            self._write_step()
        return not stops or (is_last and not total)

    def _agree(self, size: int, stops: bool) -> tuple[int, bool]:
        """The samples that the ranks have for this step, and whether any stops. So none is left waiting."""
        ranks = self._run.ranks
        total, working, stopping = ranks.totals(size, size > 0, stops)
        is_uneven = 0 < working < ranks.size and not stopping
        if is_uneven and ranks.follow_a_plan:
            warn("A sharded plan needs a batch on every rank, so the epoch ends.")
            return 0, False
        self.has_idle_rank = is_uneven
        return total, bool(stopping)

    def _step(self, batch: Any, size: int, total: int) -> None:
        """A `size` of 0 says that this rank has run out of batches."""
        run, progress, optimization = self._run, self._progress, self._optimization
        index, metrics = progress.batches_in_epoch, self._trainer._metrics
        update = progress.batches_since_update + 1 >= optimization.window or index + 1 == self._count
        if size:
            output = optimization.learn(batch, index, size / total, update)
        else:
            batch = output = None
            optimization.keep_up(update)
        progress.batches_in_all += 1
        progress.batches_in_epoch += 1
        progress.batches_since_update += 1
        self._recorder.samples += size
        if type(output) is dict:
            log_returned(run.model, output)
        output = _as_dict(output)
        if run.entries:
            metrics.defer(self._recorder, size, progress.batches_in_all)
        if update:
            optimization.count_update(on_plateau=False)
        if size:
            if self._keeps_outputs and output is not None:
                self.outputs.append(output)
            if self._on_train_batch_end:
                self._on_train_batch_end(output, batch, index)
            if self._on_batch_end:
                self._on_batch_end()
            if run.entries:
                metrics.defer(self._recorder, size, progress.batches_in_all)
        if update and progress.updates % self._trainer.log_every_n_steps == 0:
            self._write_step()
        elif run.ranks.size > 1 or not index:  # a wrong entry is reported at once
            self._step_values()
        if update and optimization.schedules:
            optimization.step_schedulers("step", progress.updates, on_plateau=True)
        if self._monitors:
            self._monitors(output, batch, index)

    def _step_values(self) -> Tallies:
        """Of the latest step, reduced over the ranks."""
        self._trainer._metrics.settle()
        is_latest = self._recorder.step_at == self._progress.batches_in_all
        return self._run.publish(self._recorder.step if is_latest else {})

    def _write_step(self) -> None:
        self._run.write(self._step_values())
        self._has_row = True


def _as_dict(output: Any) -> Any:
    """Hooks get a bare loss as {"loss": loss}, as in Lightning."""
    if isinstance(output, list):
        return list(map(_as_dict, output))
    return {"loss": output} if isinstance(output, Tensor) else output
