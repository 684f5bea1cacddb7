"""The training loop. A checkpoint from any point between two batches resumes exactly there."""

from __future__ import annotations

import functools
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from graphcell.train import random_state, weights
from graphcell.train.batches import sample_count
from graphcell.train.evaluation_loop import EvaluationLoop
from graphcell.train.feeds import Feed, several_loaders
from graphcell.train.hooks import overridden
from graphcell.train.loaders import Combined
from graphcell.train.logged import Metrics, Recorder, Tallies, Tally, fields_of, log_returned
from graphcell.train.optimization import Optimization
from graphcell.train.run import Run
from graphcell.train.serialization.matching import assign

_NO_BATCH = object()


class _BatchHooks:
    """Looked up once an epoch."""

    def __init__(self, run: Run) -> None:
        self.any_start = run.everyone.caller("on_batch_start", 0)
        self.start = run.everyone.caller("on_train_batch_start", 2, optional=[0])
        self.end = run.loggers_of_metrics.caller("on_train_batch_end", 3, optional=[0])
        self.any_end = run.everyone.caller("on_batch_end", 0)
        self.monitors = run.monitors.caller("on_train_batch_end", 3, optional=[0])


class FitLoop:
    optimization: Optimization

    def __init__(self, run: Run) -> None:
        self._run, self._trainer, self._progress = run, run.trainer, run.trainer._progress
        self.validation = EvaluationLoop(run, "validation")
        self.has_idle_rank = False  # in the present step
        self._recorder = Recorder(run.entries, training=True)
        self._loaded: dict[str, Any] = {}  # when the loader was made, and the random state at that time
        self._order: dict[str, Any] | None = None  # what decided the order of this epoch's batches
        self._resumed: Mapping[str, Any] | None = None  # this rank's saved state, until the first epoch
        self._outputs: list[Any] | None = None  # of this epoch's steps, if a hook wants them
        self._has_row = False  # of step values, in this epoch
        self._deadline = None if run.trainer._seconds is None else time.monotonic() + run.trainer._seconds

    @functools.cached_property
    def feed(self) -> Feed:
        source = self._run.source("train_dataloader")
        self._loaded = {
            "epoch": self._progress.epoch,
            "random": random_state.states(random_state.of_process()),
        }
        if source is None or (loader := source()) is None:
            raise ValueError(
                f"There is no training data. Pass a loader to fit, or define "
                f"{type(self._run.model).__name__}.train_dataloader."
            )
        loader = Combined(loader) if isinstance(loader, Mapping) or several_loaders(loader) else loader
        feed = self._run.feed(loader, self._trainer.limit_train_batches)
        self._trainer._batch_counts["train"] = [feed.count]
        return feed

    def configure(self) -> None:
        run = self._run
        self.optimization = Optimization(run)
        self._trainer.optimizers = self.optimization.optimizers
        self._trainer.lr_scheduler_configs = self.optimization.schedules
        if run.ranks.size > 1:
            parameters = [*run.model.get_parameters(), *self.optimization.trained_parameters()]
            run.ranks.copy_first(list(dict.fromkeys(parameters)))
            key = run.ranks.broadcast(random_state.stream_key())
            random_state.branch_stream(key, run.ranks.rank if run.ranks.sums_gradients else 0)
        if self._progress.batches_in_epoch:  # an earlier fit was cut short, and its optimizers are gone
            self._progress.batches_in_epoch = self._progress.batches_since_update = 0

    def train(self) -> None:
        run = self._run
        if "val_dataloader" in run.request.loaders and not self.validation.has_step:
            warnings.warn(
                "fit was given validation data, but the model has no validation_step.", stacklevel=2
            )
        if self._resumed is not None:
            self._load_as_before(self._resumed["loaded"])
        run.everyone.call("on_pretrain_routine_start")
        run.everyone.call("on_pretrain_routine_end")
        self._check_sanity()
        self._validation_interval()
        run.everyone.call("on_train_start")
        if self._resumed is not None:
            random_state.restore(self._generators(), self._resumed["random"])
        while self._goes_on() and self._epoch():
            self._progress.begin_next_epoch()
        run.everyone.call("on_train_end")
        run.write(run.publish_summary(self._recorder))

    def _load_as_before(self, loaded: Mapping[str, Any]) -> None:
        """`train_dataloader` may itself draw random numbers, to shuffle say."""
        vars(self).pop("feed", None)
        random_state.restore(random_state.of_process(), loaded["random"])
        feed, self._loaded = self.feed, dict(loaded)
        feed.load_state_dict(self._resumed and self._resumed["loader"])
        if feed.is_single_use and "train_dataloader" in self._run.request.loaders:  # one pass for all epochs
            feed.discard(self._progress.batches_in_all - self._progress.batches_in_epoch)

    def _reload_if_due(self) -> None:
        feed, every = self.feed, self._trainer.reload_dataloaders_every_n_epochs
        age = self._progress.epoch - self._loaded["epoch"]
        is_used_up = age and feed.is_single_use and "train_dataloader" not in self._run.request.loaders
        if is_used_up or 0 < every <= age:
            del self.feed
        if 0 < every <= age:
            self.validation.reload()

    def _check_sanity(self) -> None:
        """A few validation batches, which leave no trace in the metrics or the random state."""
        trainer, count = self._trainer, self._trainer.num_sanity_val_steps
        if not count or self._progress.batches_in_all or not self.validation.feeds:
            return
        generators = self._generators()
        states, metrics, trainer._metrics = random_state.states(generators), trainer._metrics, Metrics()
        trainer.sanity_checking = True
        try:
            self._run.everyone.call("on_sanity_check_start")
            self.validation.evaluate(None if count < 0 else count)
            self._run.everyone.call("on_sanity_check_end")
        finally:
            trainer.sanity_checking, trainer._metrics = False, metrics
        random_state.restore(generators, states)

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
        is_due = self._resumed is not None and self._progress.batches_in_epoch == self.feed.count
        return is_due or not self._run.ranks.totals(self._wants_to_stop())[0]

    # ---------------------------------------------------------------- one epoch

    def _epoch(self) -> bool:
        """Whether it ran to its end."""
        run, progress, optimization = self._run, self._progress, self.optimization
        batches = self._begin_epoch() if not progress.batches_in_epoch else self._reenter_epoch()
        self._resumed = None
        wanted = overridden(run.model, "training_epoch_end") or run.everyone.take_an_argument(
            "on_train_epoch_end"
        )
        self._outputs, self._has_row = [] if wanted else None, False
        if progress.batches_in_epoch:
            self._validate_if_due()
        is_whole = self._batches(batches)
        if not self._has_row:
            self._write_step()
        if is_whole and not progress.batches_in_epoch:
            used_up = ": it is an iterator, and is used up" if self.feed.is_single_use else ""
            warnings.warn(f"Training stops, since the loader gives no batch{used_up}.", stacklevel=2)
            return False
        if is_whole:
            if progress.batches_since_update:
                optimization.flush()
                self._count_update()
            self._validate_if_due(at_end=True)
            optimization.step_schedulers("epoch", progress.epoch + 1, on_plateau=False)
            progress.epoch_is_over = True
        self._end_epoch()
        return is_whole

    def _begin_epoch(self) -> Iterator[Any]:
        self._recorder = Recorder(self._run.entries, training=True)
        self._reload_if_due()
        feed = self.feed
        self._call_first_hooks()
        feed.agree_on_order()
        self._order = {"random": random_state.states(self._generators()), "loader": feed.state_dict()}
        return feed.batches(self._progress.epoch)

    def _reenter_epoch(self) -> Iterator[Any]:
        """The first hooks run again, for what they do to the model's Python state, but change no numbers."""
        assert self._resumed is not None
        model, optimization, saved = self._run.model, self.optimization, self._resumed
        arrays, state = weights.arrays_of(model), optimization.state_dict()
        self._recorder.epoch = {name: Tally(*fields) for name, fields in saved["tallies"].items()}
        self._recorder.samples = saved["samples"]
        self._call_first_hooks()
        assign([*weights.matched(model, arrays, strict=False), *optimization.matched(state)])
        optimization.load_settings(state)
        optimization.load_accumulated(saved["gradients"])
        self._order = order = saved["order"]
        generators = self._generators()
        random_state.restore(generators, order["random"])
        self.feed.load_state_dict(order["loader"])
        batches = self.feed.batches(self._progress.epoch, skip=self._progress.batches_in_epoch)
        random_state.restore(generators, saved["random"])
        return batches

    def _call_first_hooks(self) -> None:
        run = self._run
        run.everyone.call("on_epoch_start")
        run.everyone.call("on_train_epoch_start")
        run.write(run.publish_summary(self._recorder))
        self.optimization.prepare()

    def _end_epoch(self) -> None:
        run, recorder, progress = self._run, self._recorder, self._progress
        run.share_statistics()
        row = dict(run.publish(recorder.epoch))
        if (summarise := overridden(run.model, "training_epoch_end")) is not None:
            log_returned(run.model, summarise(self._outputs) if self._outputs else None)
            row |= run.publish_summary(recorder)
        run.loggers_of_metrics.call("on_train_epoch_end", optional=[self._outputs])
        run.loggers_of_metrics.call("on_epoch_end")
        row |= run.publish_summary(recorder)
        run.write(row)
        run.tell_loggers("save")
        if progress.epoch_is_over:
            self.optimization.step_schedulers("epoch", progress.epoch + 1, on_plateau=True)
        run.monitors.call("on_train_epoch_end", optional=[self._outputs])
        run.monitors.call("on_epoch_end")

    # ---------------------------------------------------------------- batches

    def _batches(self, batches: Iterator[Any]) -> bool:
        """Ranks tell each other before each step how many samples they have, so none is left waiting."""
        run, ranks, progress, count = self._run, self._run.ranks, self._progress, self.feed.count
        receive, hooks, interval = run.receiver(), _BatchHooks(run), self._validation_interval()
        while True:
            index, stops = progress.batches_in_epoch, self._wants_to_stop()
            batch, size = _NO_BATCH if stops and index != count else next(batches, _NO_BATCH), 0
            if batch is not _NO_BATCH and not stops:
                batch = receive(batch)
                if hooks.any_start:
                    hooks.any_start()
                if hooks.start and hooks.start(batch, index) == -1:
                    batches = iter(())
                else:
                    size = sample_count(batch)
            total, working, stopping = ranks.totals(size, size > 0, stops)
            is_uneven = 0 < working < ranks.size
            if is_uneven and ranks.follow_a_plan and not stopping:
                warnings.warn("A sharded plan needs a batch on every rank, so the epoch ends.", stacklevel=2)
                total = 0
            if stopping or not total:
                self.has_idle_rank = False
                return not stopping or (index == count and not total)
            self.has_idle_rank = is_uneven
            self._step(batch if size else None, size, total, hooks)
            if interval is not None:
                self._validate_if_due()

    def _step(self, batch: Any, size: int, total: int, hooks: _BatchHooks) -> None:
        run, progress, optimization = self._run, self._progress, self.optimization
        index, output, metrics = progress.batches_in_epoch, None, self._trainer._metrics
        update = progress.batches_since_update + 1 >= optimization.window or index + 1 == self.feed.count
        if size:
            output = optimization.learn(batch, index, size / total, update)
            if type(output) is dict:
                log_returned(run.model, output)
        else:
            optimization.keep_up(update)
        progress.batches_in_all += 1
        progress.batches_in_epoch += 1
        progress.batches_since_update += 1
        self._recorder.samples += size
        if run.entries:
            metrics.defer(self._recorder, size, progress.batches_in_all)
        if update:
            self._count_update(on_plateau=False)
        if size:
            if self._outputs is not None and output is not None:
                self._outputs.append(_as_dict(output))
            if hooks.end:
                hooks.end(_as_dict(output), batch, index)
            if hooks.any_end:
                hooks.any_end()
            if run.entries:
                metrics.defer(self._recorder, size, progress.batches_in_all)
        if update and progress.updates % self._trainer.log_every_n_steps == 0:
            self._write_step()
        elif run.ranks.size > 1 or not index:  # a wrong entry is reported at once
            self._step_values()
        if update and optimization.schedules:
            optimization.step_schedulers("step", progress.updates, on_plateau=True)
        if hooks.monitors:
            hooks.monitors(output, batch, index)

    def _step_values(self) -> Tallies:
        """Of the latest step, reduced over the ranks."""
        self._trainer._metrics.settle()
        is_latest = self._recorder.step_at == self._progress.batches_in_all
        return self._run.publish(self._recorder.step if is_latest else {})

    def _write_step(self) -> None:
        self._run.write(self._step_values())
        self._has_row = True

    def _count_update(self, on_plateau: bool | None = None) -> None:
        self._progress.updates += 1
        self._progress.batches_since_update = 0
        if self.optimization.schedules:
            self.optimization.step_schedulers("step", self._progress.updates, on_plateau)

    # ---------------------------------------------------------------- validation

    def _validation_interval(self) -> int | None:
        """In batches. None stands for the end of the epoch."""
        trainer, interval = self._trainer, self._trainer.val_check_interval
        if not trainer._validates_within_epochs:
            return None
        count = self.feed.count
        if isinstance(interval, float):
            if count is None:
                raise ValueError(f"val_check_interval={interval} needs a training loader that has a len().")
            return max(1, int(count * interval))
        if count and interval > count and trainer.check_val_every_n_epoch is not None:
            raise ValueError(
                f"val_check_interval={interval} is more than the {count} batches of an epoch. "
                "To count across epochs, give check_val_every_n_epoch=None."
            )
        return interval

    def _validate_if_due(self, at_end: bool = False) -> None:
        progress, interval = self._progress, self._validation_interval()
        if (interval is None) != at_end or progress.validated_at == progress.batches_in_all:
            return
        epochs = self._trainer.check_val_every_n_epoch
        done = progress.batches_in_all if epochs is None else progress.batches_in_epoch
        if (progress.epoch + 1) % (epochs or 1) or done % (interval or 1) or not self.validation.feeds:
            return
        self.has_idle_rank, progress.validated_at = False, progress.batches_in_all
        self._run.share_statistics()
        self.validation.evaluate()

    # ---------------------------------------------------------------- state

    def _generators(self) -> random_state.Generators:
        return self._run.generators() | self.feed.generators("train") | self.validation.generators()

    def state_dict(self, together: bool = True) -> dict[str, Any]:
        """Unless `together`, no other rank takes part, and the state has only this one's own part."""
        self._trainer._metrics.settle()
        own = self._resumed or {
            "random": random_state.states(self._generators()),
            "loader": self.feed.state_dict(),
            "loaded": self._loaded,
            "order": self._order,
            "tallies": {name: fields_of(tally) for name, tally in self._recorder.epoch.items()},
            "samples": self._recorder.samples,
            "gradients": self.optimization.accumulated(),
        }
        return self.optimization.state_dict() | {"ranks": self._run.ranks.gather(own) if together else [own]}

    def resume(self, states_of_ranks: list[Any]) -> None:
        """Called once the weights, the optimizers and the progress have been loaded."""
        progress, ranks = self._progress, self._run.ranks
        if progress.epoch_is_over:
            progress.begin_next_epoch()
        if len(states_of_ranks) == ranks.size:
            self._resumed = states_of_ranks[ranks.rank]
        elif progress.batches_in_epoch:
            progress.batches_in_epoch = progress.batches_since_update = 0
            message = f"The checkpoint is of {len(states_of_ranks)} rank(s), so its epoch starts again."
            warnings.warn(message, stacklevel=2)


def _as_dict(output: Any) -> Any:
    """Hooks get a bare loss as {"loss": loss}, as in Lightning."""
    if isinstance(output, list):
        return list(map(_as_dict, output))
    return {"loss": output} if hasattr(output, "shape") else output
