"""Runs a call: from a cached segment, from a new one, or in Python around segments."""

from __future__ import annotations

import functools
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from graphcell.backend.executable import CheckFailed
from graphcell.context import _settings
from graphcell.frontend import capture, protocol, purity, segment
from graphcell.frontend.cache import Site
from graphcell.frontend.errors import Fallback, FallbackError, TooLarge, warn_at
from graphcell.frontend.guards import MISS
from graphcell.frontend.segment import IN_PYTHON, Build, Segment
from graphcell.frontend.source import scope_of
from graphcell.frontend.splitting import SplitFunction, split
from graphcell.frontend.values import Exit
from graphcell.ir.origin import calling_line, is_own_file
from graphcell.tensor.precision import precision

# A statement that has been compiled this often, say for shapes that depend on data, stays in Python.
_MOST_STATEMENT_COMPILATIONS = 12
_MOST_SITES = 4096


@dataclass
class Recording:
    """What one call did."""

    segments: list[Segment] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    sites: dict[Site, None] = field(default_factory=dict)


class _Thread(threading.local):
    eager = False  # nothing is compiled
    recording: Recording | None = None


current = _Thread()


@contextmanager
def setting(**values: Any) -> Iterator[None]:
    previous = {name: getattr(current, name) for name in values}
    vars(current).update(values)
    try:
        yield
    finally:
        vars(current).update(previous)


def is_ordinary() -> bool:
    """Nothing that encloses the running code changes what a call means, or watches it."""
    return not (current.eager or current.recording or protocol.gradients.depth or precision.dtype)


def _record(site: Site, used: Segment) -> None:
    if (recording := current.recording) is not None:
        if site.name is not None:
            recording.sites[site] = None
        if used.graph is not None:
            recording.segments.append(used)


def _fall_back(fallback: Fallback | None, strict: bool) -> None:
    if fallback is not None:
        if strict or _settings.strict:
            raise FallbackError(fallback)
        if current.recording is not None:
            current.recording.fallbacks.append(fallback)


class Program:
    """What has been compiled for one Cell or function, and for the functions that it calls from Python."""

    def __init__(self, name: str, build: Build) -> None:
        self._name, self._build = name, build
        self._sites: dict[Any, Site] = {}
        self._version = _settings.version  # sites for earlier settings are never used again
        self._warned: set[str] = set()
        # The segment that ran the latest whole call, and the version of the settings that it is for.
        self.latest: tuple[int, Any] = (-1, None)

    def site(self, place: Any, function: Any = None) -> Site:
        """`function` is the one that `place` is in, unless that is the entry."""
        key = place, _settings.version, protocol.gradients.depth > 0, precision.dtype
        found = self._sites.get(key)
        if found is None:
            if len(self._sites) >= _MOST_SITES or self._version != _settings.version:
                self._sites, self._version = {}, _settings.version
            name = self._name if function is None else function.__qualname__
            is_own = function is not None and is_own_file(function.__code__.co_filename)
            found = self._sites.setdefault(key, Site(None if is_own else name, self._warned))
        return found

    def run(
        self, site: Site, arguments: tuple[Any, Any, Any], make: Callable[[], Segment | None]
    ) -> tuple[Any, Any]:
        """The first segment whose guards hold, and its result: a `CheckFailed` if the graph stopped."""
        used = None
        try:
            for used in site.segments:
                if (result := used.run(*arguments)) is not MISS:
                    if used is not site.segments[0]:
                        site.promote(used)
                    break
            else:
                if (used := make()) is None:
                    return None, IN_PYTHON
                if (result := used.run(*arguments)) is MISS:
                    reason = f"a guard fails at once: {used.prologue.first_failure(*arguments)}"
                    _fall_back(Fallback.at(calling_line(), reason), strict=False)
                    return None, IN_PYTHON
        except CheckFailed as failure:
            result = failure
        if current.recording is not None and used is not None:
            _record(site, used)
        return used, result

    def parse(self, site: Site, evaluate: capture.Evaluate) -> capture.Capture | capture.Stopped:
        with setting(eager=True):  # a `constexpr` may call a Cell
            return capture.run(evaluate, site.history, protocol.is_taking_gradient())

    def finish(self, found: capture.Capture | capture.Stopped) -> Segment:
        if isinstance(found, capture.Stopped):
            if isinstance(found.stop, TooLarge):
                at = found.fallback
                warn_at(f"This call of `{self._name}` is not compiled: {at.reason}.", at.file, at.line)
            return segment.in_python(found)
        return segment.compiled(found, self._build, protocol.is_taking_gradient())

    def call(
        self,
        site: Site,
        callee: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        strict: bool,
        is_entry: bool = False,
    ) -> Any:
        """With `is_entry`, a segment that runs the whole call becomes the `latest`."""
        arguments, version = (callee, args, kwargs), _settings.version

        def make() -> Segment:
            return site.add(lambda: self.finish(self.parse(site, capture.whole_call(*arguments))), arguments)

        used, result = self.run(site, arguments, make)
        if type(result) is CheckFailed:
            return repeat_in_python(result, arguments, strict)
        if result is not IN_PYTHON:
            if is_entry and is_ordinary():
                self.latest = version, used.run
            return result
        if used is not None and used.raises:
            result = _call_eagerly(*arguments)
            used.raises = False
            _fall_back(used.fallback, strict)
            return result
        _fall_back(used and used.fallback, strict)
        if used is not None and used.is_too_large:
            return _call_eagerly(*arguments)
        return self._call_split(*arguments)

    def _call_split(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(callee, types.MethodType):
            callee, args = callee.__func__, (callee.__self__, *args)
        if not isinstance(callee, types.FunctionType):
            return self._call_split(types.MethodType(type(callee).__call__, callee), args, kwargs)
        function = (
            getattr(type(args[0]), protocol.STAND_INS[callee]) if callee in protocol.STAND_INS else callee
        )
        scope = scope_of(function)
        if scope is None or scope.is_generator or scope.lists_its_locals:  # it would find those of the split
            return function(*args, **kwargs)
        pieces = split(function.__code__, scope)
        return pieces.bind(function, functools.partial(_Activation, self, pieces, function))(*args, **kwargs)

    def compiled(self, callee: Any) -> Any:
        """What Python calls in place of `callee` in a function that is split."""
        function = callee.__func__ if isinstance(callee, types.MethodType) else callee
        if not isinstance(function, types.FunctionType) or current.eager:
            return callee
        if function in protocol.HIGHER_ORDER:
            return lambda callback, *args: callee(self.compiled(callback), *args)
        if (
            function is protocol.at_compile_time
            or function in protocol.STAND_INS
            or not purity.can_parse(function)
        ):
            return callee
        scope = scope_of(function)
        if scope is None or scope.is_generator or purity.is_foreign(function):
            return callee
        return lambda *args, **kwargs: self.call(
            self.site(scope, function), callee, args, kwargs, strict=False
        )


def _call_eagerly(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Nothing has changed yet, so Python starts afresh, and raises the right error at the right point."""
    with setting(eager=True):
        return callee(*args, **kwargs)


def repeat_in_python(failure: CheckFailed, arguments: tuple[Any, Any, Any], strict: bool) -> Any:
    result = _call_eagerly(*arguments)
    reason = f"the graph stopped ({failure.node.params['message']}), and Python ran the call instead"
    _fall_back(Fallback.at(failure.node.origin, reason), strict)
    return result


class _Activation:
    """The `$frame` of one running call of a split function."""

    def __init__(self, program: Program, pieces: SplitFunction, function: Any, cells: Any) -> None:
        self.compiled = program.compiled
        self.result: Any = None
        self._program, self._pieces = program, pieces
        self._arguments = function, cells or (), None
        self._to_repeat: set[int] = set()  # statements of a segment whose graph stopped

    def run(self, number: int) -> int:
        """Run from this statement on. Gives the one that Python has to run, or how the block ended."""
        while number not in self._to_repeat:
            site = self._program.site((self._pieces, number), self._arguments[0])
            used, result = self._program.run(
                site, self._arguments, functools.partial(self._compile, site, number)
            )
            if result is IN_PYTHON:
                _fall_back(
                    None if used is None or used.raises or used.is_glue else used.fallback, strict=False
                )
                return number
            if type(result) is CheckFailed:
                self._to_repeat.update(range(number, number + used.length))
                break
            exit_, self.result = result
            block, position = self._pieces.sites[number]
            if exit_ is not Exit.NEXT or position + used.length == len(block):
                return exit_.value
            number += used.length
        self._to_repeat.discard(number)
        return number

    def _compile(self, site: Site, number: int) -> Segment | None:
        if site.compilations >= _MOST_STATEMENT_COMPILATIONS:
            return None
        function, cells, _ = self._arguments
        block, start = self._pieces.sites[number]

        def longest_run() -> Segment:
            statements = block[start:]
            while True:
                found = self._program.parse(
                    site, capture.some_statements(function, self._pieces.scope, cells, statements)
                )
                if isinstance(found, capture.Capture) or found.position == 0:
                    made = self._program.finish(found)
                    made.length = len(statements)
                    return made
                statements = statements[: found.position]

        return site.add(longest_run, self._arguments)
