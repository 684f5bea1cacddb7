"""Validation, testing and prediction. Ranks work through their shares unhindered, and meet at the end."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

from graphcell.tensor.errors import warn
from graphcell.train import random_state
from graphcell.train.batches import sample_count
from graphcell.train.feeds import Feed, several_loaders
from graphcell.train.hooks import overridden, parameter_names
from graphcell.train.logged import Recorder, Tallies, log_returned
from graphcell.train.run import Run

_SHORT_NAMES = {"validation": "val", "test": "test", "predict": "predict"}


class EvaluationLoop:
    """`kind` is "validation", "test" or "predict", as in the names of the hooks."""

    def __init__(self, run: Run, kind: str) -> None:
        self._run, self._kind, self._step_name = run, kind, f"{kind}_step"
        self.loader_name = f"{_SHORT_NAMES[kind]}_dataloader"
        self.source = run.source(self.loader_name)
        self.limit = getattr(run.trainer, f"limit_{_SHORT_NAMES[kind]}_batches")

    @property
    def has_step(self) -> bool:
        return overridden(self._run.model, self._step_name) is not None

    @property
    def _step_takes_loader_index(self) -> bool:
        return len(parameter_names(getattr(self._run.model, self._step_name))) > 2

    @functools.cached_property
    def feeds(self) -> list[Feed]:
        loaders = self.source() if self.source is not None and self.limit and self.has_step else None
        if loaders is None:
            return []
        if isinstance(loaders, Mapping):
            loaders = list(loaders.values())
        elif not several_loaders(loaders, self._step_takes_loader_index and self._kind != "predict"):
            loaders = [loaders]
        feeds = [self._run.feed(loader, self.limit, self._kind == "predict") for loader in loaders]
        self._run.trainer._batch_counts[self._kind] = [feed.count for feed in feeds]
        return feeds

    def reload(self) -> None:
        vars(self).pop("feeds", None)

    def state_dict(self) -> list[Any]:
        return [feed.state_dict() for feed in self.feeds]

    def load_state_dict(self, states: Sequence[Any]) -> None:
        for feed, state in zip(self.feeds, states):
            feed.load_state_dict(state)

    def generators(self) -> random_state.Generators:
        found = [feed.generators(f"{self._kind}{index}") for index, feed in enumerate(self.feeds)]
        return {name: generator for part in found for name, generator in part.items()}

    def evaluate(self, most_batches: int | None = None) -> list[dict[str, float]]:
        """The metrics of each loader."""
        run, kind, count = self._run, self._kind, len(self.feeds)
        recorder = Recorder(run.entries, training=False)
        summarise = overridden(run.model, f"{kind}_epoch_end")
        with self._evaluating():
            outputs = self._pass(recorder, most_batches, keeps_outputs=summarise is not None)
            run.publish(recorder.step)
            row = dict(run.publish(recorder.epoch))
            if summarise is not None:
                # A rank that had no batch has nothing to summarise.
                returned = summarise(outputs if count > 1 else outputs[0]) if any(outputs) else None
                log_returned(run.model, returned, with_numbers=True)
                row |= run.publish_summary(recorder)
            run.everyone.call(f"on_{kind}_epoch_end")
            row |= run.publish_summary(recorder)
            run.write(row)
        run.loggers_of_metrics.call(f"on_{kind}_end")
        run.write(run.publish_summary(recorder))
        run.monitors.call(f"on_{kind}_end")
        return [_metrics_of_loader(row, index) for index in range(count)]

    def predict(self) -> Any:
        """Every batch's result, in the loader's order, on every rank."""
        run, keeps = self._run, self._run.request.keeps_predictions
        with self._evaluating():
            outputs = self._pass(Recorder(run.entries, training=False), None, keeps)
            run.everyone.call("on_predict_epoch_end", optional=[outputs])
        run.everyone.call("on_predict_end")
        if not run.ranks.follow_a_plan:  # under which each rank has the whole batch's result
            outputs = [_interleaved(run.ranks.gather(own)) for own in outputs]
        return None if not keeps else outputs[0] if len(outputs) == 1 else outputs

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Afterwards each Cell is in the mode that it was in."""
        run, trainer = self._run, self._run.trainer
        modes = [(cell, cell.training) for _, cell in run.model.cells_and_names()]
        phase, trainer._phase = trainer._phase, self._kind
        run.model.set_train(False)
        try:
            run.everyone.call(f"on_{self._kind}_start")
            run.everyone.call(f"on_{self._kind}_epoch_start")
            yield
        finally:
            trainer._phase = phase
            for cell, mode in modes:
                cell.training = mode

    def _pass(self, recorder: Recorder, most_batches: int | None, keeps_outputs: bool) -> list[list[Any]]:
        run, feeds, outputs = self._run, self.feeds, []
        early = recorder.taken()  # from the hooks before the first batch, so they belong to the summary
        for index, feed in enumerate(feeds):
            feed.agree_on_order()
            with closing(feed.batches(0)) as batches:
                results = self._steps(itertools.islice(batches, most_batches), index, recorder)
                kept = [output for output in results if keeps_outputs]
            outputs.append([output for output in kept if output is not None or self._kind == "predict"])
        run.entries[:0] = early
        if any(feed.is_single_use for feed in feeds):
            if self.loader_name not in run.request.loaders:
                self.reload()
            elif not recorder.samples and run.ranks.rank == 0:
                warn(f"The {self._kind} loader is an iterator, and is used up.")
        return outputs

    def _steps(self, batches: Iterator[Any], index: int, recorder: Recorder) -> Iterator[Any]:
        """The step's result for each batch of the loader `index`."""
        run, has_several = self._run, len(self.feeds) > 1
        step, receive = run.plain_step(self._step_name), run.receiver(index)
        start = run.everyone.caller(f"on_{self._kind}_batch_start", 2, optional=[index])
        end = run.everyone.caller(f"on_{self._kind}_batch_end", 3, optional=[index])
        which = [index] if has_several or self._step_takes_loader_index else []
        for batch_idx, given in enumerate(batches):
            batch = receive(given)
            if start:
                start(batch, batch_idx)
            output = step(batch, batch_idx, *which)
            if end:
                end(output, batch, batch_idx)
            self._record(recorder, sample_count(batch), f"/dataloader_idx_{index}" if has_several else "")
            yield output

    def _record(self, recorder: Recorder, size: int, suffix: str) -> None:
        """Values of one step are this rank's own until the pass ends."""
        trainer, earlier = self._run.trainer, recorder.step
        recorder.step = {}
        recorder.samples += size
        recorder.add_batch(recorder.taken(), size, suffix)
        if recorder.step:
            trainer._metrics.update(recorder.step, trainer._progress.batches_in_all)
            self._run.write(recorder.step)
        recorder.step = earlier | recorder.step


def _metrics_of_loader(row: Tallies, index: int) -> dict[str, float]:
    return {
        name: tally.value
        for name, tally in row.items()
        if "/dataloader_idx_" not in name or name.endswith(f"/dataloader_idx_{index}")
    }


def _interleaved(shares: list[list[Any]]) -> list[Any]:
    return [share[i] for i in range(max(map(len, shares))) for share in shares if i < len(share)]
