"""Layer-wise adaptive rate scaling, for large batches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.optim.optimizer import Optimizer, RuleOptimizer, with_decay
from graphcell.tensor import functional as F
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.tensor import Tensor

__all__ = ["LARS"]

_SHARED = (
    "parameters", "param_groups", "defaults", "global_step", "loss_scale", "is_group", "decay_flags",
    "assign", "_group_indices",
)  # fmt: skip


def _is_scaled(parameter: Parameter) -> bool:
    return "LayerNorm" not in parameter.name and "bias" not in parameter.name


class LARS(Optimizer):
    """Hands `optimizer` t·(g + weight_decay·w), for t = coefficient·‖w‖ / (‖g‖ + weight_decay·‖w‖ + epsilon).

    t is 1 where a norm is 0, and `use_clip` makes it min(t / lr, 1). The rate and the decay are those of
    `optimizer`. Parameters that `lars_filter` rejects get their plain gradient, with no decay: by default
    those with 'LayerNorm' or 'bias' in their names.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        epsilon: float = 1e-5,
        coefficient: float = 0.001,
        use_clip: bool = False,
        lars_filter: Callable[[Parameter], bool] = _is_scaled,
    ) -> None:
        Cell.__init__(self, auto_prefix=False)  # the groups and the count of steps are `optimizer`'s
        self.opt = arguments.instance(self, "optimizer", optimizer, RuleOptimizer, "a built-in optimizer")
        for name in _SHARED:
            setattr(self, name, getattr(optimizer, name))
        self.epsilon = arguments.number(self, "epsilon", epsilon)
        self.coefficient = arguments.positive(self, "coefficient", coefficient)
        self.use_clip = arguments.flag(self, "use_clip", use_clip)
        self.lars_flag = tuple(map(arguments.function(self, "lars_filter", lars_filter), self.parameters))

    def construct(self, gradients: Sequence[Tensor]) -> bool:
        terms = zip(self.opt._prepared(gradients), self.parameters, self._rates(), self._decays())
        scaled = [self._scaled(*term) if flag else term[0] for term, flag in zip(terms, self.lars_flag)]
        self.opt._step(scaled, [0.0] * len(scaled))
        return True

    def get_lr(self) -> Any:
        """The next step's rate, or one for each Parameter if groups have their own."""
        return self._current_lr()

    def _scaled(self, gradient: Tensor, parameter: Parameter, rate: Any, decay: float) -> Tensor:
        weight = parameter.astype(gradient.dtype)
        size, slope = (weight * weight).sum().sqrt(), (gradient * gradient).sum().sqrt()
        trust = self.coefficient * size / (slope + decay * size + self.epsilon)
        trust = trust.masked_fill((size == 0) | (slope == 0), 1)
        return (F.minimum(trust / rate, 1) if self.use_clip else trust) * with_decay(gradient, weight, decay)
