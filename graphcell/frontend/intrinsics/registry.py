"""Which handler stands for which function. A handler takes the trace, and then the function's arguments."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from graphcell.frontend import calls, control, static
from graphcell.frontend.trace import Trace

Handler = Callable[..., Any]
Intrinsic = Callable[[Trace, Sequence[Any], dict[str, Any]], Any]
_INTRINSICS: dict[Any, Intrinsic] = {}


def find(function: Any) -> Intrinsic | None:
    return _INTRINSICS.get(function)


def intrinsic(*functions: Any, by_option: int = 1) -> Callable[[Handler], Handler]:
    """Register a handler. It sees one option at a time of a `OneOf` among its first `by_option` arguments."""

    def register(handler: Handler) -> Handler:
        signature = functools.cache(lambda: inspect.signature(handler))

        def run(trace: Trace, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
            static.attempt(signature().bind, trace, *args, **kwargs)
            first, rest = args[:by_option], args[by_option:]
            return control.split_each(trace, first, lambda *first: handler(trace, *first, *rest, **kwargs))

        _INTRINSICS.update(dict.fromkeys(functions, run))
        return handler

    return register


def family(*functions: Any) -> Callable[[Handler], Handler]:
    """Register one handler for several functions. It takes the one that is called, and then the trace."""

    def register(handler: Handler) -> Handler:
        for function in functions:
            intrinsic(function)(functools.partial(handler, function))
        return handler

    return register


def written_in_python(replacements: dict[Any, Any]) -> None:
    """Have each function's replacement parsed in its place."""

    @family(*replacements)
    def parse(function: Any, trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
        return calls.call_own(trace, replacements[function], *args, **kwargs)
