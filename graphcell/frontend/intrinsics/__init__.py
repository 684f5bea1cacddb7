"""Built-ins and library functions that have to understand the evaluator's values.

Each module registers a handler for the functions of its family, and `find` gives the one for a function.
"""

from graphcell.frontend.intrinsics import arithmetic, compile_time, iterables, reflection
from graphcell.frontend.intrinsics.registry import find

__all__ = ["arithmetic", "compile_time", "find", "iterables", "reflection"]
