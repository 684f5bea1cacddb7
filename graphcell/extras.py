"""Imports the optional dependencies."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """The module, or an ImportError that says which of graphcell's extras brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module.partition('.')[0]}, which comes with graphcell's extra {extra!r}. "
            f'In a clone of graphcell, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
