"""Stochastic gradient descent."""

from __future__ import annotations

from typing import Any

from graphcell.nn import arguments
from graphcell.nn.optim.optimizer import RuleOptimizer, with_decay
from graphcell.tensor.tensor import Tensor

__all__ = ["SGD"]


class SGD(RuleOptimizer):
    """PyTorch's SGD: a = momentum·a + (1 − dampening)·g, undamped on the first step, then w −= lr·a.

    Weight decay applies to every Parameter.
    """

    _decays_norms = True

    def __init__(
        self,
        params: Any,
        learning_rate: Any = 0.1,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        loss_scale: float = 1.0,
    ) -> None:
        settings = {"momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(learning_rate, params, weight_decay, loss_scale, **settings)
        self.momentum = arguments.number(self, "momentum", momentum)
        self.dampening = arguments.number(self, "dampening", dampening)
        self.nesterov = arguments.flag(self, "nesterov", nesterov)
        if nesterov and (not momentum or dampening):
            raise ValueError(
                f"SGD: 'nesterov' needs momentum and no dampening, got {momentum} and {dampening}."
            )
        self.accum = self._state("accum")
        self.stat = self._state("stat", 1.0)  # 1 until the first damped step

    def _change(self, index: int, weight: Tensor, gradient: Tensor, rate: Any, decay: float) -> Tensor:
        gradient = term = with_decay(gradient, weight, decay)
        if not self.momentum:
            return rate * gradient
        if self.dampening:
            term = gradient * (1 - self.dampening * (1 - self.stat[index]))
            self.assign(self.stat[index], self.stat[index] * 0)
        moment = self._store(self.accum[index], self.momentum * self.accum[index] + term)
        return rate * (gradient + self.momentum * moment if self.nesterov else moment)
