"""The epochs of a `fit`. A checkpoint from the end of any batch or epoch resumes exactly there."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from graphcell.tensor.errors import warn
from graphcell.train import random_state, weights
from graphcell.train.batch_loop import BatchLoop
from graphcell.train.feeds import Batches
from graphcell.train.fit_validation import FitValidation
from graphcell.train.hooks import overridden
from graphcell.train.logged import Recorder, Tally, log_returned
from graphcell.train.optimization import Optimization
from graphcell.train.run import Run
from graphcell.train.serialization.matching import assign
from graphcell.train.training_data import TrainingData


class FitLoop:
    optimization: Optimization  # from `configure` on

    def __init__(self, run: Run) -> None:
        self._run, self._trainer, self._progress = run, run.trainer, run.trainer._progress
        self.data = TrainingData(run)
        self.validation = FitValidation(run, self.data)
        self._recorder = Recorder(run.entries, training=True)
        self._batches: BatchLoop | None = None
        self._order: dict[str, Any] | None = None  # what decided the order of this epoch's batches
        self._resumed: Mapping[str, Any] | None = None  # this rank's saved state, until the first epoch
        self._deadline = None if run.trainer._seconds is None else time.monotonic() + run.trainer._seconds

    @property
    def has_idle_rank(self) -> bool:
        return self._batches is not None and self._batches.has_idle_rank

    def configure(self) -> None:
        run, progress = self._run, self._progress
        self.optimization = Optimization(run)
        self._trainer.optimizers = self.optimization.optimizers
        self._trainer.lr_scheduler_configs = self.optimization.schedules
        if run.ranks.size > 1:
            parameters = [*run.model.get_parameters(), *self.optimization.trained_parameters()]
            run.ranks.copy_first(list(dict.fromkeys(parameters)))
            key = run.ranks.broadcast(random_state.stream_key())
            random_state.branch_stream(key, run.ranks.rank if run.ranks.sums_gradients else 0)
        # An earlier fit may have been cut short, and its optimizers are gone.
        if progress.epoch_is_over:
            progress.begin_next_epoch()
        progress.batches_in_epoch = progress.batches_since_update = 0

    def train(self) -> None:
        run = self._run
        run.everyone.call("on_fit_start")
        if self._resumed is not None:
            self.data.load_state_dict(self._resumed["data"])
            self.validation.load_state_dict(self._resumed["validation"])
        run.everyone.call("on_pretrain_routine_start")
        run.everyone.call("on_pretrain_routine_end")
        if self._trainer.num_sanity_val_steps and not self._progress.batches_in_all and self.validation.feeds:
            self.validation.check_sanity(self._generators())
        self.validation.interval()  # refuses a wrong one now
        run.everyone.call("on_train_start")
        if self._resumed is not None:
            random_state.restore(self._generators(), self._resumed["random"])
        while self._goes_on() and self._epoch():
            self._progress.begin_next_epoch()
        for name in "on_train_end", "on_fit_end":
            run.everyone.call(name)
            run.write(run.publish_summary(self._recorder))

    # ---------------------------------------------------------------- when to stop

    def _wants_to_stop(self) -> bool:
        trainer, progress = self._trainer, self._progress
        if 0 <= trainer.max_steps <= progress.updates:
            return True
        return (
            (trainer.should_stop or (self._deadline is not None and time.monotonic() > self._deadline))
            and progress.epoch >= (trainer.min_epochs or 0)
            and progress.updates >= (trainer.min_steps or 0)
        )

    def _goes_on(self) -> bool:
        most = self._trainer.max_epochs
        if (most is not None and 0 <= most <= self._progress.epoch) or not self._trainer.limit_train_batches:
            return False
        # One that was saved after its last batch still has to be validated.
        is_due = self._resumed is not None and self._progress.batches_in_epoch == self.data.feed.count
        return is_due or not self._run.ranks.totals(self._wants_to_stop())[0]

    # ---------------------------------------------------------------- one epoch

    def _epoch(self) -> bool:
        """Whether it ran to its end."""
        progress, optimization = self._progress, self.optimization
        with closing(self._reenter_epoch() if progress.batches_in_epoch else self._begin_epoch()) as batches:
            self._resumed = None
            validate = functools.partial(self.validation.run_if_due, at_epoch_end=False)
            if progress.batches_in_epoch:
                validate()
            self._batches = loop = BatchLoop(self._run, optimization, self._recorder, self.data.feed.count)
            is_whole = loop.run(
                batches, self._wants_to_stop, validate if self.validation.interval() else None
            )
        is_empty = is_whole and not progress.batches_in_epoch
        if is_empty and not self._run.ranks.totals(loop.was_ended_by_hook)[0]:
            used_up = ": it is an iterator, and is used up" if self.data.feed.is_single_use else ""
            warn(f"Training stops, since the loader gives no batch{used_up}.")
            return False
        if optimization.skipped_every_batch:
            warn("training_step has returned None for every batch, so nothing is trained. Return the loss.")
        if is_whole:
            if progress.batches_since_update:
                optimization.flush()
                optimization.count_update()
            self.validation.run_if_due(at_epoch_end=True)
            optimization.step_schedulers("epoch", progress.epoch + 1, on_plateau=False)
            progress.epoch_is_over = True
        self._end_epoch(loop.outputs)
        return is_whole

    def _begin_epoch(self) -> Batches:
        self._recorder = Recorder(self._run.entries, training=True)
        if self.data.reload_if_due():
            self.validation.reload()
        feed = self.data.feed
        self._call_first_hooks()
        feed.agree_on_order()
        self._order = {"random": random_state.states(self._generators()), "loader": feed.state_dict()}
        return feed.batches(self._progress.epoch)

    def _reenter_epoch(self) -> Batches:
        """The first hooks run again, for what they do to the model's Python state, but change no numbers."""
        assert self._resumed is not None
        model, optimization, saved, feed = self._run.model, self.optimization, self._resumed, self.data.feed
        arrays, state = weights.arrays_of(model), optimization.state_dict()
        self._recorder.epoch = {name: Tally(**fields) for name, fields in saved["tallies"].items()}
        self._recorder.samples = saved["samples"]
        self._call_first_hooks()
        assign([*weights.matched(model, arrays, strict=False), *optimization.matched(state)])
        optimization.load_settings(state)
        optimization.load_accumulated(saved["gradients"])
        self._order = order = saved["order"]
        generators = self._generators()
        random_state.restore(generators, order["random"])
        feed.load_state_dict(order["loader"])
        batches = feed.batches(self._progress.epoch, skip=self._progress.batches_in_epoch)
        random_state.restore(generators, saved["random"])
        return batches

    def _call_first_hooks(self) -> None:
        run = self._run
        run.everyone.call("on_epoch_start")
        run.everyone.call("on_train_epoch_start")
        run.write(run.publish_summary(self._recorder))
        self.optimization.prepare()

    def _end_epoch(self, outputs: list[Any]) -> None:
        run, recorder, progress = self._run, self._recorder, self._progress
        run.share_statistics()
        row = dict(run.publish(recorder.epoch))
        if (summarise := overridden(run.model, "training_epoch_end")) is not None:
            log_returned(run.model, summarise(outputs) if outputs else None)
            row |= run.publish_summary(recorder)
        run.loggers_of_metrics.call("on_train_epoch_end", optional=[outputs])
        run.loggers_of_metrics.call("on_epoch_end")
        row |= run.publish_summary(recorder)
        run.write(row)
        run.tell_loggers("save")
        if progress.epoch_is_over:
            self.optimization.step_schedulers("epoch", progress.epoch + 1, on_plateau=True)
        run.monitors.call("on_train_epoch_end", optional=[outputs])
        run.monitors.call("on_epoch_end")

    # ---------------------------------------------------------------- state

    def _generators(self) -> random_state.Generators:
        return self._run.generators() | self.data.feed.generators("train") | self.validation.generators()

    def state_dict(self, together: bool = True) -> dict[str, Any]:
        """Unless `together`, no other rank takes part, and the state has only this one's own part."""
        if not hasattr(self, "optimization"):
            return {}
        ranks = self._run.ranks
        self._trainer._metrics.settle()
        own = self._resumed or {
            "random": random_state.states(self._generators()),
            "data": self.data.state_dict(),
            "validation": self.validation.state_dict(),
            "order": self._order,
            "tallies": {name: dataclasses.asdict(tally) for name, tally in self._recorder.epoch.items()},
            "samples": self._recorder.samples,
            "gradients": self.optimization.accumulated(),
        }
        states = ranks.gather(own) if together else [own]
        return self.optimization.state_dict() | {"world_size": ranks.size, "ranks": states}

    def resume(self, checkpoint: Mapping[str, Any]) -> None:
        """Called once the weights, the optimizers and the progress have been loaded."""
        progress, ranks = self._progress, self._run.ranks
        states, size = checkpoint["ranks"], checkpoint["world_size"]
        if progress.epoch_is_over:
            progress.begin_next_epoch()
        if len(states) == size == ranks.size:
            self._resumed = states[ranks.rank]
        else:
            saved = f"{size} rank(s)" if len(states) == size else f"one rank of {size}"
            progress.restart_epoch(f"The checkpoint is of {saved} and this run has {ranks.size}")
