"""Policies for the loss scale, as `Model` and `amp.build_train_network` take them."""

from __future__ import annotations

from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.wrap.loss_scale import DynamicLossScaleUpdateCell, FixedLossScaleUpdateCell

__all__ = ["DynamicLossScaleManager", "FixedLossScaleManager", "LossScaleManager"]


class LossScaleManager:
    """The base of the policies. A compiled step follows its own copy, from `get_update_cell`."""

    def get_loss_scale(self) -> float:
        """The present scale."""
        raise NotImplementedError(f"{type(self).__name__} does not define `get_loss_scale`.")

    def update_loss_scale(self, overflow: bool) -> None:
        """Take note of one step, for a loop that scales in Python."""

    def get_drop_overflow_update(self) -> bool:
        """Whether a step that overflows is skipped."""
        return True

    def get_update_cell(self) -> Cell | None:
        """The `scale_sense` of `nn.TrainOneStepWithLossScaleCell`, or None to use `nn.TrainOneStepCell`."""
        return None


class FixedLossScaleManager(LossScaleManager):
    """One scale throughout.

    Without `drop_overflow_update`, the step does not unscale: give the optimizer the same `loss_scale`.
    """

    def __init__(self, loss_scale: float = 128.0, drop_overflow_update: bool = True) -> None:
        self._loss_scale = arguments.number(self, "loss_scale", loss_scale, low=1)
        self._drops = arguments.flag(self, "drop_overflow_update", drop_overflow_update)

    def get_loss_scale(self) -> float:
        return self._loss_scale

    def get_drop_overflow_update(self) -> bool:
        return self._drops

    def get_update_cell(self) -> Cell | None:
        return FixedLossScaleUpdateCell(self._loss_scale) if self._drops else None


class DynamicLossScaleManager(LossScaleManager):
    """An overflow divides the scale by `scale_factor`, down to 1. `scale_window` clean steps multiply it."""

    def __init__(self, init_loss_scale: float = 2**24, scale_factor: float = 2, scale_window: int = 2000):
        self.loss_scale = arguments.number(self, "init_loss_scale", init_loss_scale, low=1)
        self.scale_factor = arguments.positive(self, "scale_factor", scale_factor)
        self.scale_window = arguments.integer(self, "scale_window", scale_window)
        self._clean_steps = 0

    def get_loss_scale(self) -> float:
        return self.loss_scale

    def update_loss_scale(self, overflow: bool) -> None:
        self._clean_steps = 0 if overflow else (self._clean_steps + 1) % self.scale_window
        if overflow:
            self.loss_scale = max(self.loss_scale / self.scale_factor, 1.0)
        elif not self._clean_steps:
            self.loss_scale *= self.scale_factor

    def get_update_cell(self) -> Cell:
        return DynamicLossScaleUpdateCell(self.loss_scale, self.scale_factor, self.scale_window)
