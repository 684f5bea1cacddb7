"""PyTorch's learning-rate schedulers. Each `step()` sets the "lr" of the optimizer's groups."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from graphcell.nn import arguments
from graphcell.train.checkpoint_file import is_storable

__all__ = [
    "ConstantLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "ExponentialLR", "LRScheduler",
    "LambdaLR", "LinearLR", "MultiStepLR", "ReduceLROnPlateau", "SequentialLR", "StepLR",
]  # fmt: skip


def plain_attributes(owner: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(owner).items() if is_storable(value)}


class _Stateful:
    def __init__(self, optimizer: Any) -> None:
        if not hasattr(optimizer, "param_groups"):
            raise TypeError(
                f"{type(self).__name__} takes an optimizer first, not {type(optimizer).__name__}."
            )
        if getattr(optimizer, "dynamic_lr", False):
            raise ValueError(f"{type(self).__name__} needs an optimizer whose learning rate is a number.")
        self.optimizer = optimizer

    def get_last_lr(self) -> list[float]:
        """The present rate of each group."""
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        """The attributes that are plain data."""
        return plain_attributes(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take up what `state_dict` gave. The rates themselves are the optimizer's state."""
        vars(self).update(state)


class LRScheduler(_Stateful):
    """A subclass writes `get_lr()` from `last_epoch`, the count of steps, and `base_lrs`, the first rates."""

    def __init__(self, optimizer: Any, last_epoch: int = -1) -> None:
        super().__init__(optimizer)
        self.base_lrs = [
            group.setdefault("initial_lr", float(group["lr"])) for group in optimizer.param_groups
        ]
        self.last_epoch = last_epoch
        self.step()

    def get_lr(self) -> list[float]:
        """The rate of each group for `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} does not define `get_lr`.")

    def step(self) -> None:
        """Count a step and set the rates."""
        self.last_epoch += 1
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate

    def _times(self, factor: float) -> list[float]:
        """Working from the present rates lets several schedulers share an optimizer."""
        return [rate * factor for rate in self.get_last_lr()]


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(steps)`. Give one function, or one for each group."""

    def __init__(self, optimizer: Any, lr_lambda: Callable[[int], float] | Sequence[Any]) -> None:
        self._lambdas = lr_lambda if callable(lr_lambda) else list(lr_lambda)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        groups = len(self.base_lrs)
        functions = [self._lambdas] * groups if callable(self._lambdas) else self._lambdas
        if len(functions) != groups:
            raise ValueError(f"LambdaLR got {len(functions)} functions for {groups} groups.")
        return [base * function(self.last_epoch) for base, function in zip(self.base_lrs, functions)]


class StepLR(LRScheduler):
    """Multiplies by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Any, step_size: int, gamma: float = 0.1) -> None:
        self.step_size = arguments.integer(self, "step_size", step_size)
        self.gamma = arguments.number(self, "gamma", gamma)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        return self._times(self.gamma if self.last_epoch and self.last_epoch % self.step_size == 0 else 1)


class ExponentialLR(StepLR):
    """Multiplies by `gamma` at every step."""

    def __init__(self, optimizer: Any, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class MultiStepLR(LRScheduler):
    """Multiplies by `gamma` at each of `milestones`."""

    def __init__(self, optimizer: Any, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones = [arguments.integer(self, "milestones", step, 0) for step in milestones]
        self.gamma = arguments.number(self, "gamma", gamma)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        return self._times(self.gamma ** self.milestones.count(self.last_epoch))


class _Factored(LRScheduler):
    def _factor(self, step: int) -> float:
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        before = self._factor(self.last_epoch - 1) if self.last_epoch else 1
        return self._times(self._factor(self.last_epoch) / before)


class ConstantLR(_Factored):
    """The rate times `factor` for the first `total_iters` steps."""

    def __init__(self, optimizer: Any, factor: float = 1 / 3, total_iters: int = 5) -> None:
        self.factor = arguments.number(self, "factor", factor, 0, 1, "(]")
        self.total_iters = arguments.integer(self, "total_iters", total_iters, 0)
        super().__init__(optimizer)

    def _factor(self, step: int) -> float:
        return self.factor if step < self.total_iters else 1


class LinearLR(_Factored):
    """The rate times a factor that goes from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self, optimizer: Any, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5
    ) -> None:
        self.start_factor = arguments.number(self, "start_factor", start_factor, 0, 1, "(]")
        self.end_factor = arguments.number(self, "end_factor", end_factor, 0, 1, "[]")
        self.total_iters = arguments.integer(self, "total_iters", total_iters)
        super().__init__(optimizer)

    def _factor(self, step: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * step / self.total_iters

    def get_lr(self) -> list[float]:
        return super().get_lr() if self.last_epoch <= self.total_iters else self.get_last_lr()


class CosineAnnealingLR(LRScheduler):
    """Half a cosine from the first rate to `eta_min` in `T_max` steps."""

    def __init__(self, optimizer: Any, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max = arguments.integer(self, "T_max", T_max)
        self.eta_min = arguments.number(self, "eta_min", eta_min)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        if not self.last_epoch:
            return self.get_last_lr()
        before, now = (_half_cosine(step / self.T_max) for step in (self.last_epoch - 1, self.last_epoch))
        if not before:  # at the bottom, from where it rises again
            rises = [(base - self.eta_min) * now for base in self.base_lrs]
            return [rate + rise for rate, rise in zip(self.get_last_lr(), rises)]
        return [self.eta_min + (rate - self.eta_min) * now / before for rate in self.get_last_lr()]


def _half_cosine(progress: float) -> float:
    """Falls from 1 to 0."""
    return (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half a cosine from the first rate to `eta_min` in `T_0` steps, then again, `T_mult` times as long."""

    def __init__(self, optimizer: Any, T_0: int, T_mult: int = 1, eta_min: float = 0.0) -> None:
        self.T_0, self.T_mult = arguments.integer(self, "T_0", T_0), arguments.integer(self, "T_mult", T_mult)
        self.eta_min = arguments.number(self, "eta_min", eta_min)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        step, period = self.last_epoch, self.T_0
        while self.T_mult > 1 and step >= period:
            step, period = step - period, period * self.T_mult
        height = _half_cosine(step % period / period)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]


class SequentialLR(LRScheduler):
    """Follows each of `schedulers` in turn, from the first rate. The next takes over at each milestone."""

    def __init__(self, optimizer: Any, schedulers: Sequence[LRScheduler], milestones: Sequence[int]) -> None:
        self._schedulers = [
            arguments.instance(self, "schedulers", each, LRScheduler, "LRSchedulers") for each in schedulers
        ]
        if any(each.optimizer is not optimizer for each in self._schedulers):
            raise ValueError("SequentialLR needs schedulers of its own optimizer.")
        self.milestones = [arguments.integer(self, "milestones", step) for step in milestones]
        if len(self.milestones) != len(self._schedulers) - 1 or sorted(set(milestones)) != self.milestones:
            raise ValueError(
                f"SequentialLR needs {len(self._schedulers) - 1} rising milestones, got {self.milestones}."
            )
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        turn = bisect.bisect_right(self.milestones, self.last_epoch)
        scheduler = self._schedulers[turn]
        scheduler.last_epoch = self.last_epoch - [0, *self.milestones][turn]
        if not scheduler.last_epoch:
            for group, rate in zip(self.optimizer.param_groups, self.base_lrs):
                group["lr"] = rate
        return scheduler.get_lr()


class ReduceLROnPlateau(_Stateful):
    """Multiplies by `factor` once the metric has not improved for more than `patience` steps."""

    def __init__(
        self,
        optimizer: Any,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0.0,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(optimizer)
        self.mode = arguments.choice(self, "mode", mode, ("min", "max"))
        self.factor = arguments.number(self, "factor", factor, 0, 1)
        self.patience = arguments.integer(self, "patience", patience, 0)
        self.threshold = arguments.number(self, "threshold", threshold)
        self.threshold_mode = arguments.choice(self, "threshold_mode", threshold_mode, ("rel", "abs"))
        self.cooldown = arguments.integer(self, "cooldown", cooldown, 0)
        self.min_lr, self.eps = arguments.number(self, "min_lr", min_lr), arguments.number(self, "eps", eps)
        self.best = math.inf if self.mode == "min" else -math.inf
        self.num_bad_epochs = self.cooldown_counter = 0

    def _improves(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < bar if self.mode == "min" else value > bar

    def step(self, metrics: Any) -> None:
        """Take the metric's latest value."""
        self.num_bad_epochs += 1
        if self._improves(float(metrics)):
            self.best, self.num_bad_epochs = float(metrics), 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            for group, rate in zip(self.optimizer.param_groups, self.get_last_lr()):
                if rate - (lower := max(rate * self.factor, self.min_lr)) > self.eps:
                    group["lr"] = lower
