"""Loss scaling, which keeps small float16 gradients from rounding to zero."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphcell.ir.dtypes import accumulator, float32, int32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.layer.weights import parameter
from graphcell.nn.optim.optimizer import Optimizer
from graphcell.nn.wrap.cell_wrapper import TrainOneStepCell, summed
from graphcell.tensor import functional as F
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.tensor import Tensor
from graphcell.transforms.composite import HyperMap
from graphcell.transforms.gradients import value_and_grad

__all__ = ["DynamicLossScaleUpdateCell", "FixedLossScaleUpdateCell", "TrainOneStepWithLossScaleCell"]


def all_finite(inputs: Tensor | Sequence[Tensor]) -> Tensor:
    """Whether no element of any of the tensors is NaN or infinite."""
    finite = Tensor(True)
    for tensor in [inputs] if isinstance(inputs, Tensor) else inputs:
        finite = finite & F.isfinite(tensor).all()
    return finite


def scaled(x: Tensor, scale: Tensor) -> Tensor:
    """x·scale, in at least float32."""
    return x.astype(accumulator(x.dtype), copy=False) * scale


def unscaled(x: Tensor, scale: Tensor) -> Tensor:
    """x / scale, in the dtype of x."""
    return (x.astype(accumulator(x.dtype), copy=False) / scale).astype(x.dtype, copy=False)


class FixedLossScaleUpdateCell(Cell):
    """(loss_scale, overflow) -> overflow. It leaves the scale alone."""

    _needs_float32 = True

    def __init__(self, loss_scale_value: float) -> None:
        super().__init__()
        self.loss_scale_value = arguments.positive(self, "loss_scale_value", loss_scale_value)

    def get_loss_scale(self) -> float:
        """The scale to start from."""
        return self.loss_scale_value

    def construct(self, loss_scale: Parameter, overflow: Tensor) -> Tensor:
        return overflow


class DynamicLossScaleUpdateCell(FixedLossScaleUpdateCell):
    """(loss_scale, overflow) -> overflow. It changes the Parameter `loss_scale`.

    An overflow divides the scale by `scale_factor`, down to 1. `scale_window` clean steps multiply it.
    """

    def __init__(self, loss_scale_value: float, scale_factor: float, scale_window: int) -> None:
        super().__init__(loss_scale_value)
        self.scale_factor = arguments.positive(self, "scale_factor", scale_factor)
        self.scale_window = arguments.integer(self, "scale_window", scale_window)
        self.clean_steps = parameter("clean_steps", 0, (), int32, trained=False)

    def construct(self, loss_scale: Parameter, overflow: Tensor) -> Tensor:
        clean = F.where(overflow, 0, self.clean_steps + 1)
        is_due, larger = clean >= self.scale_window, loss_scale * self.scale_factor
        grown = F.where(is_due & F.isfinite(larger), larger, loss_scale)
        F.assign(loss_scale, F.where(overflow, F.maximum(loss_scale / self.scale_factor, 1), grown))
        F.assign(self.clean_steps, F.where(is_due, 0, clean))
        return overflow


class TrainOneStepWithLossScaleCell(TrainOneStepCell):
    """A step that scales the loss and unscales the gradients, and skips its update if any is not finite.

    `scale_sense` is a Tensor with one element, or a Cell that updates the scale. The result is (loss,
    overflow, the scale that this step used).
    """

    def __init__(self, network: Cell, optimizer: Optimizer, scale_sense: Any) -> None:
        super().__init__(network, optimizer)
        is_update_cell = isinstance(scale_sense, Cell) and hasattr(scale_sense, "get_loss_scale")
        if not is_update_cell:
            arguments.instance(self, "scale_sense", scale_sense, Tensor, "a Tensor or an update Cell")
        self.loss_scaling_manager = scale_sense if is_update_cell else None
        self.scale_sense = parameter("scale_sense", 1, (), float32, trained=False)
        self.set_sense_scale(Tensor(scale_sense.get_loss_scale()) if is_update_cell else scale_sense)
        arguments.positive(self, "scale_sense", self.scale_sense)
        self.hyper_map = HyperMap()  # for subclasses

    def construct(self, *inputs: Any) -> tuple[Any, Tensor, Tensor]:
        scale = self.scale_sense.value()

        def forward() -> tuple[Tensor, Any]:
            loss = self.network(*inputs)
            return scaled(summed(loss), scale), loss

        (_, loss), gradients = value_and_grad(forward, None, self.weights, has_aux=True)()
        gradients = self.grad_reducer(tuple([unscaled(gradient, scale) for gradient in gradients]))
        overflow = self.get_overflow_status(False, gradients)
        if not self.process_loss_scale(overflow):
            self.optimizer(gradients)
        return loss, overflow, scale

    def set_sense_scale(self, sens: Tensor) -> None:
        """Set the scale of the next step."""
        if arguments.instance(self, "sens", sens, Tensor, "a Tensor").shape not in ((), (1,)):
            raise ValueError(f"A loss scale has the shape () or (1,), got {sens.shape}.")
        F.assign(self.scale_sense, sens.astype(float32))

    def start_overflow_check(self, pre_cond: Any, compute_input: Any) -> tuple[bool, Any]:
        """For subclasses: (status, compute_input). There are no device flags to clear."""
        return False, compute_input

    def get_overflow_status(self, status: Any, compute_output: Sequence[Tensor]) -> Tensor:
        """For subclasses: whether any of the gradients is not finite."""
        return ~all_finite(compute_output)

    def process_loss_scale(self, overflow: Tensor) -> Tensor:
        """For subclasses: update the scale, and give whether to skip the step."""
        if self.loss_scaling_manager is None:
            return overflow
        return self.loss_scaling_manager(self.scale_sense, overflow)
