"""The training loader of one `fit`: when it is made, and how a resumed run makes it alike."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from graphcell.train import random_state
from graphcell.train.feeds import Feed, several_loaders
from graphcell.train.loaders import Combined
from graphcell.train.run import Run


class TrainingData:
    def __init__(self, run: Run) -> None:
        self._run, self._trainer, self._progress = run, run.trainer, run.trainer._progress
        self._is_argument = "train_dataloader" in run.request.loaders
        self._made: dict[str, Any] = {}  # in which epoch, and from what random state

    @functools.cached_property
    def feed(self) -> Feed:
        source, trainer = self._run.source("train_dataloader"), self._trainer
        self._made = {"epoch": self._progress.epoch, "random": random_state.states(random_state.of_process())}
        if source is None or (loader := source()) is None:
            raise ValueError(
                f"There is no training data. Pass a loader to fit, or define "
                f"{type(self._run.model).__name__}.train_dataloader."
            )
        if isinstance(loader, Mapping) or several_loaders(loader):
            loader = Combined(loader)
        interval = trainer.val_check_interval
        may_be_endless = trainer.max_epochs is None and (isinstance(interval, int) or interval == 1)
        feed = self._run.feed(loader, trainer.limit_train_batches, may_be_endless=may_be_endless)
        trainer._batch_counts["train"] = [feed.count]
        return feed

    def reload_if_due(self) -> bool:
        """Whether the Trainer's setting asked for it, as opposed to an iterator that is used up."""
        feed, every = self.feed, self._trainer.reload_dataloaders_every_n_epochs
        age = self._progress.epoch - self._made["epoch"]
        is_due = 0 < every <= age
        if is_due or (age and feed.is_single_use and not self._is_argument):
            del self.feed
        return is_due

    def state_dict(self) -> dict[str, Any]:
        feed = self.feed
        return {"made": self._made, "length": feed.length, "loader": feed.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The loader is made again, since `train_dataloader` may itself draw random numbers."""
        vars(self).pop("feed", None)
        random_state.restore(random_state.of_process(), state["made"]["random"])
        feed, self._made = self.feed, dict(state["made"])
        feed.load_state_dict(state["loader"])
        if feed.is_single_use and self._is_argument:  # its one pass serves all the epochs
            feed.discard(self._progress.batches_in_all - self._progress.batches_in_epoch)
        if None not in (feed.length, state["length"]) and feed.length != state["length"]:
            self._progress.restart_epoch(f"The loader had {state['length']} batches and has {feed.length}")
