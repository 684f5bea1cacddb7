"""A segment: one generated Python function that checks guards, makes one native call, and builds results."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from graphcell.backend.executable import Executable
from graphcell.frontend.capture import Capture, Stopped
from graphcell.frontend.errors import Fallback, Raised, TooLarge, Unsupported
from graphcell.frontend.guards import PARAMETERS, Prologue
from graphcell.frontend.taped import TapedGraph
from graphcell.ir.graph import Graph
from graphcell.ir.values import NDArray

Build = Callable[[Capture], Any]  # gives something with `run(*arrays)`, `kernels` and `arena_bytes`


@dataclass(frozen=True)
class WithDerivedInputs(Executable):
    """`run` takes the graph's inputs, and then what `derived` gives for the values of those at `steady`."""

    steady: Sequence[int]
    derived: Callable[..., tuple[NDArray, ...]]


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
        return _readable(meaning, self.parameter_names)


def _readable(text: str, parameter_names: dict[str, str]) -> str:
    names = {"callee": "self", "callee._function": "function"} | parameter_names
    paths = r"\bcallee(\._function)?\b|\b(kw)?args\[[^]]*]"
    return re.sub(paths, lambda found: names.get(found[0], found[0]), text)


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _function(prologue: Prologue, body: Sequence[str], **names: Any) -> Callable[..., Any]:
    lines = [f"def segment({', '.join(PARAMETERS)}):", *_indented([*prologue.lines(), *body])]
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
    names = {"native": native, "starmap": itertools.starmap, "handle_signals": lambda: None}
    arguments = list(capture.arguments)
    if isinstance(executable, WithDerivedInputs):
        names["derived"] = executable.derived
        arguments.append(f"*derived({', '.join(_values(capture, executable.steady))})")
    function = _function(capture.prologue, _call_and_epilogue(capture, arguments), **names)
    return Segment(function, capture.prologue, capture.parameter_names, graph, executable)


def _values(capture: Capture, positions: Iterable[int]) -> list[str]:
    return [f"{capture.inputs[position].source.code}._value" for position in positions]


def _call_and_epilogue(capture: Capture, arguments: Sequence[str]) -> list[str]:
    count = len(capture.graph.outputs) - len(capture.updates)
    results, given = ", ".join(f"o{i}" for i in range(count)), "".join(f"{code}, " for code in arguments)
    call, epilogue = f"[{results}] = native({given})", capture.epilogue
    if capture.updates and capture.stores:
        # Python handles a Ctrl-C as soon as a call returns, but not after it has advanced an iterator.
        # So the stores can follow the in-place updates first.
        call = f"[[{results}]] = starmap(native, [({given})])"
        epilogue = ["try: handle_signals()", "finally:", *_indented(epilogue[:-1]), epilogue[-1]]
    stamps = "".join(f"{value}.stamp = " for value in _values(capture, capture.updates.values()))
    return [f"try: {call}", f"finally: {stamps}0", *epilogue] if stamps else [call, *epilogue]


def in_python(stopped: Stopped) -> Segment:
    stop, fallback = stopped.stop, stopped.fallback
    return Segment(
        _function(stopped.prologue, ["return IN_PYTHON"], IN_PYTHON=IN_PYTHON),
        stopped.prologue,
        stopped.parameter_names,
        fallback=replace(fallback, reason=_readable(fallback.reason, stopped.parameter_names)),
        raises=isinstance(stop, Raised),
        is_too_large=isinstance(stop, TooLarge),
        is_glue=isinstance(stop, Unsupported) and stop.fallback is None,
    )
