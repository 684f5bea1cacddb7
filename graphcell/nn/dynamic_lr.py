"""Learning rates as lists with one number for each step."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphcell.nn import arguments

__all__ = [
    "cosine_decay_lr", "exponential_decay_lr", "inverse_decay_lr", "natural_exp_decay_lr",
    "piecewise_constant_lr", "polynomial_decay_lr", "warmup_lr",
]  # fmt: skip


def piecewise_constant_lr(milestone: Sequence[int], learning_rates: Sequence[float]) -> list[float]:
    """Each rate holds from the previous milestone up to its own."""
    owner = "piecewise_constant_lr"
    if len(milestone) != len(learning_rates):
        raise ValueError(f"{owner} needs a rate for each milestone, got {learning_rates} for {milestone}.")
    rates: list[float] = []
    for end, rate in zip(milestone, learning_rates):
        steps = arguments.integer(owner, "milestone", end, least=len(rates) + 1) - len(rates)
        rates += [arguments.number(owner, "learning_rates", rate)] * steps
    return rates


def cosine_decay_lr(
    min_lr: float, max_lr: float, total_step: int, step_per_epoch: int, decay_epoch: int
) -> list[float]:
    """Falls from `max_lr` to `min_lr` along half a cosine, changing once an epoch."""
    owner = "cosine_decay_lr"
    low = arguments.number(owner, "min_lr", min_lr)
    span = arguments.number(owner, "max_lr", max_lr, low, ends="()") - low
    periods = _periods(owner, total_step, step_per_epoch, decay_epoch)
    return [low + span * (1 + math.cos(math.pi * min(period, 1))) / 2 for period in periods]


def exponential_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """learning_rate · decay_rate ** (epoch / decay_epoch). With `is_stair` the quotient is rounded down."""
    owner = "exponential_decay_lr"
    rate, decay = _positive(owner, learning_rate=learning_rate, decay_rate=decay_rate)
    periods = _periods(owner, total_step, step_per_epoch, decay_epoch, is_stair)
    return [rate * decay**period for period in periods]


def natural_exp_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """learning_rate · exp(−decay_rate · epoch). With `is_stair` it changes once in `decay_epoch` epochs."""
    owner = "natural_exp_decay_lr"
    rate, decay = _positive(owner, learning_rate=learning_rate, decay_rate=decay_rate)
    periods = _periods(owner, total_step, step_per_epoch, decay_epoch, is_stair)
    return [rate * math.exp(-decay * decay_epoch * period) for period in periods]


def inverse_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """learning_rate / (1 + decay_rate · epoch / decay_epoch). `is_stair` rounds the quotient down."""
    owner = "inverse_decay_lr"
    rate, decay = _positive(owner, learning_rate=learning_rate, decay_rate=decay_rate)
    periods = _periods(owner, total_step, step_per_epoch, decay_epoch, is_stair)
    return [rate / (1 + decay * period) for period in periods]


def polynomial_decay_lr(
    learning_rate: float,
    end_learning_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    power: float,
    update_decay_epoch: bool = False,
) -> list[float]:
    """Falls to `end_learning_rate` as (1 − epoch / decay_epoch) ** power, and stays there.

    With `update_decay_epoch`, `decay_epoch` grows to its next multiple whenever the epoch passes it.
    """
    owner = "polynomial_decay_lr"
    rate, power = _positive(owner, learning_rate=learning_rate, power=power)
    end = arguments.number(owner, "end_learning_rate", end_learning_rate)
    periods = _periods(owner, total_step, step_per_epoch, decay_epoch)
    if arguments.flag(owner, "update_decay_epoch", update_decay_epoch):
        periods = [period / max(math.ceil(period), 1) for period in periods]
    return [end + (rate - end) * (1 - min(period, 1)) ** power for period in periods]


def warmup_lr(learning_rate: float, total_step: int, step_per_epoch: int, warmup_epoch: int) -> list[float]:
    """Rises from 0 to `learning_rate`, changing once an epoch, and stays there."""
    owner = "warmup_lr"
    rate = arguments.number(owner, "learning_rate", learning_rate)
    arguments.integer(owner, "warmup_epoch", warmup_epoch)
    return [rate * min(period, 1) for period in _periods(owner, total_step, step_per_epoch, warmup_epoch)]


def _positive(owner: str, **numbers: float) -> list[float]:
    return [arguments.positive(owner, name, number) for name, number in numbers.items()]


def _periods(
    owner: str, total_step: int, step_per_epoch: int, decay_epoch: int, is_stair: bool = False
) -> list[float]:
    """For each step, its epoch in units of `decay_epoch`."""
    arguments.integer(owner, "step_per_epoch", step_per_epoch)
    arguments.integer(owner, "decay_epoch", decay_epoch)
    arguments.flag(owner, "is_stair", is_stair)
    epochs = [step // step_per_epoch for step in range(arguments.integer(owner, "total_step", total_step))]
    return [epoch // decay_epoch if is_stair else epoch / decay_epoch for epoch in epochs]
