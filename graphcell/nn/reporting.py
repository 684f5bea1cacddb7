"""How Cells tell of trouble: warnings at the user's line, and a note on an error of where it arose."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from graphcell.frontend.protocol import at_compile_time
from graphcell.ir.origin import calling_line
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.tensor import Tensor

_IN_THE_CELL = "In the Cell "
_registries: dict[str, dict[Any, Any]] = {}  # by file: what `warnings` has shown already


def warn(message: str) -> None:
    """Compiled code gives it once, when it compiles."""
    at_compile_time(_warn_now, message)


def _warn_now(message: str) -> None:
    line = calling_line()
    registry = _registries.setdefault(line.file, {})
    warnings.warn_explicit(message, UserWarning, line.file, line.line, registry=registry)


def first_of(parameters: Sequence[Parameter]) -> str:
    return repr(parameters[0].name) + (f" and {len(parameters) - 1} more" if len(parameters) > 1 else "")


def note_cell(error: Exception, path: str, cell: object, inputs: Sequence[Any]) -> None:
    """Only the innermost Cell is named. One line of source may serve many, as in a `SequentialCell`."""
    if not any(note.startswith(_IN_THE_CELL) for note in getattr(error, "__notes__", ())):
        kinds = [str(x._value.type) if isinstance(x, Tensor) else type(x).__name__ for x in inputs]
        error.add_note(f"{_IN_THE_CELL}{path!r}, called as {type(cell).__name__}({', '.join(kinds)}).")
