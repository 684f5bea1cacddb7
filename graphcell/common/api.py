"""MindSpore's import path for compilation."""

from graphcell.transforms.classes import jit_class, ms_class
from graphcell.transforms.compiled import jit, ms_function

__all__ = ["jit", "jit_class", "ms_class", "ms_function"]
