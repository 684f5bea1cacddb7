"""RMSProp."""

from __future__ import annotations

from typing import Any

from graphcell.nn import arguments
from graphcell.nn.optim.optimizer import RuleOptimizer, with_decay
from graphcell.tensor import operators as P
from graphcell.tensor.tensor import Tensor

__all__ = ["RMSProp"]


class RMSProp(RuleOptimizer):
    """s = decay·s + (1 − decay)·g², from s = 1; a = momentum·a + lr·g / √(s + epsilon); w −= a.

    `centered` subtracts the square of g's moving average from s. `use_locking` has no effect.
    """

    def __init__(
        self,
        params: Any,
        learning_rate: Any = 0.1,
        decay: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        loss_scale: float = 1.0,
        weight_decay: float = 0.0,
    ) -> None:
        settings = {"decay": decay, "momentum": momentum, "epsilon": epsilon, "centered": centered}
        super().__init__(learning_rate, params, weight_decay, loss_scale, **settings)
        self.decay = arguments.number(self, "decay", decay, 0, 1, "[]")
        self.momentum = arguments.number(self, "momentum", momentum)
        self.epsilon = arguments.positive(self, "epsilon", epsilon)
        self.ms, self.moment = self._state("mean_square", 1.0), self._state("moment")
        arguments.flag(self, "use_locking", use_locking)
        self.centered = arguments.flag(self, "centered", centered)
        if centered:
            self.mg = self._state("mean_grad")
        self.sqrt = P.Sqrt()

    def _change(self, index: int, weight: Tensor, gradient: Tensor, rate: Any, decay: float) -> Tensor:
        gradient = with_decay(gradient, weight, decay)
        square = self._average(self.ms[index], gradient**2, self.decay)
        if self.centered:  # rounding could make the difference negative
            square = (square - self._average(self.mg[index], gradient, self.decay) ** 2).clip(0, None)
        change = rate * gradient / self.sqrt(square + self.epsilon)
        return self._store(self.moment[index], self.momentum * self.moment[index] + change)
