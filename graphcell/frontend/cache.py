"""The segments that have been compiled for one place in the code, and when to stop making more."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphcell.frontend.errors import warn_at
from graphcell.frontend.outside import History
from graphcell.frontend.segment import Segment
from graphcell.ir.origin import calling_line

MOST_SEGMENTS = 64
_WARN_AFTER = 8


class Site:
    """A function's entry, or one statement of a function that is split."""

    def __init__(self, name: str | None, warned: set[str]) -> None:
        self.name = name  # None in graphcell's own code, where one statement serves many of the user's
        self.segments: list[
            Segment
        ] = []  # most recently used first; replaced, never changed, for threads' sake
        self.history = History()
        self.compilations = 0
        self.reasons: list[str] = []  # for the latest compilations after the first
        self._warned = warned  # shared by the sites of one compiled object

    def promote(self, segment: Segment) -> None:
        self.segments = [segment, *[other for other in self.segments if other is not segment]][:MOST_SEGMENTS]

    def add(self, make: Callable[[], Segment], arguments: tuple[Any, Any, Any]) -> Segment:
        """Compile a segment for `arguments`, which no other one accepts."""
        reason = self._why_missed(arguments)
        segment = make()
        self.compilations += 1
        self.promote(segment)
        if reason is not None:
            self.reasons = [*self.reasons, reason][-MOST_SEGMENTS:]
        if self.name and self.compilations > _WARN_AFTER and not self._warned:
            self._warned.add(self.name)
            origin = calling_line()
            message = f"`{self.name}` keeps recompiling, most lately because {reason}."
            warn_at(message, origin.file, origin.line)
        return segment

    def _why_missed(self, arguments: tuple[Any, Any, Any]) -> str | None:
        if not self.segments:
            return None
        latest = self.segments[0]
        failure = latest.prologue.first_failure(*arguments) or "its guards held"
        return f"it no longer holds that {latest.readable(failure)}"
