"""Instances of the user's classes that the parsed code makes."""

from __future__ import annotations

import dataclasses
import enum
import types
from collections.abc import Sequence
from typing import Any

from graphcell.frontend import (
    attributes,
    calls,
    control,
    prelude,
    protocol,
    purity,
    static,
)
from graphcell.frontend.errors import Raised, Unsupported
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import ABSENT
from graphcell.ir.primitive import state
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.primitive import Primitive


def instantiate(trace: Trace, cls: type, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if any(base in protocol.NOT_CONSTRUCTIBLE for base in cls.__mro__):
        raise ValueError(
            f"{cls.__name__} is an ms_class, which compiled code cannot instantiate. Make the instance "
            f"outside, or use jit_class.\n  {state.origin}"
        )
    if issubclass(cls, Parameter):
        raise Unsupported("a Parameter is made")
    if purity.is_operator(cls) or issubclass(cls, Primitive):
        return control.split_each(trace, args, lambda *args: static.apply_operator(trace, cls, args, kwargs))
    if issubclass(cls, enum.Enum):
        return static.fold(trace, cls, args, kwargs)
    if type(cls).__call__ is not type.__call__:
        raise Unsupported(f"the metaclass of {cls.__name__} defines `__call__`")
    if cls.__new__ is object.__new__:
        made = new_instance(trace, cls)
    elif issubclass(cls, tuple) and hasattr(cls, "_fields") and calls.is_generated(cls.__new__):
        made = static.attempt(cls.__new__, cls, *args, **kwargs)
    elif isinstance(cls.__new__, types.FunctionType):
        made = calls.call(trace, attributes.get(trace, cls, "__new__"), [cls, *args], kwargs)
    else:
        raise Unsupported(f"making a {cls.__name__}, which is not a plain Python class")
    if cls.__init__ is not object.__init__ and issubclass(attributes.type_of(made), cls):
        calls.call(trace, attributes.special(trace, made, "__init__"), args, kwargs)
    elif cls.__new__ is object.__new__ and (args or kwargs):
        raise Raised(TypeError(f"{cls.__name__}() takes no arguments"))
    return made


def new_instance(trace: Trace, cls: type) -> Any:
    if hasattr(cls, "__del__"):
        raise Unsupported(f"making a {cls.__name__}, which has a `__del__`")
    return static.attempt(trace.new_instance, cls, {})


def dataclass_method(trace: Trace, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    instance, cls = args[0], attributes.type_of(args[0])
    if name == "__setattr__":
        raise Raised(dataclasses.FrozenInstanceError("cannot assign to a field of a frozen dataclass"))
    fields = dataclasses.fields(cls)
    if name == "__eq__":
        names = tuple(field.name for field in fields if field.compare)
        return calls.call_own(trace, prelude.fields_equal, names, *args)
    if name != "__init__" or len(fields) != len(cls.__dataclass_fields__):  # type: ignore[attr-defined]
        raise Unsupported(f"`{cls.__name__}.{name}`, which `dataclasses` wrote")
    positional = [field.name for field in fields if field.init and not field.kw_only]
    given = dict(zip(positional, args[1:]))
    accepted = {field.name for field in fields if field.init} - given.keys()
    if len(args) - 1 > len(positional) or not accepted >= kwargs.keys():
        raise Raised(TypeError(f"{cls.__name__}() cannot take these arguments"))
    given |= kwargs
    assign = attributes.assign_directly if cls.__dataclass_params__.frozen else attributes.assign  # type: ignore[attr-defined]
    for field in fields:
        if field.name in given:
            assign(trace, instance, field.name, given[field.name])
        elif field.default_factory is not dataclasses.MISSING:
            assign(
                trace,
                instance,
                field.name,
                calls.call(trace, trace.world.constant(field.default_factory, field.name), [], {}),
            )
        elif field.default is not dataclasses.MISSING:
            assign(trace, instance, field.name, trace.world.constant(field.default, field.name))
        elif field.init:
            raise Raised(TypeError(f"{cls.__name__}() is missing the argument {field.name!r}"))
    if (finish := attributes.special(trace, instance, "__post_init__")) is not ABSENT:
        calls.call(trace, finish, [], {})
