"""`break`, `continue` and `return`, as a hidden variable that says how the last statement ended.

When a tensor decides that, the variable is a `OneOf`, and the code that follows runs in a branch on it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphcell.frontend import control
from graphcell.frontend.trace import EXIT, RESULT, Frame, Trace
from graphcell.frontend.values import DEAD, Exit, OneOf, one_of, options_of


def possible(frame: Frame) -> set[Exit]:
    return set(options_of(frame.locals[EXIT]))


def may_run(frame: Frame) -> bool:
    return Exit.NEXT in possible(frame)


def is_running(frame: Frame) -> control.Condition:
    if frame.locals[EXIT] is Exit.NEXT or not may_run(frame):
        return may_run(frame)
    return control.is_option(frame.locals[EXIT], lambda option: option is Exit.NEXT)


def relabel(frame: Frame, old: Exit, new: Exit) -> None:
    exit_ = frame.locals[EXIT]
    if isinstance(exit_, OneOf):
        frame.locals[EXIT] = one_of(
            exit_.tag, {code: new if e is old else e for code, e in exit_.options.items()}
        )
    elif exit_ is old:
        frame.locals[EXIT] = new


def resume(frame: Frame) -> None:
    """On this path nothing has jumped."""
    frame.locals.update({EXIT: Exit.NEXT, RESULT: DEAD})


def when_running(trace: Trace, frame: Frame, run: Callable[[], Any], otherwise: Any = None) -> Any:
    """`run()` unless a statement has jumped, and `otherwise` if one has."""
    exit_, condition = frame.locals[EXIT], is_running(frame)
    if isinstance(condition, bool):
        return run() if condition else otherwise

    def running() -> Any:
        resume(frame)
        return run()

    def jumped() -> Any:
        frame.locals[EXIT] = exit_.where(lambda option: option is not Exit.NEXT)
        if frame.locals[EXIT] is Exit.RETURN:
            frame.keep_only(frame.outlive_return)
        return otherwise

    return control.branch(trace, condition, running, jumped)
