"""Warnings from deep inside a run."""

from __future__ import annotations

import warnings
from typing import Any

from graphcell.ir.origin import calling_line

_shown: dict[Any, Any] = {}


def warn(message: str) -> None:
    """At the user's line, and by default only once for that line."""
    line = calling_line()
    warnings.warn_explicit(message, UserWarning, line.file, line.line, registry=_shown)
