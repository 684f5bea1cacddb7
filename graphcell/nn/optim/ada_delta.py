"""Adadelta."""

from __future__ import annotations

from typing import Any

from graphcell.nn import arguments
from graphcell.nn.optim.optimizer import RuleOptimizer, with_decay
from graphcell.tensor import operators as P
from graphcell.tensor.tensor import Tensor

__all__ = ["Adadelta"]


class Adadelta(RuleOptimizer):
    """d = g·√(u + epsilon) / √(s + epsilon), where s and u are moving averages of g² and d²; w −= lr·d."""

    def __init__(
        self,
        params: Any,
        learning_rate: Any = 1.0,
        rho: float = 0.9,
        epsilon: float = 1e-6,
        loss_scale: float = 1.0,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale, rho=rho, epsilon=epsilon)
        self.rho = arguments.number(self, "rho", rho, 0, 1, "[]")
        self.epsilon = arguments.positive(self, "epsilon", epsilon)
        self.accum, self.accum_update = self._state("accum"), self._state("accum_update")
        self.sqrt = P.Sqrt()

    def _change(self, index: int, weight: Tensor, gradient: Tensor, rate: Any, decay: float) -> Tensor:
        gradient = with_decay(gradient, weight, decay)
        square = self._average(self.accum[index], gradient * gradient, self.rho)
        change = gradient * self.sqrt((self.accum_update[index] + self.epsilon) / (square + self.epsilon))
        self._average(self.accum_update[index], change * change, self.rho)
        return rate * change
