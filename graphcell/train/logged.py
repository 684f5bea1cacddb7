"""What `self.log` was given, reduced over steps and ranks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphcell.tensor.tensor import Tensor
from graphcell.train.ranks import Ranks

_REDUCTIONS = {
    "mean": "mean",
    "avg": "mean",
    "sum": "sum",
    "max": "max",
    "amax": "max",
    "min": "min",
    "amin": "min",
}
_MOST_DEFERRED = 64


class Score(float):
    """A metric's value. It also reads like the tensor that Lightning gives."""

    def item(self) -> float:
        return float(self)

    def asnumpy(self) -> Any:
        return np.array(float(self))

    numpy = asnumpy


@dataclass(slots=True)
class Tally:
    value: float
    weight: float
    reduction: str
    in_bar: bool
    in_log: bool
    alias: str | None  # its name in `callback_metrics` without "_step" or "_epoch"

    def add(self, value: float, weight: float) -> None:
        if self.reduction == "sum":
            self.value += value
        elif not self.weight:
            self.value = value
        elif weight and self.reduction == "mean":
            self.value = (self.value * self.weight + value * weight) / (self.weight + weight)
        elif weight:
            self.value = float((np.maximum if self.reduction == "max" else np.minimum)(self.value, value))
        self.weight += weight


Tallies = dict[str, Tally]
Entries = list[tuple[Any, ...]]  # the arguments of `self.log`


class Metrics:
    """The latest value of each name."""

    def __init__(self) -> None:
        self._tables: dict[str, dict[str, Any]] = {"callbacks": {}, "bar": {}, "loggers": {}, "logged_at": {}}
        self._backlog: list[tuple[Recorder, Entries, int, int]] = []

    def table(self, name: str) -> dict[str, Any]:
        """The values for "callbacks", the "bar" or "loggers", or the batch that each was "logged_at"."""
        self.settle()
        return self._tables[name]

    def defer(self, recorder: Recorder, size: int, now: int) -> None:
        """Take a training step's entries unread. Reading them costs time, and on a GPU waits for the step."""
        self._backlog.append((recorder, recorder.taken(), size, now))
        if len(self._backlog) >= _MOST_DEFERRED:
            self.settle()

    def settle(self) -> None:
        backlog, self._backlog = self._backlog, []
        latest: dict[str, tuple[Tally, int]] = {}
        for recorder, entries, size, now in backlog:
            if recorder.step_at != now:
                recorder.step, recorder.step_at = {}, now
            recorder.add_batch(entries, size)
            for name, tally in recorder.step.items():
                latest[name] = tally, now
        for name, (tally, now) in latest.items():
            self.update({name: tally}, now)

    def update(self, tallies: Tallies, now: int) -> None:
        for_callbacks, logged_at = self.table("callbacks"), self._tables["logged_at"]
        for name, tally in tallies.items():
            score = Score(tally.value)
            for_callbacks[name], logged_at[name] = score, now
            if tally.alias is not None:
                for_callbacks[tally.alias], logged_at[tally.alias] = score, now
            if tally.in_bar:
                self._tables["bar"][name] = score
            if tally.in_log:
                self._tables["loggers"][name] = score

    def state_dict(self) -> dict[str, Any]:
        return {name: dict(self.table(name)) for name in self._tables}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for table, values in state.items():
            kind = int if table == "logged_at" else Score
            self._tables[table] = {name: kind(value) for name, value in values.items()}


class Recorder:
    """Sorts the entries of `self.log` for one training epoch or one evaluation."""

    def __init__(self, entries: Entries, training: bool) -> None:
        self._entries, self._training = entries, training
        self.step: Tallies = {}
        self.step_at = -1  # a count of training batches
        self.epoch: Tallies = {}
        self.samples = 0

    def taken(self) -> Entries:
        entries = self._entries[:]
        self._entries.clear()
        return entries

    def add_batch(self, entries: Entries, size: int, suffix: str = "") -> None:
        """What was logged during a batch of `size` samples. `suffix` names the loader."""
        for name, value, in_bar, in_log, on_step, on_epoch, how, weight, suffixed in entries:
            number, weight = _number(name, value), size if weight is None else float(weight)
            on_step = self._training if on_step is None else on_step
            on_epoch = not self._training if on_epoch is None else on_epoch
            if not (on_step or on_epoch):
                raise ValueError(f"self.log({name!r}) records nothing: on_step and on_epoch are both false.")
            end, both = suffix if suffixed else "", on_step and on_epoch
            settings = _reduction(name, how), in_bar, in_log is not False, name + end if both else None
            if on_step:
                self.step[f"{name}_step{end}" if both else name + end] = Tally(number, weight, *settings)
            if on_epoch:
                key = f"{name}_epoch{end}" if both else name + end
                _add(self.epoch, key, Tally(number, weight, *settings))

    def take_summary(self) -> Tallies:
        """What was logged outside batches. A rank counts for as much as the samples that it saw."""
        found: Tallies = {}
        for name, value, in_bar, in_log, _, _, how, weight, _ in self.taken():
            weight = self.samples if weight is None else float(weight)
            settings = _reduction(name, how), in_bar, in_log is not False, None
            _add(found, name, Tally(_number(name, value), weight, *settings))
        return found


def over_ranks(tallies: Tallies, ranks: Ranks) -> Tallies:
    if ranks.size == 1:
        return tallies
    merged: Tallies = {}
    for own in ranks.gather(tallies):
        for name, tally in own.items():
            _add(merged, name, replace(tally))
    return merged


def log_returned(model: Any, returned: Any, with_numbers: bool = False) -> None:
    """Lightning 1.0 also logs the "log" and "progress_bar" items of a dict that a step or a hook returns."""
    if isinstance(returned, Mapping):
        for name, value in returned.items() if with_numbers else ():
            if hasattr(value, "__float__") and np.size(value) == 1 and name not in returned.get("log", ()):
                model.log(name, value)
        if isinstance(returned.get("log"), Mapping):
            model.log_dict(returned["log"])
        if isinstance(returned.get("progress_bar"), Mapping):
            model.log_dict(returned["progress_bar"], prog_bar=True)


def _add(tallies: Tallies, name: str, tally: Tally) -> None:
    if name in tallies:
        tallies[name].add(tally.value, tally.weight)
    else:
        tallies[name] = tally


def _number(name: Any, value: Any) -> float:
    if not isinstance(name, str):
        raise TypeError(f"self.log takes a name first, not {type(name).__name__}. For a dict, use log_dict.")
    if isinstance(value, Tensor):
        if (contents := value._contents(differentiable=False)).size == 1:
            return float(contents.item())
    elif hasattr(value, "__float__") and np.size(value) == 1:
        return float(np.asarray(value).item())
    given = f"the shape {value.shape}" if hasattr(value, "shape") else f"a {type(value).__name__}"
    raise ValueError(f"self.log({name!r}, ...) takes one number or a tensor with one element, not {given}.")


def _reduction(name: str, how: Any) -> str:
    found = _REDUCTIONS.get(how if isinstance(how, str) else getattr(how, "__name__", ""))
    if found is None:
        raise ValueError(f"self.log({name!r}): reduce_fx must be 'mean', 'sum', 'max' or 'min', not {how!r}.")
    return found
