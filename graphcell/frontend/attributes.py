"""Python's attribute protocol: classes, descriptors, instance dictionaries and `__getattr__`."""

from __future__ import annotations

import collections
import enum
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from graphcell.frontend import calls, containers, control, identity, purity, static
from graphcell.frontend.errors import Raised, Unsupported
from graphcell.frontend.guards import Source
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import (
    ABSENT,
    Address,
    Closure,
    Host,
    Iter,
    Method,
    Number,
    OneOf,
    Outside,
    Partial,
    Range,
    Super,
    Symbolic,
    Text,
    View,
)
from graphcell.ir.origin import is_own_file
from graphcell.tensor.box import Box
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.primitive import Primitive

_STANDS_FOR: dict[type, type] = {
    Closure: types.FunctionType,
    Method: types.MethodType,
    Partial: functools.partial,
    Address: int,
    Range: range,
    Super: super,
    Text: str,
    Iter: types.GeneratorType,
}
_C_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_TUPLE_FIELD = type(vars(collections.namedtuple("_", "field"))["field"])
_ARRAY_FACTS = frozenset({"shape", "dtype", "ndim", "size", "itemsize", "nbytes"})
# Built-in classes that look attributes up as `object` does. A proxy or a thread-local does not.
_ORDINARY = (
    object,
    tuple,
    list,
    dict,
    set,
    collections.defaultdict,
    collections.deque,
    types.SimpleNamespace,
)


def type_of(value: Any) -> type:
    if not isinstance(value, Symbolic):
        return type(value)
    if isinstance(value, Outside):
        return type(value.real)
    if isinstance(value, Host):
        return type(value.example)
    if isinstance(value, Number):
        return value.python_type
    if isinstance(value, View):
        return type(getattr({}, value.form)())
    if isinstance(value, OneOf):
        raise Unsupported("the type of a value depends on a tensor")
    return _STANDS_FOR.get(type(value), type(value))


def _is_sealed(cls: type) -> bool:
    return bool(cls.__flags__ & purity.IMMUTABLE_TYPE) or purity.is_operator(cls)


def _is_added(member: Any) -> bool:
    """Whether it is a method that the user has put into one of graphcell's classes."""
    return purity.can_parse(member) and not is_own_file(member.__code__.co_filename)


def in_class(trace: Trace, cls: type, name: str, after: type | None = None) -> Any:
    """What the first class in `cls`'s MRO that has `name` holds, or ABSENT."""
    order = cls.__mro__
    for owner in order[order.index(after) + 1 :] if after else order:
        if not _is_sealed(owner) or _is_added(vars(owner).get(name)):
            if (found := containers.lookup(trace, trace.world.namespace(owner), name)) is not ABSENT:
                return found
        elif name in vars(owner):
            found = vars(owner)[name]
            is_descriptor = hasattr(type(found), "__get__") and not isinstance(found, types.FunctionType)
            return found if is_descriptor else trace.world.constant(found, f"{owner.__name__}.{name}")
    return ABSENT


def _peek(cls: type, name: str) -> Any:
    """The same without guards. `World.require_members` notices if the class gains a member."""
    for owner in cls.__mro__:
        if name in owner.__dict__:
            return owner.__dict__[name]
    return ABSENT


def special(trace: Trace, value: Any, name: str) -> Any:
    """A special method, bound to `value`, or ABSENT."""
    trace.world.require_members(cls := type_of(value))
    if _peek(cls, name) in (ABSENT, None):
        return ABSENT
    return _bind(trace, in_class(trace, cls, name), value, cls, name)


def has_parsed(value: Any, name: str) -> bool:
    """Whether `value` is a class or an enum member, whose special method of this name is the user's code."""
    return isinstance(value, (type, enum.Enum)) and purity.can_parse(_peek(type(value), name))


def _real(value: Any) -> Any:
    return value.real if isinstance(value, Outside) else value


def _field(trace: Trace, holder: Any, name: str) -> Any:
    """An attribute that C code keeps, such as a property's `fget`."""
    if isinstance(holder, Outside):
        return trace.world.attribute(holder.real, holder.source, name)
    return trace.world.constant(getattr(holder, name), name)


def _bind(trace: Trace, found: Any, instance: Any, cls: type, name: str) -> Any:
    """What class attribute `found` gives for `instance`, which is ABSENT if the class itself is asked."""
    real = _real(found)
    if isinstance(found, (Symbolic, Box)) and not isinstance(found, (Outside, Closure)):
        return found
    if isinstance(real, staticmethod):
        return _field(trace, found, "__func__")
    if isinstance(real, classmethod):
        return Method(None, (_field(trace, found, "__func__"), cls))
    if isinstance(real, types.ClassMethodDescriptorType):
        return getattr(cls, name)
    if isinstance(
        real, (Closure, types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
    ):
        return found if instance is ABSENT else Method(None, (found, instance))
    getter = _peek(type(real), "__get__")
    if purity.can_parse(getter):
        return calls.call(
            trace, special(trace, found, "__get__"), [None if instance is ABSENT else instance, cls], {}
        )
    if getter is ABSENT or instance is ABSENT:
        return found
    if isinstance(real, property):
        return calls.call(trace, _field(trace, found, "fget"), [instance], {})
    if isinstance(real, functools.cached_property):
        value = calls.call(trace, _field(trace, found, "func"), [instance], {})
        containers.store(trace, instance_dict(trace, instance), name, value)
        return value
    if isinstance(real, _TUPLE_FIELD):
        return tuple.__getitem__(instance, real.__reduce__()[1][0])
    if isinstance(real, _C_FIELDS) and isinstance(instance, Outside):
        return read_field(trace, instance, name)
    if isinstance(real, types.MemberDescriptorType) and id(instance) in trace.instances:
        return trace.attributes_of(instance).get(name, ABSENT)
    raise Unsupported(f"attribute {name!r} of a {cls.__name__} is a {type(real).__name__}")


def read_field(trace: Trace, outside: Outside, name: str) -> Any:
    """A slot, or a cell's contents: ABSENT if it is empty."""
    if outside.written and name in outside.written:
        return outside.written[name]
    return _original_field(trace, outside, name)


def _original_field(trace: Trace, outside: Outside, name: str) -> Any:
    source = outside.source
    path = source.path if name == "cell_contents" else f"{source.path}.{name}"
    value = field_or_absent(outside.real, name)
    if value is not ABSENT:
        return trace.world.read(value, f"{source.code}.{name}", path)
    return trace.world.read(
        value, f"{trace.world.prologue.constant(field_or_absent)}({source.code}, {name!r})", path
    )


def field_or_absent(real: Any, name: str) -> Any:
    try:
        return object.__getattribute__(real, name)
    except (AttributeError, ValueError):
        return ABSENT


def write_field(trace: Trace, outside: Outside, name: str, value: Any) -> None:
    containers.overlay(trace, outside, lambda name: _original_field(trace, outside, name))[name] = value


def instance_dict(trace: Trace, value: Any) -> Any:
    """The mapping that holds the object's own attributes, or None."""
    if isinstance(value, types.ModuleType):
        return trace.world.fixed(vars(value), f"{value.__name__}.")
    if (twin := trace.world.twins.get(id(value))) is not None:
        real, source = twin.tensor, twin.source
    elif isinstance(value, Outside):
        real, source = value.real, value.source
    elif id(value) in trace.world.tuples and type(value).__dictoffset__:
        raise Unsupported(f"a {type(value).__name__} has attributes of its own")
    else:
        is_made = isinstance(value, (Box, Primitive)) or id(value) in trace.instances
        return trace.attributes_of(value) if is_made and type(value).__dictoffset__ else None
    if not type(real).__dictoffset__:
        return None
    return trace.world.read(vars(real), f"{source.code}.__dict__", f"{source.path}.")


def get(trace: Trace, value: Any, name: str) -> Any:
    if isinstance(value, OneOf):
        return control.split(trace, value, lambda option: get(trace, option, name))
    if (found := find(trace, value, name)) is ABSENT:
        raise Raised(AttributeError(f"{type_of(value).__name__!r} object has no attribute {name!r}"))
    return found


def find(trace: Trace, value: Any, name: str) -> Any:
    """`getattr(value, name, ABSENT)`"""
    if name == "__class__":
        return type_of(value)
    if isinstance(value, (Outside, Box)):
        return _of_object(trace, value, name)
    if isinstance(value, Super):
        (instance,) = value.parts
        cls = instance if isinstance(instance, type) else type_of(instance)
        found = in_class(trace, cls, name, after=value.form)
        return (
            ABSENT
            if found is ABSENT
            else _bind(trace, found, ABSENT if instance is cls else instance, cls, name)
        )
    if isinstance(value, (Host, Number, Text)) or purity.is_plain_data(value) or isinstance(value, slice):
        return _of_data(trace, value, name)
    if purity.is_fixed(value):
        return _of_fixed(trace, value, name)
    if isinstance(value, Method) and name in ("__func__", "__self__"):
        return value.parts[name == "__self__"]
    if isinstance(value, Symbolic):
        raise Unsupported(f"attribute {name!r} of a {type_of(value).__name__} that compiled code made")
    return _of_object(trace, value, name)


def _of_object(trace: Trace, value: Any, name: str) -> Any:
    trace.world.require_members(cls := type_of(value))
    look_up = _peek(cls, "__getattribute__")
    if isinstance(look_up, types.FunctionType):
        raise Unsupported(f"{cls.__name__} defines `__getattribute__`")
    found = _unless_missing(lambda: _of_instance(trace, value, name))
    if found is ABSENT and getattr(look_up, "__objclass__", None) not in _ORDINARY:
        raise Unsupported(f"a {cls.__name__} may keep attribute {name!r} elsewhere")
    if found is ABSENT and (last_resort := special(trace, value, "__getattr__")) is not ABSENT:
        return _unless_missing(lambda: calls.call(trace, last_resort, [name], {}))
    return found


def _unless_missing(look_up: Callable[[], Any]) -> Any:
    try:
        return look_up()
    except Raised as raised:
        if not isinstance(raised.error, AttributeError):
            raise
        return ABSENT


def _of_instance(trace: Trace, value: Any, name: str) -> Any:
    cls = type_of(value)
    if name == "__dict__":
        if isinstance(value, Box) or (own := instance_dict(trace, value)) is None:
            raise Unsupported(f"the `__dict__` of a {cls.__name__}")
        if id(value) in trace.instances and any(isinstance(_peek(cls, key), _C_FIELDS) for key in own):
            raise Unsupported(f"the `__dict__` of a new {cls.__name__}, which has slots too")
        return own
    in_type = _peek(cls, name)
    shadowable = in_type is ABSENT or not (isinstance(value, (Box, tuple)) and callable(in_type))
    if (
        shadowable
        and not hasattr(type(in_type), "__set__")
        and (own := instance_dict(trace, value)) is not None
    ):
        if isinstance(value, Box) and name in ("_value", "_base"):
            raise Unsupported(f"the private attribute {name!r} of a tensor")
        if isinstance(value, Box) and identity.is_joined(value) and _may_have(trace, value, name):
            raise Unsupported(f"attribute {name!r} of a {cls.__name__} that a tensor's value chooses")
        if (found := containers.lookup(trace, own, name)) is not ABSENT:
            return found
    found = in_class(trace, cls, name)
    return ABSENT if found is ABSENT else _bind(trace, found, value, cls, name)


def _may_have(trace: Trace, chosen: Box, name: str) -> bool:
    """Whether one of the tensors that a branch or a loop chooses from may have this attribute of its own."""
    twins = [
        each.twin for each in trace.world.twins.values() if identity.may_be_same(trace, chosen, each.twin)
    ]
    return isinstance(chosen, Parameter) or any(
        containers.lookup(trace, instance_dict(trace, twin), name) is not ABSENT for twin in twins
    )


def _of_data(trace: Trace, value: Any, name: str) -> Any:
    cls = type_of(value)
    found = _peek(cls, name)
    if isinstance(found, (types.MethodDescriptorType, types.WrapperDescriptorType)):
        return Method(None, (found, value))
    if isinstance(value, slice):
        return getattr(value, name, ABSENT)
    if isinstance(value, Symbolic) and found is ABSENT:
        return ABSENT
    if isinstance(value, Host) and name in _ARRAY_FACTS:
        source = trace.world.prologue.read(f"{value.source.code}.{name}", f"{value.source.path}.{name}")
        trace.world.prologue.require_value(source, getattr(value.example, name))
        return getattr(value.example, name)
    if not isinstance(value, Symbolic) and not hasattr(value, name):
        return ABSENT
    return static.fold(trace, getattr, [value, name])


def array_length(trace: Trace, array: Host) -> int:
    if not (shape := _of_data(trace, array, "shape")):
        raise Raised(TypeError("len() of unsized object"))
    return shape[0]


def _of_fixed(trace: Trace, value: Any, name: str) -> Any:
    """Of a module, a class, an enum member or a function that is not parsed."""
    if isinstance(value, types.ModuleType) and name != "__dict__":
        hasattr(value, name)  # a module that loads it on first use must do so before its absence is guarded
        if (found := containers.lookup(trace, instance_dict(trace, value), name)) is not ABSENT:
            return found
    elif isinstance(value, type) and not isinstance(value, enum.EnumType):
        if not hasattr(type(_peek(type(value), name)), "__set__"):
            if (found := in_class(trace, value, name)) is not ABSENT:
                return _bind(trace, found, ABSENT, value, name)
    elif isinstance(value, enum.Enum) and type(_peek(type(value), name)) is property:
        return _bind(trace, in_class(trace, type(value), name), value, type(value), name)
    if not hasattr(value, name):
        return ABSENT
    source = Source(trace.world.prologue.constant(value), static.name_of(value))
    return trace.world.attribute(value, source, name)


def assign(trace: Trace, target: Any, name: str, value: Any) -> None:
    """`setattr(target, name, value)`"""
    if isinstance(target, OneOf):
        control.split(trace, target, lambda option: assign(trace, option, name, value))
    elif isinstance(target, type) and type(target).__setattr__ is type.__setattr__ and not _is_sealed(target):
        containers.store(trace, trace.world.namespace(target), name, value)
    elif target is sys:  # held back, `sys.stdout = log` would miss the prints that follow it
        raise Unsupported(f"assigning to `sys.{name}`")
    elif isinstance(target, types.ModuleType):
        containers.store(trace, instance_dict(trace, target), name, value)
    else:
        calls.call(trace, special(trace, target, "__setattr__"), [name, value], {})


def assign_directly(trace: Trace, target: Any, name: str, value: Any) -> None:
    """`object.__setattr__(target, name, value)`"""
    cls = type_of(target)
    in_type = _peek(cls, name)
    if isinstance(target, Box) and identity.is_chosen(trace, target):
        raise Unsupported(f"assigning to attribute {name!r} of a tensor that a tensor's value chooses")
    if isinstance(in_type, property) and in_type.fset is not None:
        calls.call(trace, _field(trace, in_class(trace, cls, name), "fset"), [target, value], {})
    elif (
        isinstance(in_type, types.MemberDescriptorType)
        and isinstance(target, Outside)
        and not _is_sealed(cls)
    ):
        write_field(trace, target, name, value)
    elif isinstance(in_type, types.MemberDescriptorType) and id(target) in trace.instances:
        trace.attributes_of(target)[name] = value
    elif isinstance(_peek(type(in_type), "__set__"), types.FunctionType):
        calls.call(trace, special(trace, in_class(trace, cls, name), "__set__"), [target, value], {})
    elif hasattr(type(in_type), "__set__") or issubclass(cls, (Primitive, np.ndarray)):
        raise Unsupported(f"assigning to attribute {name!r} of a {cls.__name__}")
    elif (own := instance_dict(trace, target)) is not None:
        containers.store(trace, own, name, value)
    else:
        raise Unsupported(f"a {cls.__name__} has no place for attribute {name!r}")
