"""Adagrad."""

from __future__ import annotations

from typing import Any

from graphcell.nn import arguments
from graphcell.nn.optim.optimizer import RuleOptimizer, with_decay
from graphcell.tensor import operators as P
from graphcell.tensor.tensor import Tensor

__all__ = ["Adagrad"]


class Adagrad(RuleOptimizer):
    """s += g², from s = `accum`; w −= lr·g / √s. Without `update_slots`, s stays as it is."""

    def __init__(
        self,
        params: Any,
        accum: float = 0.1,
        learning_rate: Any = 1e-3,
        update_slots: bool = True,
        loss_scale: float = 1.0,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale, accum=accum)
        self.update_slots = arguments.flag(self, "update_slots", update_slots)
        self.accum = self._state("accum", arguments.number(self, "accum", accum))
        self.sqrt = P.Sqrt()

    def _change(self, index: int, weight: Tensor, gradient: Tensor, rate: Any, decay: float) -> Tensor:
        gradient = with_decay(gradient, weight, decay)
        if self.update_slots:
            self.assign(self.accum[index], self.accum[index] + gradient**2)
        root = self.sqrt(self.accum[index])
        return rate * gradient / root.masked_fill(root == 0, 1)  # s is 0 only while g has been
