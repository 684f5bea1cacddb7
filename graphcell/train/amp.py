"""Mixed precision: Cells that compute in 16 bits over float32 Parameters, and steps that scale the loss."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphcell import nn
from graphcell.ir.dtypes import DType, bfloat16, float16, float32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.layer.weights import parameter
from graphcell.nn.precision import cast_floats
from graphcell.nn.wrap.cell_wrapper import checked_optimizer
from graphcell.nn.wrap.loss_scale import all_finite, scaled, unscaled
from graphcell.tensor.tensor import Tensor
from graphcell.train.loss_scale_manager import (
    DynamicLossScaleManager,
    FixedLossScaleManager,
    LossScaleManager,
)
from graphcell.transforms.composite import HyperMap

__all__ = [
    "DynamicLossScaleManager", "DynamicLossScaler", "FixedLossScaleManager", "LossScaleManager",
    "StaticLossScaler", "all_finite", "auto_mixed_precision", "build_train_network",
]  # fmt: skip

_LEVELS = ("O0", "O1", "O2", "O3", "auto")
# The layers whose time goes into matrix products.
_PRODUCT_LAYERS = (
    nn.Dense, nn.Conv2d, nn.Conv2dTranspose, nn.Conv3d, nn.Conv3dTranspose, nn.MultiheadAttention,
    nn.RNN, nn.GRU, nn.LSTM, nn.RNNCell, nn.GRUCell, nn.LSTMCell,
)  # fmt: skip
_UNSET: Any = object()


def auto_mixed_precision(network: Cell, amp_level: str = "O0", dtype: DType = float16) -> Cell:
    """Have `network` compute in `dtype`, float16 or bfloat16, and give float32. It is changed in place.

    "O0" changes nothing. "O1" (also "auto") covers the dense, convolution, recurrent and attention layers,
    "O2" all but the losses, and "O3" everything. Norms, softmax and sums always accumulate in float32.
    """
    arguments.instance("auto_mixed_precision", "network", network, Cell, "a Cell")
    level = arguments.choice("auto_mixed_precision", "amp_level", amp_level, _LEVELS)
    if dtype is not float16 and dtype is not bfloat16:
        raise ValueError(f"auto_mixed_precision: 'dtype' must be float16 or bfloat16, not {dtype!r}")
    if level in ("O2", "O3"):
        _lower(network, dtype, keeps_losses=level == "O2")
        network._result_precision = float32
    elif level != "O0":
        _lower_products(network, dtype)
    return network


def _lower(network: Cell, dtype: DType, keeps_losses: bool) -> None:
    network.to_float(dtype)
    for _, cell in network.cells_and_names():
        if keeps_losses and isinstance(cell, nn.LossBase):
            cell.to_float(float32)


def _lower_products(cell: Cell, dtype: DType) -> None:
    if isinstance(cell, _PRODUCT_LAYERS):
        cell.to_float(dtype)._result_precision = float32
    else:
        for child in cell.name_cells().values():
            _lower_products(child, dtype)


class _WithWideLoss(nn.WithLossCell):
    def construct(self, data: Any, label: Any) -> Any:
        return self._loss_fn(*cast_floats((self._backbone(data), label), float32))


def build_train_network(
    network: Cell,
    optimizer: nn.Optimizer,
    loss_fn: Callable[..., Any] | None = None,
    level: str = "O0",
    boost_level: str = "O0",
    *,
    cast_model_type: DType | None = None,
    keep_batchnorm_fp32: bool = True,
    loss_scale_manager: LossScaleManager | None = _UNSET,
) -> Cell:
    """A Cell in training mode that takes one step. Without `loss_fn`, `network` returns the loss.

    The levels are those of `auto_mixed_precision`, in float16 unless `cast_model_type` says otherwise. In
    float16, "O2" scales the loss dynamically unless a `loss_scale_manager`, or None, is given. A step that
    skips overflows returns (loss, overflow, scale), and any other the loss. BatchNorm computes in float32
    whatever `keep_batchnorm_fp32` is.
    """
    owner = "build_train_network"
    arguments.instance(owner, "network", network, Cell, "a Cell")
    checked_optimizer(owner, optimizer)
    arguments.choice(owner, "boost_level", boost_level, ("O0",))
    arguments.flag(owner, "keep_batchnorm_fp32", keep_batchnorm_fp32)
    level = arguments.choice(owner, "level", level, _LEVELS)
    dtype = cast_model_type or (float32 if level == "O0" else float16)
    manager = loss_scale_manager
    if manager is _UNSET:
        manager = DynamicLossScaleManager() if level == "O2" and dtype is float16 else None
    elif manager is not None:
        arguments.instance(owner, "loss_scale_manager", manager, LossScaleManager, "a LossScaleManager")
    if loss_fn is not None:
        arguments.function(owner, "loss_fn", loss_fn)

    if dtype is not float32 and level in ("O1", "auto"):
        _lower_products(network, dtype)
    elif dtype is not float32:
        _lower(network, dtype, keeps_losses=level != "O3")
    if loss_fn is not None:
        network = (nn.WithLossCell if dtype is float32 else _WithWideLoss)(network, loss_fn)
    update_cell = None if manager is None else manager.get_update_cell()
    if update_cell is not None:
        return nn.TrainOneStepWithLossScaleCell(network, optimizer, update_cell).set_train()
    return nn.TrainOneStepCell(network, optimizer, manager.get_loss_scale() if manager else 1.0).set_train()


class StaticLossScaler(Cell):
    """Loss scaling for a step that is written by hand. Its methods compile, and its state is Parameters."""

    def __init__(self, scale_value: float) -> None:
        super().__init__()
        start = arguments.number(self, "scale_value", scale_value, low=1)
        self.scale_value = parameter("scale_value", start, (), float32, trained=False)

    def scale(self, inputs: Any) -> Any:
        """A tensor, or a tuple of them, times the scale, in at least float32."""
        return HyperMap()(lambda x: scaled(x, self.scale_value), inputs)

    def unscale(self, inputs: Any) -> Any:
        """A tensor, or a tuple of them, divided by the scale."""
        return HyperMap()(lambda x: unscaled(x, self.scale_value), inputs)

    def adjust(self, grads_finite: Tensor) -> None:
        """Take note of whether this step's gradients were `all_finite`. A static scale does not change."""


class DynamicLossScaler(StaticLossScaler):
    """A `StaticLossScaler` whose `adjust` follows the rule of `DynamicLossScaleManager`."""

    def __init__(self, scale_value: float, scale_factor: float, scale_window: int) -> None:
        super().__init__(scale_value)
        self.update = nn.DynamicLossScaleUpdateCell(scale_value, scale_factor, scale_window)

    def adjust(self, grads_finite: Tensor) -> None:
        self.update(self.scale_value, ~arguments.as_tensor(grads_finite))
