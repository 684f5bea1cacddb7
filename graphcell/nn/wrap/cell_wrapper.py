"""Cells that join a network to its loss and its optimizer. They leave Parameters' names as they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from graphcell.ir.dtypes import float32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.optim.optimizer import Optimizer
from graphcell.nn.precision import cast_floats
from graphcell.nn.reporting import first_of, warn
from graphcell.nn.sharding import MicroBatchInterleaved, PipelineCell  # noqa: F401  # MindSpore's path
from graphcell.tensor.parameter import Parameter, ParameterTuple
from graphcell.tensor.rank_sums import reduce_gradients
from graphcell.tensor.tensor import Tensor
from graphcell.transforms.gradients import GradOperation, value_and_grad
from graphcell.transforms.trees import tensors_in

__all__ = [
    "ForwardValueAndGrad", "ParameterUpdate", "TrainOneStepCell", "WithEvalCell", "WithGradCell",
    "WithLossCell",
]  # fmt: skip


class WithLossCell(Cell):
    """(data, label) -> loss_fn(backbone(data), label)"""

    def __init__(self, backbone: Cell, loss_fn: Callable[..., Any]) -> None:
        super().__init__(auto_prefix=False)
        self._backbone = arguments.function(self, "backbone", backbone)
        self._loss_fn = arguments.function(self, "loss_fn", loss_fn)

    @property
    def backbone_network(self) -> Cell:
        """The network without its loss."""
        return self._backbone

    def construct(self, data: Any, label: Any) -> Any:
        return self._loss_fn(self._backbone(data), label)


class WithEvalCell(Cell):
    """(data, label) -> (loss, outputs, label). `add_cast_fp32` casts the last two to float32 for the loss."""

    def __init__(self, network: Cell, loss_fn: Callable[..., Any], add_cast_fp32: bool = False) -> None:
        super().__init__(auto_prefix=False)
        self._network = arguments.function(self, "network", network)
        self._loss_fn = arguments.function(self, "loss_fn", loss_fn)
        self.add_cast_fp32 = arguments.flag(self, "add_cast_fp32", add_cast_fp32)

    def construct(self, data: Any, label: Any) -> tuple[Any, Any, Any]:
        outputs = self._network(data)
        if self.add_cast_fp32:
            outputs, label = cast_floats((outputs, arguments.as_tensor(label)), float32)
        return self._loss_fn(outputs, label), outputs, label


class TrainOneStepCell(Cell):
    """Runs `network`, which returns a loss, and updates the optimizer's Parameters by its gradient.

    Returns the loss from before the update. The gradient is that of the loss's sum, times `sens`.
    With `return_grad` the result is (loss, {name: gradient}). It does not call `set_train`.
    """

    _needs_float32 = True

    def __init__(
        self, network: Cell, optimizer: Optimizer, sens: float | None = 1.0, return_grad: bool = False
    ) -> None:
        super().__init__(auto_prefix=False)
        self.network = arguments.function(self, "network", network)
        self.optimizer = checked_optimizer(self, optimizer)
        self.weights = optimizer.parameters
        _warn_of_replaced(network, self.weights)
        self.sens = 1.0 if sens is None else arguments.finite(self, "sens", sens)
        self.return_grad = arguments.flag(self, "return_grad", return_grad)
        # It changes nothing unless the context asks for data parallelism.
        local = tuple(weight.layerwise_parallel for weight in self.weights)
        self.grad_reducer = partial(reduce_gradients, local=local) if any(local) else reduce_gradients
        self.grad = GradOperation(get_by_list=True, sens_param=True)  # for subclasses

    def construct(self, *inputs: Any) -> Any:
        (_, loss), gradients = value_and_grad(self._scaled_loss, None, self.weights, has_aux=True)(*inputs)
        gradients = self.grad_reducer(gradients)
        self.optimizer(gradients)
        if self.return_grad:
            return loss, {weight.name: gradient for weight, gradient in zip(self.weights, gradients)}
        return loss

    def _scaled_loss(self, *inputs: Any) -> tuple[Any, Any]:
        loss = self.network(*inputs)
        return summed(loss) if self.sens == 1 else summed(loss) * self.sens, loss


def checked_optimizer(owner: object, optimizer: Any) -> Any:
    """Any Cell will do that has a sequence `parameters`."""
    arguments.instance(owner, "optimizer", optimizer, Cell, "an optimizer")
    if callable(optimizer.parameters):
        arguments.instance(owner, "optimizer", optimizer, Optimizer, "an optimizer")
    return optimizer


def _warn_of_replaced(network: Any, weights: Sequence[Parameter]) -> None:
    """The network has a Parameter that is not trained, and the optimizer a stranger of the same name."""
    own, trained = list(network.get_parameters()) if isinstance(network, Cell) else [], set(weights)
    strangers = {weight.name for weight in trained.difference(own)}
    if missed := [p for p in own if p.requires_grad and p not in trained and p.name in strangers]:
        warn(
            f"The network's {first_of(missed)} will not be trained: the optimizer holds other Parameters "
            "under those names. Make it from this network, after replacing any layers."
        )


def summed(loss: Any) -> Any:
    """What the gradient is taken of, for a network that returns one loss or several."""
    if isinstance(loss, Tensor):
        return loss
    parts = tensors_in(loss)
    if not parts:
        raise TypeError(
            f"A network that is trained must return its loss as a Tensor, not {type(loss).__name__}."
        )
    return sum([part.sum() for part in parts])


class ForwardValueAndGrad(Cell):
    """Gives (output, gradients) from one forward pass. The flags are those of `ops.GradOperation`."""

    def __init__(
        self,
        network: Callable[..., Any],
        weights: Any = None,
        get_all: bool = False,
        get_by_list: bool = False,
        sens_param: bool = False,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.network = arguments.function(self, "network", network)
        self.grad = GradOperation(get_all, get_by_list, sens_param)
        if get_by_list:
            arguments.instance(self, "weights", weights, (tuple, list), "a ParameterTuple")
        self.weights = ParameterTuple(weights) if get_by_list else None

    def construct(self, *inputs: Any) -> tuple[Any, Any]:
        outputs = []

        def forward(*given: Any) -> Any:
            outputs.append(self.network(*given))
            return outputs[0]

        gradients = self.grad(forward, self.weights)(*inputs)
        return outputs[0], gradients


class WithGradCell(Cell):
    """Gives the gradients of the trainable Parameters, for `network` and `loss_fn`, seeded by `sens`."""

    def __init__(self, network: Cell, loss_fn: Callable[..., Any] | None = None, sens: Any = None) -> None:
        super().__init__(auto_prefix=False)
        arguments.instance(self, "network", network, Cell, "a Cell")
        self.network = network if loss_fn is None else WithLossCell(network, loss_fn)
        self.weights, self.sens = ParameterTuple(network.trainable_params()), sens
        self.grad = GradOperation(get_by_list=True, sens_param=sens is not None)

    def construct(self, *inputs: Any) -> Any:
        seed = () if self.sens is None else (self.sens,)
        return self.grad(self.network, self.weights)(*inputs, *seed)


class ParameterUpdate(Cell):
    """Writes its input to `param`."""

    def __init__(self, param: Parameter) -> None:
        super().__init__(auto_prefix=False)
        self._param = arguments.instance(self, "param", param, Parameter, "a Parameter")

    def construct(self, x: Any) -> Any:
        self._param.set_data(x)
        return x


class _VirtualDatasetCell(Cell):
    """Marks where MindSpore would split the inputs among devices. graphcell splits those of any Cell."""

    def __init__(self, backbone: Cell) -> None:
        super().__init__(auto_prefix=False)
        self._backbone = arguments.function(self, "backbone", backbone)

    def construct(self, *inputs: Any) -> Any:
        return self._backbone(*inputs)
