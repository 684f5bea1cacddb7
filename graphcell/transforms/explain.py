"""`explain`: what happened in one call."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from graphcell.frontend.dispatch import Recording, setting
from graphcell.frontend.errors import Fallback
from graphcell.ir.printer import format_graph
from graphcell.ir.simplify import simplify
from graphcell.transforms.compiled import Compilable, ms_function


@dataclass(frozen=True, repr=False)
class Report:
    result: Any  # what the call returned
    segments: int  # how many native segments ran
    compilations: int  # how often the code that ran has been compiled so far
    reasons: tuple[str, ...]  # why it was compiled again
    fallbacks: list[Fallback]  # the lines that ran in Python
    guards: tuple[str, ...]
    ir: str
    kernels: tuple[str, ...]
    arena_bytes: int  # the largest of the segments' arenas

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


def explain(fn_or_cell: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Make one compiled call, whatever the mode, and report how it ran. The call's side effects happen."""
    recording = Recording()
    with setting(recording=recording):
        if isinstance(fn_or_cell, Compilable):
            result = fn_or_cell._call_compiled(args, kwargs)
        else:
            is_compiled_method = isinstance(getattr(fn_or_cell, "__func__", None), Compilable)
            result = (fn_or_cell if is_compiled_method else ms_function(fn_or_cell))(*args, **kwargs)
    distinct = list(dict.fromkeys(recording.segments))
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
        tuple(guard for segment in distinct for guard in segment.guards()),
        "\n".join(format_graph(simplify(segment.graph)) for segment in distinct if segment.graph is not None),
        tuple(str(kernel) for segment in distinct for kernel in segment.executable.kernels),
        max((segment.executable.arena_bytes for segment in distinct), default=0),
    )
