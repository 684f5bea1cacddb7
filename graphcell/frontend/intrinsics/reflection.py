"""Functions that inspect, make or change objects and callables."""

from __future__ import annotations

import abc
import dataclasses
import functools
import operator
import types
import typing
from collections.abc import Iterator
from typing import Any

from graphcell.frontend import attributes, objects, prelude, static, variables
from graphcell.frontend.errors import Unsupported
from graphcell.frontend.intrinsics.registry import intrinsic, written_in_python
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import ABSENT, Address, Iter, Method, Outside, Partial, Super, Symbolic

_ORDERINGS = [getattr(object, f"__{name}__") for name in ("lt", "le", "gt", "ge")]
_ALIASES = (type(typing.Sequence), type(typing.Tuple), type(typing.Callable))  # noqa: UP006
_BY_CLASS_ALONE = (type.__instancecheck__, abc.ABCMeta.__instancecheck__)

written_in_python(
    {
        dataclasses.fields: prelude.fields,
        dataclasses.replace: prelude.replace,
        object.__ne__: prelude.not_equal,
        operator.attrgetter: prelude.attrgetter,
    }
)
intrinsic(id)(lambda trace, value: Address(None, (value,)))
intrinsic(callable)(lambda trace, value: "__call__" in dir(attributes.type_of(value)))
intrinsic(vars)(lambda trace, value: attributes.get(trace, value, "__dict__"))
intrinsic(typing.cast, by_option=0)(lambda trace, _, value: value)
intrinsic(types.MethodType)(lambda trace, function, instance: Method(None, (function, instance)))
intrinsic(types.SimpleNamespace)(lambda trace, /, **named: trace.new_instance(types.SimpleNamespace, named))
intrinsic(object.__new__)(lambda trace, cls: objects.new_instance(trace, cls))
intrinsic(object.__init__)(lambda trace, instance: None)
intrinsic(object.__eq__)(lambda trace, a, b: a is b or NotImplemented)
intrinsic(*_ORDERINGS)(lambda trace, a, b: NotImplemented)


@intrinsic(type)
def _type(trace: Trace, value: Any) -> type:
    if isinstance(value, Iter):
        raise Unsupported("the class of an iterator that compiled code makes")
    return attributes.type_of(value)


@intrinsic(dataclasses.is_dataclass)
def _is_dataclass(trace: Trace, value: Any) -> bool:
    return dataclasses.is_dataclass(value if isinstance(value, type) else attributes.type_of(value))


@intrinsic(functools.partial, by_option=0)
def _partial(trace: Trace, function: Any, /, *args: Any, **named: Any) -> Partial:
    return Partial(tuple(named), (function, args, *named.values()))


@intrinsic(functools.wraps)
def _wraps(trace: Trace, wrapped: Any) -> Any:
    """A function that compiled code defines never leaves it, and its attributes cannot be read there."""
    return Partial((), (typing.cast, (None,)))


def _attribute_name(trace: Trace, name: Any) -> str:
    if type(name := static.known(trace, name)) is not str:
        raise Unsupported(f"an attribute's name is a {type(name).__name__}")
    return name


@intrinsic(hasattr)
def _hasattr(trace: Trace, value: Any, name: Any) -> bool:
    return attributes.find(trace, value, _attribute_name(trace, name)) is not ABSENT


@intrinsic(getattr, by_option=2)
def _getattr(trace: Trace, value: Any, name: Any, default: Any = ABSENT) -> Any:
    if default is ABSENT:
        return attributes.get(trace, value, _attribute_name(trace, name))
    found = attributes.find(trace, value, _attribute_name(trace, name))
    return default if found is ABSENT else found


@intrinsic(setattr)
def _setattr(trace: Trace, target: Any, name: Any, value: Any) -> None:
    attributes.assign(trace, target, _attribute_name(trace, name), value)


@intrinsic(object.__setattr__, types.SimpleNamespace.__setattr__)
def _set_directly(trace: Trace, target: Any, name: Any, value: Any) -> None:
    attributes.assign_directly(trace, target, _attribute_name(trace, name), value)


@intrinsic(isinstance)
def _isinstance(trace: Trace, value: Any, classes: Any) -> bool:
    if isinstance(classes, tuple):
        return any(_isinstance(trace, value, cls) for cls in classes)
    if attributes.type_of(classes) in _ALIASES:
        classes = attributes.get(trace, classes, "__origin__")
    if isinstance(classes, Symbolic):
        raise Unsupported("`isinstance` with something that is not a class")
    if isinstance(classes, type) and type(classes).__instancecheck__ not in _BY_CLASS_ALONE:
        raise Unsupported(f"`isinstance` with {classes.__name__}, which looks at more than the class")
    if isinstance(value, Outside) and value.real.__class__ is not type(value.real):
        raise Unsupported(f"a {type(value.real).__name__} passes for another class")
    if isinstance(value, Iter) and classes is not Iterator and hasattr(classes, "__next__"):
        raise Unsupported("`isinstance` asks which kind of iterator compiled code has made")
    if isinstance(value, Symbolic):
        return static.attempt(issubclass, attributes.type_of(value), classes)
    return static.attempt(isinstance, value, classes)


@intrinsic(super, by_option=0)
def _super(trace: Trace, cls: Any = None, instance: Any = None) -> Super:
    if cls is None and (frame := trace.frames[-1]).scope.parameters:
        cls = variables.load(trace, frame, "__class__")
        instance = variables.load(trace, frame, frame.scope.parameters[0])
    order = instance.__mro__ if isinstance(instance, type) else attributes.type_of(instance).__mro__
    if not any(cls is base for base in order):
        raise Unsupported("`super` of a class that its object does not belong to")
    return Super(cls, (instance,))
