"""Instances of the user's classes that the parsed code makes."""

from __future__ import annotations

import dataclasses
import enum
import inspect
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
from graphcell.ir.primitive import state
from graphcell.tensor.box import Box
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
    if issubclass(cls, Box) and not purity.is_operator(cls):
        raise Unsupported(f"making a {cls.__name__}, which is a subclass of Tensor")
    if issubclass(cls, Primitive) and trace.will_run and purity.can_parse(inspect.unwrap(cls.__init__)):
        raise Unsupported(f"making a {cls.__name__}, which is an operator with an `__init__` of the user's")
    if purity.is_operator(cls) or issubclass(cls, Primitive):
        return control.split_each(trace, args, lambda *args: static.apply_operator(trace, cls, args, kwargs))
    if issubclass(cls, enum.Enum):
        return static.fold(trace, cls, args, kwargs)
    if type(cls).__call__ is not type.__call__:
        raise Unsupported(f"the metaclass of {cls.__name__} defines `__call__`")
    if cls.__new__ is object.__new__:
        made = new_instance(trace, cls)
    elif issubclass(cls, tuple) and hasattr(cls, "_fields") and calls.is_generated(cls.__new__):
        made = _named_tuple(trace, cls, args, kwargs)
    elif isinstance(cls.__new__, types.FunctionType):
        made = calls.call(trace, attributes.get(trace, cls, "__new__"), [cls, *args], kwargs)
    else:
        raise Unsupported(f"making a {cls.__name__}, which is not a plain Python class")
    has_init = attributes.in_class(trace, cls, "__init__") is not object.__init__
    if has_init and issubclass(attributes.type_of(made), cls):
        with trace.keeping(made):
            calls.call(trace, attributes.special(trace, made, "__init__"), args, kwargs)
    elif cls.__new__ is object.__new__ and (args or kwargs):
        raise Raised(TypeError(f"{cls.__name__}() takes no arguments"))
    return made


def _named_tuple(trace: Trace, cls: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    with_defaults = zip(reversed(cls._fields[len(args) :]), reversed(cls.__new__.__defaults__ or ()))
    defaults = {name: trace.world.constant(value, name) for name, value in with_defaults}
    return static.attempt(cls.__new__, cls, *args, **defaults | kwargs)


def new_instance(trace: Trace, cls: type) -> Any:
    if hasattr(cls, "__del__"):
        raise Unsupported(f"making a {cls.__name__}, which has a `__del__`")
    return static.attempt(trace.new_instance, cls, {})


def dataclass_method(trace: Trace, method: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A call of a method that `dataclasses` wrote, for the class of `args[0]` or for one of its bases."""
    name, bases = method.__name__, attributes.type_of(args[0]).__mro__
    cls: Any = next((base for base in bases if vars(base).get(name) is method), None)
    if name == "__setattr__":
        raise Raised(dataclasses.FrozenInstanceError("cannot assign to a field of a frozen dataclass"))
    if cls is not None and name == "__eq__":
        names = tuple(field.name for field in dataclasses.fields(cls) if field.compare)
        return calls.call_own(trace, prelude.fields_equal, names, *args)
    if cls is None or name != "__init__" or _has_init_variables(cls):
        raise Unsupported(f"`{bases[0].__name__}.{name}`, which `dataclasses` wrote")
    return _fill_dataclass(trace, cls, args[0], args[1:], kwargs)


def _has_init_variables(cls: Any) -> bool:
    return any(field._field_type.name == "_FIELD_INITVAR" for field in cls.__dataclass_fields__.values())


def _fill_dataclass(
    trace: Trace, cls: Any, instance: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> None:
    fields = dataclasses.fields(cls)
    positional = [field.name for field in fields if field.init and not field.kw_only]
    given = dict(zip(positional, args))
    accepted = {field.name for field in fields if field.init} - given.keys()
    if len(args) > len(positional) or not accepted >= kwargs.keys():
        raise Raised(TypeError(f"{cls.__name__}() cannot take these arguments"))
    given |= kwargs
    assign = attributes.assign_directly if cls.__dataclass_params__.frozen else attributes.assign
    for field in fields:
        if field.name in given:
            value = given[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            value = calls.call(trace, trace.world.constant(field.default_factory, field.name), [], {})
        elif field.default is not dataclasses.MISSING and (field.init or "__slots__" in vars(cls)):
            value = trace.world.constant(field.default, field.name)
        elif field.init:
            raise Raised(TypeError(f"{cls.__name__}() is missing the argument {field.name!r}"))
        else:
            continue
        assign(trace, instance, field.name, value)
    if hasattr(cls, "__post_init__"):
        calls.call(trace, attributes.special(trace, instance, "__post_init__"), [], {})
