"""The ways in which parsing stops."""

from __future__ import annotations

import linecache
import warnings
from dataclasses import dataclass

from graphcell.ir.origin import Origin


@dataclass(frozen=True)
class Fallback:
    """A statement that runs in Python on every call, and why."""

    file: str
    line: int
    source: str
    reason: str

    @classmethod
    def at(cls, origin: Origin, reason: str) -> Fallback:
        return cls(origin.file, origin.line, linecache.getline(origin.file, origin.line).strip(), reason)

    def __str__(self) -> str:
        return f"{self.reason}\n  {self.file}:{self.line}:  {self.source}"


class FallbackError(RuntimeError):
    """Code that was to compile with `strict=True` has a part that only Python can run."""

    def __init__(self, fallback: Fallback) -> None:
        super().__init__(fallback)
        self.fallback = fallback

    def __str__(self) -> str:
        return f"This code has to compile whole, but {self.fallback}"


class Stop(BaseException):
    """Ends the evaluation of a statement. It passes through operators that catch `Exception`."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.fallback: Fallback | None = None  # set by the innermost statement of the user's


class Unsupported(Stop):
    """The graph cannot express this, so Python has to run it."""

    def __init__(self, reason: str, made_at: int | None = None) -> None:
        super().__init__(reason)
        self.made_at = made_at  # the segment's statement that made the offending value


class NeedsValue(Unsupported):
    """A number that the graph computes is needed at compile time. Unrolling a loop may provide it."""

    def __init__(self) -> None:
        super().__init__("a number that is known only at run time is needed at compile time")


class TooLarge(Stop):
    """Evaluating this would take too long. So would its pieces, so Python runs all of it."""


class Raised(Stop):
    """Python would raise here. Running the code in Python gives the exact exception."""

    def __init__(self, error: BaseException, deliberate: bool = False) -> None:
        super().__init__(f"compiling it raised {type(error).__name__}: {error}")
        self.error = error
        self.deliberate = deliberate  # by `raise` or `assert`


def warn_at(message: str, file: str, line: int) -> None:
    warnings.warn_explicit(message, UserWarning, file, line)
