"""Learning rates as lists with one number for each step."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphcell.nn import arguments

__all__ = ["cosine_decay_lr", "piecewise_constant_lr"]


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
    arguments.integer(owner, "step_per_epoch", step_per_epoch)
    arguments.integer(owner, "decay_epoch", decay_epoch)
    epochs = [step // step_per_epoch for step in range(arguments.integer(owner, "total_step", total_step))]
    return [low + span * (1 + math.cos(math.pi * min(epoch / decay_epoch, 1))) / 2 for epoch in epochs]
