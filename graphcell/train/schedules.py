"""A scheduler together with when the Trainer steps it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphcell.nn import arguments
from graphcell.nn.learning_rate_schedule import LearningRateSchedule
from graphcell.tensor.tensor import Tensor
from graphcell.train.hooks import overridden, parameter_names
from graphcell.train.lr_scheduler import LRScheduler, ReduceLROnPlateau, plain_attributes

_KEYS = ("scheduler", "interval", "frequency", "monitor", "strict", "name", "reduce_on_plateau")


@dataclass
class Schedule:
    """An item of `Trainer.lr_scheduler_configs`."""

    scheduler: Any
    interval: str = "epoch"
    frequency: int = 1
    monitor: str | None = None
    strict: bool = True
    name: str | None = None
    reduce_on_plateau: bool = False

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    @property
    def kind(self) -> str:
        """The name of the class that the user gave."""
        is_wrapped = isinstance(self.scheduler, _Following)
        return type(self.scheduler._schedule if is_wrapped else self.scheduler).__name__

    def step(self, model: Any, optimizer_idx: int, metric: float | None) -> None:
        if (hook := overridden(model, "lr_scheduler_step")) is not None:
            takes_index = len(parameter_names(hook)) > 2  # as in Lightning 1.x
            hook(self.scheduler, *([optimizer_idx] if takes_index else []), metric)
        elif self.reduce_on_plateau:
            self.scheduler.step(metric)
        else:
            self.scheduler.step()

    def state_dict(self) -> Any:
        own = getattr(self.scheduler, "state_dict", None)
        return plain_attributes(self.scheduler) if own is None else own()

    def load_state_dict(self, state: Any) -> None:
        getattr(self.scheduler, "load_state_dict", vars(self.scheduler).update)(state)


class _Following(LRScheduler):
    """Sets the rate to that of one of MindSpore's schedules, which know no optimizer."""

    def __init__(self, optimizer: Any, schedule: LearningRateSchedule) -> None:
        self._schedule = schedule
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        return [float(self._schedule(Tensor(self.last_epoch)))] * len(self.base_lrs)


def schedule_from(given: Any, optimizer: Any, monitor: str | None) -> Schedule:
    """`given` is a scheduler or Lightning's dict. `optimizer` is the one that it was listed with, if any."""
    config = dict(given) if isinstance(given, Mapping) else {"scheduler": given}
    if "scheduler" not in config or not config.keys() <= set(_KEYS):
        raise KeyError(f"A scheduler's dict has 'scheduler' and may have {_KEYS[1:]}. Got {list(config)}.")
    scheduler = config["scheduler"]
    if isinstance(scheduler, LearningRateSchedule):
        if optimizer is None:
            raise ValueError(f"Give one {type(scheduler).__name__} for each optimizer, to say whose it is.")
        config = {"interval": "step", **config, "scheduler": _Following(optimizer, scheduler)}
    elif not callable(getattr(scheduler, "step", None)):
        raise TypeError(
            f"A scheduler is a LearningRateSchedule or has a method `step`, unlike {scheduler!r}."
        )
    config = {"monitor": monitor, "reduce_on_plateau": isinstance(scheduler, ReduceLROnPlateau), **config}
    schedule = Schedule(**config)
    arguments.choice("A scheduler", "interval", schedule.interval, ("epoch", "step"))
    arguments.integer("A scheduler", "frequency", schedule.frequency)
    if schedule.reduce_on_plateau and schedule.monitor is None:
        raise ValueError(
            f"{type(scheduler).__name__} needs a metric: give {{'scheduler': ..., 'monitor': 'val_loss'}}."
        )
    return schedule
