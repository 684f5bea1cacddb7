"""Builds one LLVM function as text, from structured loops and branches.

A pure instruction is emitted once, outside every loop that its operands do not depend on, and variables
become phis. So the code needs no optimisation passes, which is most of what keeps compilation short.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from graphcell.backend.llvm.types import I64, POINTER, Type
from graphcell.backend.llvm.values import Value


@dataclass
class _Scope:
    floor: int  # nothing moves out past this depth, which is that of the innermost branch
    repeats: bool = False
    lines: list[str] = field(default_factory=list)
    known: dict[str, Value] = field(default_factory=dict)
    held: dict[Variable, str] = field(default_factory=dict)  # the name of each one's present value
    carried: dict[Variable, str] = field(default_factory=dict)  # the name of its phi, if the scope repeats
    changed: dict[Variable, str] = field(default_factory=dict)  # those of `held` that come from outside


@functools.lru_cache(maxsize=512)
def _vector_literal(type: Type, *numbers: Any) -> str:
    return f"<{', '.join(f'{type} {type.literal(number)}' for number in numbers)}>"


class Function:
    def __init__(self, name: str, parameters: Sequence[Type], result: Type | None = None) -> None:
        self.name, self.result = name, result
        self.arguments = [Value(self, type, f"%a{i}") for i, type in enumerate(parameters)]
        self.declarations: dict[str, str] = {}  # by name: what the module must declare for this function
        self.converts_halves = False  # the target has instructions between float16 and float32
        self.features: frozenset[str] = frozenset()  # of an x86 target
        self._allocations: list[str] = []
        self._scopes = [_Scope(floor=0)]
        self._numbers = itertools.count()

    def definition(self) -> str:
        header = (
            f"define {self.result or 'void'} @{self.name}({', '.join(map(str, self.arguments))}) nounwind {{"
        )
        last = "ret void" if self.result is None else "unreachable"
        return "\n".join([header, *self._allocations, *self._scopes[0].lines, last, "}"])

    # ---------------------------------------------------------------- instructions

    def constant(self, type: Type, number: Any) -> Value:
        return Value(self, type, type.literal(number), number=number)

    def vector(self, type: Type, numbers: Sequence[Any]) -> Value:
        if len(numbers) == 1:
            return self.constant(type, numbers[0])
        return Value(self, type.times(len(numbers)), _vector_literal(type, *numbers))

    def as_value(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else self.constant(I64, number)

    def pure(self, type: Type, text: str, *operands: Value) -> Value:
        """An instruction that has no effect and always gives the same result for the same operands."""
        for scope in self._scopes:
            if (found := scope.known.get(text)) is not None:
                return found if found.type == type else Value(self, type, found.name, found.depth)
        depth = max(self._scopes[-1].floor, *[operand.depth for operand in operands])
        value = self._scopes[depth].known[text] = Value(self, type, f"%v{next(self._numbers)}", depth)
        self._scopes[depth].lines.append(f"{value.name} = {text}")
        return value

    def impure(self, type: Type, text: str) -> Value:
        value = Value(self, type, f"%v{next(self._numbers)}", len(self._scopes) - 1)
        self.emit(f"{value.name} = {text}")
        return value

    def emit(self, *lines: str) -> None:
        self._scopes[-1].lines.extend(lines)

    def call_text(self, name: str, result: Type | None, *arguments: Value) -> str:
        types = ", ".join([str(argument.type) for argument in arguments])
        self.declarations[name] = f"declare {result or 'void'} @{name}({types})"
        return f"call {result or 'void'} @{name}({', '.join(map(str, arguments))})"

    def intrinsic(self, name: str, result: Type, *arguments: Value) -> Value:
        return self.pure(result, self.call_text(f"llvm.{name}", result, *arguments), *arguments)

    def call(self, callee: str | Value, *arguments: Value | int, result: Type | None = None) -> Any:
        """Call a function by name or by address."""
        values = [self.as_value(argument) for argument in arguments]
        if isinstance(callee, str):
            text = self.call_text(callee, result, *values)
        else:
            text = f"call {result or 'void'} {callee.to(POINTER).name}({', '.join(map(str, values))})"
        return self.emit(text) if result is None else self.impure(result, text)

    def address_of(self, name: str) -> Value:
        """Of another function in the same module."""
        return Value(self, POINTER, f"@{name}")

    def allocate(self, type: Type) -> Value:
        address = Value(self, POINTER, f"%v{next(self._numbers)}")
        self._allocations.append(f"{address.name} = alloca {type}")
        return address

    def variable(self, initial: Value | int) -> Variable:
        return Variable(self.as_value(initial))

    def return_(self, value: Value | int | None = None) -> None:
        self.emit("ret void" if value is None else f"ret {self.as_value(value)}", f"{self._label()}:")

    # ---------------------------------------------------------------- control flow

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    @contextmanager
    def _scope(self, is_branch: bool, repeats: bool = False) -> Iterator[_Scope]:
        scope = _Scope(len(self._scopes) if is_branch else self._scopes[-1].floor, repeats)
        self._scopes.append(scope)
        yield scope
        self._scopes.pop()

    def _held(self, variable: Variable, depth: int) -> str:
        assert depth >= 0, "a variable is used outside the loop or branch that made it"
        scope = self._scopes[depth]
        if variable not in scope.held:
            scope.held[variable] = self._held(variable, depth - 1)
            if scope.repeats:
                scope.held[variable] = scope.carried[variable] = f"%v{next(self._numbers)}"
        return scope.held[variable]

    def _read(self, variable: Variable) -> str:
        return self._held(variable, len(self._scopes) - 1)

    def _assign(self, variable: Variable, name: str) -> None:
        self._read(variable)  # so that each loop around this place carries it
        self._scopes[-1].held[variable] = name
        if variable.home is not self._scopes[-1]:
            self._scopes[-1].changed[variable] = name

    def _phis(self, loop: _Scope, entry: str, latch: str, last: Mapping[Variable, str]) -> list[str]:
        """For the top of a loop that has just been closed."""
        return [
            f"{name} = phi {each.type} [{self._read(each)}, %{entry}], [{last.get(each, name)}, %{latch}]"
            for each, name in loop.carried.items()
        ]

    def _join(self, changes: Mapping[str, Mapping[Variable, str]]) -> None:
        """At the start of a block, given what has changed on the way from each block before it."""
        for variable in {variable: None for changed in changes.values() for variable in changed}:
            before = self._read(variable)
            sources = ", ".join(
                [f"[{each.get(variable, before)}, %{label}]" for label, each in changes.items()]
            )
            self._assign(variable, self.impure(variable.type, f"phi {variable.type} {sources}").name)

    def range(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """`for i in function.range(...)` emits its body once, as a loop over 64-bit integers."""
        first, limit = self.as_value(start), self.as_value(stop)
        if isinstance(start, int) and isinstance(stop, int) and start + step >= stop:
            yield from [first] if start < stop else []
            return
        entry, top, latch, end = (self._label() for _ in range(4))
        surely_runs = isinstance(start, int) and isinstance(stop, int)
        enter = f"br label %{top}" if surely_runs else f"br {first < limit}, label %{top}, label %{end}"
        with self._scope(is_branch=False, repeats=True) as body:
            counter = Value(self, I64, f"%{top}.i", len(self._scopes) - 1)
            yield counter
        self.emit(
            *(f"br label %{entry}", f"{entry}:", enter, f"{top}:"),
            f"{counter.name} = phi i64 [{first.name}, %{entry}], [%{top}.next, %{latch}]",
            *self._phis(body, entry, latch, body.changed),
            *(*body.lines, f"br label %{latch}", f"{latch}:"),
            f"%{top}.next = add nsw {counter}, {step}",
            f"%{top}.more = icmp slt i64 %{top}.next, {limit.name}",
            *(f"br i1 %{top}.more, label %{top}, label %{end}", f"{end}:"),
        )
        self._join({latch: body.changed} | ({} if surely_runs else {entry: {}}))

    @contextmanager
    def while_(self, test: Callable[[], Value]) -> Iterator[None]:
        entry, top, inside, latch, end = (self._label() for _ in range(5))
        with self._scope(is_branch=True, repeats=True) as head:
            self.emit(f"br {test()}, label %{inside}, label %{end}", f"{inside}:")
            with self._scope(is_branch=True) as body:
                yield
        self.emit(
            *(f"br label %{entry}", f"{entry}:", f"br label %{top}", f"{top}:"),
            *self._phis(head, entry, latch, head.changed | body.changed),
            *(*head.lines, *body.lines, f"br label %{latch}", f"{latch}:", f"br label %{top}", f"{end}:"),
        )
        for variable in head.carried:
            if variable in head.changed or variable in body.changed:
                self._assign(variable, head.held[variable])  # as the last test left it

    @contextmanager
    def if_(self, condition: Value) -> Iterator[None]:
        entry, then, last, end = (self._label() for _ in range(4))
        with self._scope(is_branch=True) as body:
            yield
        lines = [f"br {condition}, label %{then}, label %{end}", f"{then}:", *body.lines]
        if body.changed:  # phis need names for the blocks that they come from
            lines = [f"br label %{entry}", f"{entry}:", *lines, f"br label %{last}", f"{last}:"]
        self.emit(*lines, f"br label %{end}", f"{end}:")
        self._join({entry: {}, last: body.changed})

    def switch(self, selector: Value, cases: Sequence[int]) -> Iterator[int]:
        """`for case in function.switch(...)` emits its body once for each case. One of them must match."""
        labels, never, end = [self._label() for _ in cases], self._label(), self._label()
        lines, changes = [], {}
        for case, label in zip(cases, labels):
            with self._scope(is_branch=True) as body:
                yield case
            lines += [
                f"{label}:",
                *body.lines,
                f"br label %{label}.last",
                f"{label}.last:",
                f"br label %{end}",
            ]
            changes[f"{label}.last"] = body.changed
        table = " ".join(f"{selector.type} {int(case)}, label %{label}" for case, label in zip(cases, labels))
        self.emit(
            f"switch {selector}, label %{never} [{table}]", *lines, f"{never}:", "unreachable", f"{end}:"
        )
        self._join(changes)


class Variable:
    """A value that loops and branches can change. It ends up in a register."""

    def __init__(self, initial: Value) -> None:
        self._initial, self.type, self.home = initial, initial.type, initial.function._scopes[-1]
        self.home.held[self] = initial.name

    @property
    def value(self) -> Value:
        function = self._initial.function
        return Value(function, self.type, function._read(self), len(function._scopes) - 1)

    @value.setter
    def value(self, new: Any) -> None:
        value = self._initial.like(new).splat(self._initial.lanes)
        self._initial.function._assign(self, value.name)


def module_text(functions: Sequence[Function]) -> str:
    declarations = {name: text for function in functions for name, text in function.declarations.items()}
    for function in functions:
        declarations.pop(function.name, None)
    return "\n".join([*declarations.values(), *[function.definition() for function in functions]])
