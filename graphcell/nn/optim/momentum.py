"""Gradient descent with momentum."""

from __future__ import annotations

from typing import Any

from graphcell.nn import arguments
from graphcell.nn.optim.optimizer import RuleOptimizer, with_decay
from graphcell.tensor.tensor import Tensor

__all__ = ["Momentum"]


class Momentum(RuleOptimizer):
    """a = momentum·a + g, then w −= lr·a. With `use_nesterov`, w −= lr·(g + momentum·a)."""

    def __init__(
        self,
        params: Any,
        learning_rate: Any,
        momentum: float,
        weight_decay: float = 0.0,
        loss_scale: float = 1.0,
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(
            learning_rate, params, weight_decay, loss_scale, momentum=momentum, use_nesterov=use_nesterov
        )
        self.momentum = self._scalar("momentum", arguments.number(self, "momentum", momentum))
        self.use_nesterov = arguments.flag(self, "use_nesterov", use_nesterov)
        self.moments = self._state("moments")

    def _change(self, index: int, weight: Tensor, gradient: Tensor, rate: Any, decay: float) -> Tensor:
        gradient = with_decay(gradient, weight, decay)
        moment = self._store(self.moments[index], self.momentum * self.moments[index] + gradient)
        return rate * (gradient + self.momentum * moment if self.use_nesterov else moment)
