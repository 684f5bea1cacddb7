"""Cells that wrap a network to train or evaluate it."""

from graphcell.nn.wrap.cell_wrapper import TrainOneStepCell, WithEvalCell, WithLossCell

__all__ = ["TrainOneStepCell", "WithEvalCell", "WithLossCell"]
