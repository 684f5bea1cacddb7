"""Optimizers that keep moving averages of the gradient, m, and of its square, v."""

from __future__ import annotations

from typing import Any

from graphcell.ir.dtypes import float32
from graphcell.nn import arguments
from graphcell.nn.optim.optimizer import RuleOptimizer, with_decay
from graphcell.tensor import operators as P
from graphcell.tensor.tensor import Tensor

__all__ = ["AdaMax", "Adam", "AdamW", "AdamWeightDecay", "Lamb"]


class _TwoMoments(RuleOptimizer):
    def _keep_moments(self, first: str, second: str) -> None:
        self.beta1 = arguments.number(self, "beta1", self.defaults["beta1"], 0, 1)
        self.beta2 = arguments.number(self, "beta2", self.defaults["beta2"], 0, 1)
        self.eps = arguments.positive(self, "eps", self.defaults["eps"])
        self.moment1, self.moment2 = self._state(first), self._state(second)
        self.sqrt = P.Sqrt()

    def _averages(self, index: int, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return (
            self._average(self.moment1[index], gradient, self.beta1),
            self._average(self.moment2[index], gradient * gradient, self.beta2),
        )

    def _corrected_step(self, index: int, gradient: Tensor) -> Tensor:
        """m / (√v + eps), from averages without their bias toward zero."""
        m, v = self._averages(index, gradient)
        return m / self._filled(self.beta1) / (self.sqrt(v / self._filled(self.beta2)) + self.eps)

    def _filled(self, beta: float) -> Tensor:
        """1 − βᵗ, the weight that the gradients so far have in an average."""
        return 1 - beta ** (self.global_step + 1).reshape(()).astype(float32)


class Adam(_TwoMoments):
    """w −= lr·√(1 − β2ᵗ) / (1 − β1ᵗ)·m / (√v + eps). Weight decay is added to the gradient.

    `use_amsgrad` takes the largest v so far. `use_locking` has no effect: a step always updates every
    Parameter or none.
    """

    def __init__(
        self,
        params: Any,
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        use_locking: bool = False,
        use_nesterov: bool = False,
        weight_decay: float = 0.0,
        loss_scale: float = 1.0,
        use_amsgrad: bool = False,
    ) -> None:
        settings = {"beta1": beta1, "beta2": beta2, "eps": eps, "use_nesterov": use_nesterov}
        super().__init__(learning_rate, params, weight_decay, loss_scale, **settings)
        arguments.flag(self, "use_locking", use_locking)
        self.use_nesterov = arguments.flag(self, "use_nesterov", use_nesterov)
        self.beta1_power = self._scalar("beta1_power", 1.0, (1,))
        self.beta2_power = self._scalar("beta2_power", 1.0, (1,))
        self._keep_moments("moment1", "moment2")
        self.use_amsgrad = arguments.flag(self, "use_amsgrad", use_amsgrad)
        if use_amsgrad:
            self.vhat, self.maximum = self._state("vhat"), P.Maximum()

    def _begin_step(self) -> None:
        self.assign(self.beta1_power, self.beta1_power * self.beta1)
        self.assign(self.beta2_power, self.beta2_power * self.beta2)

    def _change(self, index: int, weight: Tensor, gradient: Tensor, rate: Any, decay: float) -> Tensor:
        gradient = with_decay(gradient, weight, decay)
        m, v = self._averages(index, gradient)
        if self.use_amsgrad:
            v = self._store(self.vhat[index], self.maximum(self.vhat[index], v))
        if self.use_nesterov:
            m = self.beta1 * m + (1 - self.beta1) * gradient
        correction = self.sqrt(1 - self.beta2_power) / (1 - self.beta1_power)
        return rate * correction.reshape(()) * m / (self.sqrt(v) + self.eps)


class AdamWeightDecay(_TwoMoments):
    """w −= lr·(m / (√v + eps) + weight_decay·w), with no correction of the averages' bias."""

    def __init__(
        self,
        params: Any,
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, beta1=beta1, beta2=beta2, eps=eps)
        self._keep_moments("adam_m", "adam_v")

    def _change(self, index: int, weight: Tensor, gradient: Tensor, rate: Any, decay: float) -> Tensor:
        m, v = self._averages(index, gradient)
        return rate * with_decay(m / (self.sqrt(v) + self.eps), weight, decay)


class AdamW(_TwoMoments):
    """PyTorch's AdamW: w −= lr·(m / (√v + eps) + weight_decay·w), from bias-corrected averages.

    Weight decay applies to every Parameter.
    """

    _decays_norms = True

    def __init__(
        self,
        params: Any,
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        loss_scale: float = 1.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale, beta1=beta1, beta2=beta2, eps=eps)
        self._keep_moments("exp_avg", "exp_avg_sq")

    def _change(self, index: int, weight: Tensor, gradient: Tensor, rate: Any, decay: float) -> Tensor:
        return rate * with_decay(self._corrected_step(index, gradient), weight, decay)


class AdaMax(_TwoMoments):
    """v = max(β2·v, |g|); w −= lr / (1 − β1ᵗ)·m / (v + eps). Weight decay is added to the gradient."""

    def __init__(
        self,
        params: Any,
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        loss_scale: float = 1.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale, beta1=beta1, beta2=beta2, eps=eps)
        self._keep_moments("moment1", "moment2")
        self.maximum = P.Maximum()

    def _change(self, index: int, weight: Tensor, gradient: Tensor, rate: Any, decay: float) -> Tensor:
        gradient = with_decay(gradient, weight, decay)
        m = self._average(self.moment1[index], gradient, self.beta1)
        v = self._store(self.moment2[index], self.maximum(self.beta2 * self.moment2[index], gradient.abs()))
        return rate / self._filled(self.beta1) * m / (v + self.eps)


class Lamb(_TwoMoments):
    """u = m / (√v + eps) + weight_decay·w from bias-corrected averages; w −= lr·min(‖w‖ / ‖u‖, 10)·u.

    The ratio is 1 where the weight or its gradient is all zeros.
    """

    def __init__(
        self,
        params: Any,
        learning_rate: Any,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, beta1=beta1, beta2=beta2, eps=eps)
        self._keep_moments("lamb_m", "lamb_v")

    def _change(self, index: int, weight: Tensor, gradient: Tensor, rate: Any, decay: float) -> Tensor:
        update = with_decay(self._corrected_step(index, gradient), weight, decay)
        ratio = self.sqrt((weight * weight).sum() / (update * update).sum()).clip(0, 10)
        return rate * ratio.masked_fill((weight == 0).all() | (gradient == 0).all(), 1) * update
