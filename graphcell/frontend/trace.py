"""The state of one run of the evaluator: its graph, its call stack and its view of the outside."""

from __future__ import annotations

import ast
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from graphcell.frontend.errors import TooLarge, Unsupported
from graphcell.frontend.outside import History, World
from graphcell.frontend.scopes import Names, Scope
from graphcell.frontend.values import ABSENT, DEAD, Exit, Outside, Overlay
from graphcell.ir.graph import Builder
from graphcell.ir.origin import Origin, is_own_file
from graphcell.ir.primitive import at, state
from graphcell.ir.values import Value, Var

# Recursion on a tensor's value would nest branches for ever.
_DEEPEST_REGION = 40
MOST_NODES = 1_000_000
MOST_IDLE_STEPS = 200_000
EXIT, RESULT = "$exit", "$result"


@dataclass(eq=False)
class Frame:
    """One activation of a function or a comprehension."""

    scope: Scope
    function: Outside  # the real function that this is, or is nested in
    names: Names  # those that live in `locals`
    parent: Frame | None = None
    cells: dict[str, Outside] = field(default_factory=dict)  # locals that real closures share
    locals: Overlay = field(default_factory=lambda: Overlay(lambda name: ABSENT))
    entered: tuple[int, Any] = (0, None)  # in how many regions it was called, and an outline of its arguments

    def __post_init__(self) -> None:
        self.locals.update({EXIT: Exit.NEXT, RESULT: DEAD})
        self.outlive_return = self.scope.shared
        self.file: str = self.function.real.__code__.co_filename
        self.is_users = not is_own_file(self.file)

    def keep_only(self, live: Names) -> None:
        for name in self.locals:
            if name in self.names and name not in live:
                self.locals[name] = DEAD


def blank(cls: Any) -> Any:
    return cls() if cls is types.SimpleNamespace else object.__new__(cls)


class _RootBuilder(Builder):
    def lift(self, value: Value) -> Var:
        if not isinstance(value, Var):
            raise Unsupported("an operator uses a tensor that the compiler cannot track")
        return super().lift(value)


class Trace:
    def __init__(
        self, history: History, taping: bool, will_run: bool, may_collect: bool, unroll: bool
    ) -> None:
        self.builder: Builder = _RootBuilder()  # of the innermost region
        self.world = World(self.builder, history)
        self.frames: list[Frame] = []
        self.pending: list[Any] = []  # values that only an unfinished expression or loop refers to
        # Objects that the parsed code made, by id. Each stays empty, and its attributes stand beside it.
        self.instances: dict[int, tuple[Any, dict[str, Any]]] = {}
        self.identities: dict[int, tuple[Any, int]] = {}  # see `identity`
        self.last_identity = 0
        self.guarded_operators: set[Outside] = set()
        self.parameter_names: dict[str, str] = {}  # "args[0]" -> "x", for messages
        self.arguments: Sequence[tuple[str, Any]] = ()  # the call's, with their paths
        self.depth = 0  # how many regions enclose the code
        self.position = 0  # the segment's statement that is being evaluated
        self.taping = taping  # Python takes a gradient through the graph
        self.will_run = will_run
        self.unroll = unroll  # never turn a loop that could be unrolled into a graph loop
        self.rolled = False  # such a loop has been turned into one
        self.may_collect = may_collect  # see `collecting`
        self.collected = False
        self.rolling = 0  # how many such loops enclose the code
        self._nodes = self._idle_steps = 0  # of the innermost region, and since it last grew

    def step(self) -> None:
        """Count a statement, or an item of an iterator."""
        nodes = len(self.builder.nodes)
        self._idle_steps = self._idle_steps + 1 if nodes == self._nodes else 0
        self._nodes = nodes
        if nodes > MOST_NODES:
            raise TooLarge(f"the graph has more than {MOST_NODES:,} operations")
        if self._idle_steps > MOST_IDLE_STEPS:
            raise TooLarge(f"it takes more than {MOST_IDLE_STEPS:,} steps of Python with no tensor operation")

    @contextmanager
    def region(self, builder: Builder) -> Iterator[None]:
        if self.depth >= _DEEPEST_REGION:
            raise Unsupported("recursion or nesting that depends on a tensor's value has no static end")
        outer, self.builder = self.builder, builder
        self.depth += 1
        try:
            with builder.active():
                yield
        finally:
            self.builder = outer
            self.depth -= 1

    @contextmanager
    def inside(self, frame: Frame) -> Iterator[None]:
        self.frames.append(frame)
        try:
            with at(state.origin):
                yield
        finally:
            self.frames.pop()

    @contextmanager
    def keeping(self, *values: Any) -> Iterator[None]:
        """For values that the evaluator holds while it parses code. A branch joins only what it can reach."""
        self.pending.append(values)
        try:
            yield
        finally:
            self.pending.pop()

    def new_instance(self, cls: Any, attributes: dict[str, Any]) -> Any:
        made = blank(cls)
        self.instances[id(made)] = made, attributes
        return made

    def attributes_of(self, made: Any) -> dict[str, Any]:
        """Of a traced tensor, or of an object that the parsed code made."""
        return self.instances[id(made)][1] if id(made) in self.instances else vars(made)

    def locate(self, frame: Frame, node: ast.expr | ast.stmt) -> None:
        """Attribute what is bound next to this line, if it is the user's."""
        origin = state.origin
        if frame.is_users and (origin.line != node.lineno or origin.file != frame.file):
            name = frame.function.real.__code__.co_qualname
            state.origin = replace(origin, file=frame.file, line=node.lineno, function=name)

    def cell_origin(self, cell: Any) -> Origin:
        """The origin inside a call of `cell`. A Cell that is called by another adds "attribute-Class"."""
        if not isinstance(cell, Outside) or cell.source.path == "callee":
            return state.origin
        attribute = cell.source.path.replace("[", ".").rstrip("]'").rpartition(".")[2].lstrip("'")
        path = f"{state.origin.cell_path}/{attribute}-{type(cell.real).__name__}"
        return replace(state.origin, cell_path=path.lstrip("/"))
