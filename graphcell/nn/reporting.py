"""How Cells tell of trouble: warnings at the user's line, and a note on an error of where it arose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphcell.frontend.protocol import at_compile_time
from graphcell.tensor import errors
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.tensor import Tensor

_IN_THE_CELL = "In the Cell "


def warn(message: str) -> None:
    """Compiled code gives it once, when it compiles."""
    at_compile_time(errors.warn, message)


def first_of(parameters: Sequence[Parameter]) -> str:
    return repr(parameters[0].name) + (f" and {len(parameters) - 1} more" if len(parameters) > 1 else "")


def note_cell(error: Exception, path: str, cell: object, inputs: Sequence[Any]) -> None:
    """Only the innermost Cell is named. One line of source may serve many, as in a `SequentialCell`."""
    if not any(note.startswith(_IN_THE_CELL) for note in getattr(error, "__notes__", ())):
        kinds = [str(x._value.type) if isinstance(x, Tensor) else type(x).__name__ for x in inputs]
        error.add_note(f"{_IN_THE_CELL}{path!r}, called as {type(cell).__name__}({', '.join(kinds)}).")
