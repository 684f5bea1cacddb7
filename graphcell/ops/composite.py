"""Gradients, maps and functions of several operators, usually imported as C."""

from graphcell.tensor.functional import (
    clip_by_global_norm,
    clip_by_value,
    count_nonzero,
    dot,
    matmul,
    multinomial,
    normal,
    ones_like,
    repeat_elements,
    sequence_mask,
    tensor_dot,
    uniform,
    zeros_like,
)
from graphcell.transforms.composite import HyperMap, Map, MultitypeFuncGraph
from graphcell.transforms.gradients import GradOperation

__all__ = [
    "GradOperation", "HyperMap", "Map", "MultitypeFuncGraph", "clip_by_global_norm", "clip_by_value",
    "count_nonzero", "dot", "matmul", "multinomial", "normal", "ones_like", "repeat_elements",
    "sequence_mask", "tensor_dot", "uniform", "zeros_like",
]  # fmt: skip
