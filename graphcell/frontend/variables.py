"""Names: locals, closure cells, globals and built-ins."""

from __future__ import annotations

from typing import Any

from graphcell.frontend import attributes, containers, control
from graphcell.frontend.errors import Raised, Unsupported
from graphcell.frontend.numbers import require
from graphcell.frontend.trace import Frame, Trace
from graphcell.frontend.values import ABSENT, DEAD, OneOf, Outside


def _home(trace: Trace, frame: Frame, name: str) -> Frame | Outside | None:
    """The frame or the real cell that holds a variable. None means that it is global."""
    current: Frame | None = frame
    while current is not None:
        if name in current.names:
            return current
        if name in current.cells:
            return current.cells[name]
        if name in current.scope.globals:
            return None
        current = current.parent
    real, source = frame.function.real, frame.function.source
    if name not in real.__code__.co_freevars:
        return None
    position = real.__code__.co_freevars.index(name)
    return trace.world.read(
        real.__closure__[position], f"{source.code}.__closure__[{position}]", f"{source.path}.{name}"
    )


def _globals(trace: Trace, frame: Frame) -> Outside:
    real = frame.function.real
    path = f"{real.__globals__.get('__name__')}."
    return trace.world.read(real.__globals__, f"{frame.function.source.code}.__globals__", path)


def load(trace: Trace, frame: Frame, name: str) -> Any:
    home, real = _home(trace, frame, name), frame.function.real
    if isinstance(home, Frame):
        value = home.locals[name]
    elif home is not None:
        value = attributes.read_field(trace, home, "cell_contents")
    elif not frame.is_users:
        value = trace.world.constant(real.__globals__.get(name, real.__builtins__.get(name, ABSENT)), name)
    elif (value := containers.lookup(trace, _globals(trace, frame), name)) is ABSENT:
        value = containers.lookup(trace, trace.world.fixed(real.__builtins__, "builtins."), name)
    assert value is not DEAD, f"{name} was dropped while it was still needed"
    if value is not ABSENT and not isinstance(value, OneOf):
        return value
    error = (UnboundLocalError if isinstance(home, Frame) else NameError)(f"name {name!r} has no value here")
    if not isinstance(value, OneOf):
        raise Raised(error)
    if any(option is ABSENT for option in value.options.values()):
        require(~control.is_option(value, lambda option: option is ABSENT), error)
        return value.where(lambda option: option is not ABSENT)
    return value


def store(trace: Trace, frame: Frame, name: str, value: Any) -> None:
    home = _home(trace, frame, name)
    if isinstance(home, Frame):
        home.locals[name] = value
    elif home is not None:
        attributes.write_field(trace, home, "cell_contents", value)
    else:
        containers.store(trace, _globals(trace, frame), name, value)


def delete(trace: Trace, frame: Frame, name: str) -> None:
    load(trace, frame, name)
    if not isinstance(_home(trace, frame, name), Frame):
        raise Unsupported(f"deleting the outside variable {name!r}")
    store(trace, frame, name, ABSENT)
