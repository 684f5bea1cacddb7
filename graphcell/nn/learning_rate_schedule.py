"""Learning rates as functions of the step, which run inside the compiled training step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from graphcell.ir.dtypes import float32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.tensor import functional as F
from graphcell.tensor import operators as P
from graphcell.tensor.tensor import Tensor

__all__ = [
    "CosineDecayLR", "ExponentialDecayLR", "InverseDecayLR", "LearningRateSchedule", "NaturalExpDecayLR",
    "PolynomialDecayLR", "WarmUpLR",
]  # fmt: skip


class LearningRateSchedule(Cell):
    """Override `construct(global_step)`. It maps an integer Tensor that counts from 0 to the rate."""


class _Ramp(LearningRateSchedule):
    def __init__(self, steps: int) -> None:
        super().__init__()
        self._steps = steps
        self.minimum = P.Minimum()

    def _progress(self, global_step: Tensor) -> Tensor:
        """Rises from 0 to 1, and stays there."""
        return self.minimum(F.cast(global_step, float32) / self._steps, 1.0)


class WarmUpLR(_Ramp):
    """Rises linearly from 0 to `learning_rate`, and stays there."""

    def __init__(self, learning_rate: float, warmup_steps: int) -> None:
        super().__init__(arguments.integer(self, "warmup_steps", warmup_steps))
        self.learning_rate = arguments.number(self, "learning_rate", learning_rate)

    def construct(self, global_step: Tensor) -> Tensor:
        return self.learning_rate * self._progress(global_step)


class CosineDecayLR(_Ramp):
    """Falls from `max_lr` to `min_lr` along half a cosine, and stays there."""

    def __init__(self, min_lr: float, max_lr: float, decay_steps: int) -> None:
        super().__init__(arguments.integer(self, "decay_steps", decay_steps))
        self.min_lr = arguments.number(self, "min_lr", min_lr)
        self.max_lr = arguments.number(self, "max_lr", max_lr, self.min_lr, ends="()")
        self.cos = P.Cos()

    def construct(self, global_step: Tensor) -> Tensor:
        left = (1 + self.cos(math.pi * self._progress(global_step))) / 2
        return self.min_lr + (self.max_lr - self.min_lr) * left


class PolynomialDecayLR(_Ramp):
    """Falls to `end_learning_rate` as (1 − step / decay_steps) ** power, and stays there.

    With `update_decay_steps`, `decay_steps` grows to its next multiple whenever the step passes it.
    """

    def __init__(
        self,
        learning_rate: float,
        end_learning_rate: float,
        decay_steps: int,
        power: float,
        update_decay_steps: bool = False,
    ) -> None:
        super().__init__(arguments.integer(self, "decay_steps", decay_steps))
        self.learning_rate = arguments.positive(self, "learning_rate", learning_rate)
        self.end_learning_rate = arguments.number(self, "end_learning_rate", end_learning_rate)
        self.power = arguments.positive(self, "power", power)
        self.update_decay_steps = arguments.flag(self, "update_decay_steps", update_decay_steps)

    def construct(self, global_step: Tensor) -> Tensor:
        if self.update_decay_steps:
            rounds = F.maximum((global_step + self._steps - 1) // self._steps, 1)
            global_step = global_step / rounds
        left = (1 - self._progress(global_step)) ** self.power
        return self.end_learning_rate + (self.learning_rate - self.end_learning_rate) * left


class _Decay(LearningRateSchedule):
    def __init__(
        self, learning_rate: float, decay_rate: float, decay_steps: int, is_stair: bool = False
    ) -> None:
        super().__init__()
        self.learning_rate = arguments.positive(self, "learning_rate", learning_rate)
        self.decay_rate = arguments.positive(self, "decay_rate", decay_rate)
        self.decay_steps = arguments.integer(self, "decay_steps", decay_steps)
        self.is_stair = arguments.flag(self, "is_stair", is_stair)

    def _periods(self, global_step: Tensor) -> Tensor:
        periods = global_step // self.decay_steps if self.is_stair else global_step / self.decay_steps
        return F.cast(periods, float32)


class ExponentialDecayLR(_Decay):
    """learning_rate · decay_rate ** (step / decay_steps). With `is_stair` the quotient is rounded down."""

    def construct(self, global_step: Tensor) -> Tensor:
        return self.learning_rate * self.decay_rate ** self._periods(global_step)


class NaturalExpDecayLR(_Decay):
    """learning_rate · exp(−decay_rate · step). With `is_stair` it changes once in `decay_steps`."""

    def construct(self, global_step: Tensor) -> Tensor:
        return self.learning_rate * math.e ** (
            -self.decay_rate * self.decay_steps * self._periods(global_step)
        )


class InverseDecayLR(_Decay):
    """learning_rate / (1 + decay_rate · step / decay_steps). With `is_stair` the quotient is rounded down."""

    def construct(self, global_step: Tensor) -> Tensor:
        return self.learning_rate / (1 + self.decay_rate * self._periods(global_step))


class ListedLR(LearningRateSchedule):
    """One rate for each step. The last one holds from then on."""

    def __init__(self, rates: Sequence[Any]) -> None:
        super().__init__()
        self.rates = Tensor(list(rates), float32)
        self.minimum = P.Minimum()

    def construct(self, global_step: Tensor) -> Tensor:
        return self.rates[self.minimum(global_step, self.rates.shape[0] - 1)]


class ParameterLR(LearningRateSchedule):
    """Whatever a Parameter of the user's holds at each step."""

    def __init__(self, rate: Tensor) -> None:
        super().__init__()
        self.rate = rate

    def construct(self, global_step: Tensor) -> Tensor:
        return self.rate.reshape(()).astype(float32)
