"""The code that runs before a native call: it repeats each outside read, and checks what it finds."""

from __future__ import annotations

import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np


class _Miss:
    """What a segment returns when one of its guards fails."""


MISS = _Miss()
PARAMETERS = ("callee", "args", "kwargs")


@dataclass(frozen=True, slots=True)
class Source:
    """Where an outside value was read: a variable of the generated code, and the same for people."""

    code: str
    path: str


def is_constant(code: str) -> bool:
    return code.startswith("K")


def same(a: Any, b: Any) -> bool:
    """Equality that tells 1 from 1.0 and True, and 0.0 from -0.0, and holds for NaN."""
    if type(a) is not type(b):
        return False
    if isinstance(a, (np.ndarray, np.generic)):
        return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()
    if isinstance(a, (list, tuple)):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, (set, frozenset)):
        members = {member: member for member in b}
        return a == b and all(same(member, members[member]) for member in a)
    return repr(a) == repr(b) if isinstance(a, (float, complex, range)) else bool(a == b)


class Prologue:
    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {"MISS": MISS, "same": same}
        self.guards: dict[str, str] = {}  # condition -> what it means
        self._steps: list[tuple[str | None, str, str]] = []  # variable (none for a guard), code, meaning
        self._constants: dict[int, str] = {}
        self._reads: dict[str, Source] = {}

    def constant(self, value: Any) -> str:
        """An expression for this very object."""
        if value is None or type(value) in (bool, str) or (type(value) is int and abs(value) < 2**64):
            return f"({value!r})" if type(value) is int else repr(value)
        name = self._constants.setdefault(id(value), f"K{len(self._constants)}")
        self.namespace[name] = value
        return name

    def read(self, code: str, path: str, repeatable: bool = True) -> Source:
        """Evaluate `code` into a variable. Unless it makes a new object, once is enough."""
        if not repeatable or code not in self._reads:
            self._reads[code] = Source(f"v{len(self._steps)}", path)
            self._steps.append((self._reads[code].code, code, f"{path} can be read"))
        return self._reads[code]

    def require(self, condition: str, meaning: str) -> None:
        if condition not in self.guards:
            self.guards[condition] = meaning
            self._steps.append((None, condition, meaning))

    def require_value(self, source: Source, value: Any) -> None:
        name, expected = source.code, self.constant(value)
        if value is None or type(value) is bool:
            condition = f"{name} is {expected}"
        elif type(value) in (int, str) or (type(value) is float and value == value and value != 0):
            condition = f"type({name}) is {type(value).__name__} and {name} == {expected}"
        else:
            condition = f"{name} is {expected} or same({name}, {expected})"
        shown = "has the same contents" if isinstance(value, (np.ndarray, list)) else f"is {value!r:.60}"
        self.require(condition, f"{source.path} {shown}")

    def require_object(self, source: Source, value: Any) -> None:
        name = getattr(value, "__name__", None) or type(value).__name__
        # A built-in method is a new object each time it is looked up.
        test = "==" if isinstance(value, (types.BuiltinMethodType, types.MethodWrapperType)) else "is"
        self.require(f"{source.code} {test} {self.constant(value)}", f"{source.path} is the same {name}")

    def require_type(self, source: Source, cls: type) -> None:
        self.require(f"type({source.code}) is {self.constant(cls)}", f"{source.path} is a {cls.__name__}")

    def lines(self) -> Iterator[str]:
        yield "try:"
        for variable, code, _ in self._steps:
            yield f"    {variable} = {code}" if variable else f"    if not ({code}): return MISS"
        yield "    pass"
        yield "except Exception: return MISS"

    def first_failure(self, *arguments: Any) -> str | None:
        """The meaning of the first guard that fails for these arguments."""
        variables = self.namespace | dict(zip(PARAMETERS, arguments))
        for variable, code, meaning in self._steps:
            try:
                result = eval(code, variables)
            except Exception:
                return meaning
            if variable:
                variables[variable] = result
            elif not result:
                return meaning
        return None
