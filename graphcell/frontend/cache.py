"""The segments that have been compiled for one place in the code, and when to stop making more."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from graphcell.frontend.errors import warn_at
from graphcell.frontend.outside import History
from graphcell.frontend.segment import Segment
from graphcell.ir.origin import calling_line

MOST_SEGMENTS = 64
_WARN_AFTER = 8
_has_paused_collection = False


@contextmanager
def without_collection() -> Iterator[None]:
    """Compiling makes millions of objects and frees few, so looking for cycles would double its time."""
    global _has_paused_collection
    if not gc.isenabled():
        yield
        return
    _has_paused_collection = True
    gc.disable()
    try:
        yield
    finally:
        _resume_collection()


def _resume_collection() -> None:
    global _has_paused_collection
    if _has_paused_collection:
        _has_paused_collection = False
        gc.enable()


os.register_at_fork(after_in_child=_resume_collection)  # the thread that paused it is gone


class Site:
    """A function's entry, or one statement of a function that is split."""

    def __init__(self, name: str | None, warned: set[str]) -> None:
        self.name = name  # None in graphcell's own code, where one statement serves many of the user's
        # Most recently used first. The list is replaced, never changed, for threads' sake.
        self.segments: list[Segment] = []
        self.history = History()
        self.compilations = 0
        self.reasons: list[str] = []  # for the latest compilations after the first
        self._warned = warned  # shared by the sites of one compiled object

    def promote(self, segment: Segment) -> None:
        self.segments = [segment, *[other for other in self.segments if other is not segment]][:MOST_SEGMENTS]

    def add(self, make: Callable[[], Segment], arguments: tuple[Any, Any, Any]) -> Segment:
        """Compile a segment for `arguments`, which no other one accepts."""
        reason = self._why_missed(arguments)
        with without_collection():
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
