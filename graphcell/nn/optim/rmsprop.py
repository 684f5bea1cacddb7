"""RMSProp."""

from __future__ import annotations

from typing import Any

from graphcell.nn import arguments
from graphcell.nn.optim.optimizer import RuleOptimizer, with_decay
from graphcell.tensor import operators as P
from graphcell.tensor.tensor import Tensor

__all__ = ["RMSProp"]


class RMSProp(RuleOptimizer):
    """s = decay·s + (1 − decay)·g², from s = 1; a = momentum·a + lr·g / √(s + epsilon); w −= a."""

    def __init__(
        self,
        params: Any,
        learning_rate: Any = 0.1,
        decay: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-10,
        *,
        loss_scale: float = 1.0,
        weight_decay: float = 0.0,
    ) -> None:
        settings = {"decay": decay, "momentum": momentum, "epsilon": epsilon}
        super().__init__(learning_rate, params, weight_decay, loss_scale, **settings)
        self.decay = arguments.number(self, "decay", decay, 0, 1, "[]")
        self.momentum = arguments.number(self, "momentum", momentum)
        self.epsilon = arguments.positive(self, "epsilon", epsilon)
        self.ms, self.moment = self._state("mean_square", 1.0), self._state("moment")
        self.sqrt = P.Sqrt()

    def _change(self, index: int, weight: Tensor, gradient: Tensor, rate: Any, decay: float) -> Tensor:
        gradient = with_decay(gradient, weight, decay)
        square = self._store(self.ms[index], self.decay * self.ms[index] + (1 - self.decay) * gradient**2)
        change = rate * gradient / self.sqrt(square + self.epsilon)
        return self._store(self.moment[index], self.momentum * self.moment[index] + change)
