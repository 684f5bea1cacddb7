"""Optimizers whose L1 penalty brings weights to exactly zero."""

from __future__ import annotations

import math
from typing import Any

from graphcell.nn import arguments
from graphcell.nn.optim.optimizer import RuleOptimizer, with_decay
from graphcell.tensor import functional as F
from graphcell.tensor.tensor import Tensor

__all__ = ["FTRL", "ProximalAdagrad"]


class _Penalised(RuleOptimizer):
    def _keep_penalties(self, l1: float, l2: float, use_locking: bool) -> None:
        self.l1, self.l2 = arguments.number(self, "l1", l1), arguments.number(self, "l2", l2)
        arguments.flag(self, "use_locking", use_locking)


def _shrunk(x: Tensor, amount: Any) -> Tensor:
    return F.sign(x) * F.relu(x.abs() - amount)


class ProximalAdagrad(_Penalised):
    """`Adagrad`'s step at the rate r = lr / √s. Then w moves r·l1 toward zero, and is divided by 1 + r·l2."""

    def __init__(
        self,
        params: Any,
        accum: float = 0.1,
        learning_rate: Any = 1e-3,
        l1: float = 0.0,
        l2: float = 0.0,
        use_locking: bool = False,
        loss_scale: float = 1.0,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale, accum=accum, l1=l1, l2=l2)
        self._keep_penalties(l1, l2, use_locking)
        self.accum = self._state("accum", arguments.number(self, "accum", accum))

    def _change(self, index: int, weight: Tensor, gradient: Tensor, rate: Any, decay: float) -> Tensor:
        gradient = with_decay(gradient, weight, decay)
        root = self._store(self.accum[index], self.accum[index] + gradient * gradient).sqrt()
        rate = rate / root.masked_fill(root == 0, math.inf)  # s is 0 only while g has been
        return weight - _shrunk(weight - rate * gradient, rate * self.l1) / (1 + rate * self.l2)


class FTRL(_Penalised):
    """Follow the regularised leader. With s += g² and q = s ** −lr_power / lr, z += g − (q's rise)·w.

    Then w = −z / (q + 2·l2), after z has moved `l1` toward zero. Weight decay applies to every Parameter.
    """

    _decays_norms = True

    def __init__(
        self,
        params: Any,
        initial_accum: float = 0.1,
        learning_rate: float = 1e-3,
        lr_power: float = -0.5,
        l1: float = 0.0,
        l2: float = 0.0,
        use_locking: bool = False,
        loss_scale: float = 1.0,
        weight_decay: float = 0.0,
    ) -> None:
        arguments.positive(self, "learning_rate", learning_rate)
        super().__init__(learning_rate, params, weight_decay, loss_scale, lr_power=lr_power, l1=l1, l2=l2)
        self._keep_penalties(l1, l2, use_locking)
        self.lr_power = arguments.number(self, "lr_power", lr_power, -math.inf, 0, "(]")
        self.moments = self._state("moments", arguments.number(self, "initial_accum", initial_accum))
        self.linear = self._state("linear")

    def _change(self, index: int, weight: Tensor, gradient: Tensor, rate: Any, decay: float) -> Tensor:
        gradient, squares = with_decay(gradient, weight, decay), self.moments[index]
        before = squares**-self.lr_power / rate
        after = self._store(squares, squares + gradient * gradient) ** -self.lr_power / rate
        linear = self._store(self.linear[index], self.linear[index] + gradient - (after - before) * weight)
        divisor = after + 2 * self.l2
        return weight + _shrunk(linear, self.l1) / divisor.masked_fill(divisor == 0, 1)
