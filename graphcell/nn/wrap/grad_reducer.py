"""Cells that combine the gradients of a job's ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from graphcell.frontend.protocol import higher_order, is_taking_gradient
from graphcell.ir.primitives.elementwise import stop_gradient
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.tensor.arguments import to_int
from graphcell.tensor.parameter import Parameter, ParameterTuple
from graphcell.tensor.rank_sums import broadcast_parameters, mean_over_ranks, reduce_gradients, replicas
from graphcell.tensor.tensor import Tensor
from graphcell.transforms.differentiation import with_gradient

__all__ = ["DataParallel", "DistributedGradReducer"]


class DistributedGradReducer(Cell):
    """Takes this rank's gradients of `parameters`, and gives their sums over all ranks.

    With `mean`, the sums are divided by `degree`, which defaults to the number of ranks. In
    `hybrid_parallel` mode a Parameter that is `layerwise_parallel` keeps its own gradient.
    `fusion_type` has no effect: gradients are always sent in a few buckets.
    """

    def __init__(
        self,
        parameters: Iterable[Parameter],
        mean: bool = True,
        degree: int | None = None,
        fusion_type: int = 1,
    ) -> None:
        super().__init__(auto_prefix=False)
        self._local = tuple(parameter.layerwise_parallel for parameter in ParameterTuple(parameters))
        self.mean = arguments.flag(self, "mean", mean)
        self.degree = None if degree is None else to_int(degree, "degree", minimum=1)

    def construct(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        if len(gradients) != len(self._local):
            raise ValueError(
                f"DistributedGradReducer needs {len(self._local)} gradients, got {len(gradients)}."
            )
        return reduce_gradients(gradients, self._local, self.mean, self.degree)


class DataParallel(Cell):
    """Calls `module`. The gradients of its Parameters are averaged over the ranks, however they are taken.

    Every rank must make it, and so gets the weights of rank 0. It covers the Parameters that `module` has by
    then. On one process, or while `averages` is False, it only passes the call on.
    """

    def __init__(self, module: Cell) -> None:
        super().__init__(auto_prefix=False)
        self.module = arguments.instance(self, "module", module, Cell, "a Cell")
        self.training, self.averages = module.training, True
        self._weights = tuple(each for each in module.get_parameters() if not each.layerwise_parallel)
        broadcast_parameters(self._weights)

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        if not (self.averages and is_taking_gradient() and replicas() > 1):
            return self.module(*args, **kwargs)
        return _averaging(lambda: self.module(*args, **kwargs), self._weights)


@higher_order
def _averaging(call: Callable[[], Any], parameters: Sequence[Parameter]) -> Any:
    """During `call`, the Parameters hold equal values whose gradients reach the real ones as averages."""
    weights = [each for each in parameters if each.requires_grad and each.dtype.is_inexact]
    originals = [weight._value for weight in weights]
    detached = [Tensor._wrap(stop_gradient(value)) for value in originals]
    marked = with_gradient(lambda inputs, outputs, found: mean_over_ranks(found), weights, detached)
    for weight, stand_in in zip(weights, marked):
        weight._value = stand_in._value
    try:
        return call()
    finally:
        for weight, stand_in, original in zip(weights, marked, originals):
            if weight._value is stand_in._value:
                weight._value = original
