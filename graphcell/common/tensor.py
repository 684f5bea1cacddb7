"""MindSpore's import path for Tensor."""

from graphcell.tensor.tensor import Tensor

__all__ = ["Tensor"]
