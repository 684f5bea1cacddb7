"""MindSpore's import path for compilation."""

import typing as _typing

from graphcell.late import on_first_use as _on_first_use
from graphcell.transforms.classes import jit_class, ms_class
from graphcell.transforms.compiled import jit, ms_function

if _typing.TYPE_CHECKING:
    from graphcell.transforms.executor import _cell_graph_executor
else:
    __getattr__ = _on_first_use(__name__, {"_cell_graph_executor": "transforms.executor"})

__all__ = ["_cell_graph_executor", "jit", "jit_class", "ms_class", "ms_function"]
