"""MindSpore's import path for compilation."""

from graphcell.transforms.classes import jit_class, ms_class
from graphcell.transforms.compiled import jit, ms_function
from graphcell.transforms.executor import _cell_graph_executor

__all__ = ["_cell_graph_executor", "jit", "jit_class", "ms_class", "ms_function"]
