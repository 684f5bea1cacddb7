"""`explain`: what happened in one call."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from graphcell.frontend.dispatch import Recording, setting
from graphcell.frontend.errors import Fallback
from graphcell.frontend.segment import Segment
from graphcell.ir.printer import format_graph
from graphcell.ir.simplify import simplify
from graphcell.transforms.compiled import Compilable, ms_function


@dataclass(frozen=True, repr=False)
class Report:
    """How one call ran. Printing it shows all but the result."""

    result: Any  # what the call returned
    segments: int  # how many native segments ran
    compilations: int  # how often the code that ran has been compiled so far
    reasons: tuple[str, ...]  # why it was compiled again
    fallbacks: list[Fallback]  # the lines that ran in Python
    _ran: tuple[Segment, ...]  # each once

    @property
    def guards(self) -> list[str]:
        return [guard for segment in self._ran for guard in segment.guards()]

    @property
    def ir(self) -> str:
        return "\n".join(format_graph(simplify(segment.graph)) for segment in self._ran if segment.graph)

    @property
    def kernels(self) -> list[str]:
        return [str(kernel) for segment in self._ran for kernel in segment.executable.kernels]

    @property
    def arena_bytes(self) -> int:
        """The largest of the segments' arenas."""
        return max((segment.executable.arena_bytes for segment in self._ran), default=0)

    def __repr__(self) -> str:
        summary = (
            f"{self.segments} native segment(s), {len(self.fallbacks)} fallback(s), "
            f"compiled {self.compilations} time(s), arena of {self.arena_bytes} bytes"
        )
        sections = {
            "Compiled again because": self.reasons,
            "Fallbacks": self.fallbacks,
            "Guards": self.guards,
            "IR": [self.ir] if self.ir else [],
            "Kernels": self.kernels,
        }
        bodies = {title: "\n".join(map(str, items)) for title, items in sections.items() if items}
        return "\n\n".join(
            [summary, *[f"{title}:\n{textwrap.indent(body, '  ')}" for title, body in bodies.items()]]
        )


def compiled_call(fn_or_cell: Callable[..., Any]) -> Callable[[tuple[Any, ...], dict[str, Any]], Any]:
    """Calls it with a tuple and a dict of arguments, compiled whatever the mode."""
    if isinstance(fn_or_cell, Compilable) and type(fn_or_cell).__call__ is Compilable.__call__:
        return fn_or_cell._call_compiled
    is_compiled_method = isinstance(getattr(fn_or_cell, "__func__", None), Compilable)
    function = fn_or_cell if is_compiled_method else ms_function(fn_or_cell)
    return lambda args, kwargs: function(*args, **kwargs)


def explain(fn_or_cell: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Make one compiled call, whatever the mode, and report how it ran. The call's side effects happen."""
    recording = Recording()
    with setting(recording=recording):
        result = compiled_call(fn_or_cell)(args, kwargs)
    # The first for each line is the cause; later ones on that line follow from it.
    by_line = {(fallback.file, fallback.line): fallback for fallback in reversed(recording.fallbacks)}
    return Report(
        result,
        len(recording.segments),
        max((site.compilations for site in recording.sites), default=0),
        tuple(reason for site in recording.sites for reason in site.reasons),
        [
            fallback
            for fallback in dict.fromkeys(recording.fallbacks)
            if by_line[fallback.file, fallback.line] == fallback
        ],
        tuple(dict.fromkeys(recording.segments)),
    )
