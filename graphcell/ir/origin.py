"""Where a node came from, for errors, reports and sharding."""

from __future__ import annotations

import linecache
import os
import sys
from dataclasses import dataclass
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@dataclass(frozen=True, slots=True)
class Origin:
    file: str = ""
    line: int = 0
    function: str = ""
    cell_path: str = ""  # "network-Net/fc-Dense": attribute and class of each enclosing Cell
    operator: Any = None  # while a plan is made: the `Application` of the operator that made the node
    backward: bool = False  # made by the gradient rule of a node with this origin
    recomputed: int = 0  # numbers the call that made the node, if a backward pass is to repeat that call

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line} in {self.function}" + (f":  {text}" if text else "")


UNKNOWN = Origin()


def is_own_file(path: str) -> bool:
    return path.startswith(_PACKAGE)


def calling_line() -> Origin:
    """The innermost running frame that is not graphcell's own."""
    frame = sys._getframe(1)
    while frame.f_back is not None and is_own_file(frame.f_code.co_filename):
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_qualname)
