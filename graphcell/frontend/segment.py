"""A segment: one generated Python function that checks guards, makes one native call, and builds results."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from graphcell.frontend.capture import Capture, Stopped
from graphcell.frontend.errors import Fallback, Raised, TooLarge, Unsupported
from graphcell.frontend.guards import PARAMETERS, Prologue
from graphcell.frontend.taped import TapedGraph
from graphcell.ir.graph import Graph

# Gives something with `run(*arrays)`, `kernels` and `arena_bytes`. If it has `steady`, then `run` also takes
# the arrays that its `derived` gives for the inputs at those positions.
Build = Callable[[Capture], Any]


class _InPython:
    """What a segment returns when its guards hold and the code is one that only Python can run."""


IN_PYTHON = _InPython()


@dataclass(eq=False)
class Segment:
    run: Callable[..., Any]  # takes `guards.PARAMETERS`
    prologue: Prologue
    parameter_names: dict[str, str]
    graph: Graph | None = None  # None if there is no native call
    executable: Any = None
    length: int = 0  # how many statements it covers, if it is part of a function
    fallback: Fallback | None = None  # why it returns IN_PYTHON
    raises: bool = False  # Python is expected to raise
    is_too_large: bool = False  # so nothing that Python calls from it is compiled either
    is_glue: bool = False  # Python only makes a function or an iterator for another fallback

    def guards(self) -> list[str]:
        return [self.readable(meaning) for meaning in self.prologue.guards.values()]

    def readable(self, meaning: str) -> str:
        """A guard's meaning with the user's names for the arguments."""
        names = {"callee": "self"} | self.parameter_names
        return re.sub(r"callee|(kw)?args\[[^]]*]", lambda found: names.get(found[0], found[0]), meaning)


def _function(prologue: Prologue, body: Sequence[str], **names: Any) -> Callable[..., Any]:
    lines = [
        f"def segment({', '.join(PARAMETERS)}):",
        *[f"    {line}" for line in (*prologue.lines(), *body)],
    ]
    namespace = prologue.namespace | names
    exec(compile("\n".join(lines), __file__ + ":generated", "exec"), namespace)
    return namespace.pop("segment")


def compiled(capture: Capture, build: Build, taping: bool) -> Segment:
    graph = capture.graph
    if not graph.outputs and not graph.has_effect:
        return Segment(
            _function(capture.prologue, capture.epilogue), capture.prologue, capture.parameter_names
        )
    if taping:
        bare = replace(capture, inputs=(), arguments=())  # so that the segment keeps no tensor alive
        native: Any = TapedGraph(graph, lambda graph: build(replace(bare, graph=graph)))
        executable = native.executable
    else:
        executable = build(capture)
        native = executable.run
    results = "".join(f"o{position}, " for position in range(len(graph.outputs) - len(capture.updates)))
    call = _native_call(capture, results, getattr(executable, "steady", ()))
    derived = getattr(executable, "derived", None)
    function = _function(capture.prologue, [*call, *capture.epilogue], native=native, derived=derived)
    return Segment(function, capture.prologue, capture.parameter_names, graph, executable)


def _native_call(capture: Capture, results: str, steady: Sequence[int]) -> list[str]:
    def values(positions: Iterable[int]) -> list[str]:
        return [f"{capture.inputs[position].source.code}._value" for position in positions]

    extra = [f"*derived({', '.join(values(steady))})"] if steady else []
    call = f"[{results}] = native({', '.join([*capture.arguments, *extra])})"
    stamps = "".join(f"{value}.stamp = " for value in values(capture.updates.values()))
    return [f"try: {call}", f"finally: {stamps}0"] if stamps else [call]


def in_python(stopped: Stopped) -> Segment:
    stop = stopped.stop
    return Segment(
        _function(stopped.prologue, ["return IN_PYTHON"], IN_PYTHON=IN_PYTHON),
        stopped.prologue,
        stopped.parameter_names,
        fallback=stopped.fallback,
        raises=isinstance(stop, Raised),
        is_too_large=isinstance(stop, TooLarge),
        is_glue=isinstance(stop, Unsupported) and stop.fallback is None,
    )
