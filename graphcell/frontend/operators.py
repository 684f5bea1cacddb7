"""Python's operators, on any mix of tensors, numbers, containers and objects."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from graphcell.frontend import (
    attributes,
    calls,
    containers,
    control,
    identity,
    numbers,
    prelude,
    purity,
    static,
    text,
    windows,
)
from graphcell.frontend.control import Condition
from graphcell.frontend.errors import Raised, Unsupported
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import (
    ABSENT,
    Address,
    Compound,
    Host,
    Number,
    OneOf,
    Outside,
    Range,
    Text,
    View,
)
from graphcell.ir.primitives.views import reshaped
from graphcell.tensor.box import Box

_ARRAYS = (Box, np.ndarray)
_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def _is_object(trace: Trace, value: Any) -> bool:
    """Its operators are found on its class."""
    return isinstance(value, Outside) or containers.is_container(value) or id(value) in trace.instances


def _dunder(trace: Trace, value: Any, name: str, *args: Any) -> Any:
    is_parsed = _is_object(trace, value) or attributes.has_parsed(value, f"__{name}__")
    method = attributes.special(trace, value, f"__{name}__") if is_parsed else ABSENT
    return NotImplemented if method is ABSENT else calls.call(trace, method, args, {})


def on_data(trace: Trace, function: Any, *operands: Any) -> Any:
    """A pure function of tensors, numbers, strings or arrays."""
    if any(isinstance(operand, Box) for operand in operands):
        return static.apply_operator(trace, function, operands)
    return on_numbers(trace, function, *operands)


def on_numbers(trace: Trace, function: Any, *operands: Any) -> Any:
    if any(isinstance(operand, Number) for operand in operands):
        return numbers.apply(function, *operands)
    return static.fold(trace, function, operands)


def unary(trace: Trace, function: Any, value: Any) -> Any:
    if isinstance(value, OneOf):
        return control.split(trace, value, lambda option: unary(trace, function, option))
    result = _dunder(trace, value, function.__name__)
    return on_data(trace, function, value) if result is NotImplemented else result


def binary(trace: Trace, function: Any, a: Any, b: Any, in_place: bool = False) -> Any:
    """`function` is one of `operator`'s, a comparison too."""
    if _is_operand(a) and _is_operand(b):  # most are, and none of the rest applies to them
        return on_data(trace, function, a, b)
    if isinstance(a, OneOf) or isinstance(b, OneOf):
        return control.split_each(trace, (a, b), lambda a, b: binary(trace, function, a, b, in_place))
    name = function.__name__.rstrip("_")
    if in_place and attributes.type_of(a) is np.ndarray and not isinstance(b, Box):
        return static.change_array(trace, getattr(operator, f"i{name}"), a, [b], {})
    if (_is_keys(a) or _is_keys(b)) and all(_is_keys(x) or attributes.type_of(x) is set for x in (a, b)):
        a, b = (calls.call(trace, set, [x], {}) if _is_keys(x) else x for x in (a, b))
        in_place = False  # neither kind does that with the other
    if text.is_deferred_operation(trace, function, a, b):
        return text.deferred(trace, function, a, b)
    if name in ("eq", "ne") and isinstance(a, Address) and isinstance(b, Address):
        same = is_same(trace, *a.parts, *b.parts)
        return same if name == "eq" else negate(trace, same)
    if name in ("eq", "ne") and _compares_items(a) and _compares_items(b):
        equal = _containers_equal(trace, a, b)
        return equal if name == "eq" else negate(trace, equal)
    for receiver, method, other in _attempts(name, a, b, in_place):
        # Arithmetic comes before a sequence's `+` and `*`, on whichever side it stands.
        if not (containers.is_container(receiver) and issubclass(attributes.type_of(other), _ARRAYS)):
            if (result := _dunder(trace, receiver, method, other)) is not NotImplemented:
                return result
    by_identity = [_is_object(trace, x) and not containers.is_container(x) for x in (a, b)]
    if name in ("eq", "ne") and (any(by_identity) or _never_equal(a, b) or _never_equal(b, a)):
        return (a is b) == (name == "eq")
    return on_data(trace, function, a, b)


def _attempts(name: str, a: Any, b: Any, in_place: bool) -> list[tuple[Any, str, Any]]:
    """The special methods that Python tries, in order, each between its object and its argument."""
    left, right, reflected = attributes.type_of(a), attributes.type_of(b), _REFLECTED.get(name, f"r{name}")
    attempts = [(a, name, b), (b, reflected, a)]
    if right is not left and issubclass(right, left):
        inherited = getattr(right, f"__{reflected}__", None) is getattr(left, f"__{reflected}__", None)
        if name in _REFLECTED or not inherited:
            attempts.reverse()
    return [(a, f"i{name}", b), *attempts] if in_place else attempts


def _is_keys(value: Any) -> bool:
    return isinstance(value, View) and value.form == "keys"


def _compares_items(value: Any) -> bool:
    return containers.is_container(value) and not purity.can_parse(attributes.type_of(value).__eq__)


def _is_operand(value: Any) -> bool:
    return type(value) in (int, float) or isinstance(value, Box)


def _never_equal(a: Any, b: Any) -> bool:
    return (a is None or isinstance(a, str)) and (isinstance(b, Number) or containers.is_container(b))


def _containers_equal(trace: Trace, a: Any, b: Any) -> Any:
    kinds = [next(cls for cls in containers.TYPES if issubclass(attributes.type_of(x), cls)) for x in (a, b)]
    if kinds[0] is not kinds[1]:
        return False
    if kinds[0] in (list, tuple) and not all(map(static.is_static, static.leaves(trace, (a, b)))):
        return calls.call_own(trace, prelude.sequences_equal, a, b)
    return static.fold(trace, operator.eq, [a, b])


def negate(trace: Trace, value: Any) -> Any:
    condition = truth(trace, value)
    return not condition if isinstance(condition, bool) else Number(~condition)


def truth(trace: Trace, value: Any) -> Condition:
    if isinstance(value, bool):
        return value
    if isinstance(value, OneOf):
        return truth(
            trace, control.split(trace, value, lambda option: numbers.from_condition(truth(trace, option)))
        )
    if isinstance(value, Box):
        if value._value.type.size != 1:
            static.attempt(bool, value)
        return numbers.is_nonzero(reshaped(value._value, ()))
    if isinstance(value, Number):
        return numbers.is_nonzero(value.value)
    if isinstance(value, Host):
        return (value if type(value.example) is bool else static.fold(trace, bool, [value])).pin()
    if isinstance(value, (Range, View)):
        return truth(trace, length(trace, value))
    if isinstance(value, Text):
        raise Unsupported("a string that is made from a tensor is tested")
    for name in ("bool", "len"):
        if (result := _dunder(trace, value, name)) is not NotImplemented:
            return truth(trace, result)
    return not static.is_static(value) or static.attempt(bool, value)


def length(trace: Trace, value: Any) -> Any:
    if isinstance(value, OneOf):
        return control.split(trace, value, lambda option: length(trace, option))
    if isinstance(value, View):
        return length(trace, value.parts[0])
    if isinstance(value, Range):
        return calls.call_own(trace, prelude.range_length, *value.parts, value.form)
    if isinstance(value, Host) and isinstance(value.example, np.ndarray):
        return attributes.array_length(trace, value)
    return unary(trace, len, value)


def is_same(trace: Trace, a: Any, b: Any) -> Any:
    """`a is b`"""
    if isinstance(a, OneOf) or isinstance(b, OneOf):
        return a is b or control.split_each(trace, (a, b), lambda a, b: is_same(trace, a, b))
    if a is b or attributes.type_of(a) is not attributes.type_of(b):
        return a is b
    if isinstance(a, Box):
        return numbers.from_condition(identity.is_same(trace, a, b))
    if attributes.type_of(a) is bool:
        return binary(trace, operator.eq, a, b)
    if isinstance(a, Host) and isinstance(b, Host):
        same = a.example is b.example
        meaning = f"{a.source.path} is {'' if same else 'not '}{b.source.path}"
        trace.world.prologue.require(f"({a.source.code} is {b.source.code}) is {same}", meaning)
        return same
    if isinstance(a, (tuple, Compound, Host, Number, int, float, str)) or isinstance(b, (Host, Number)):
        raise Unsupported(f"`is` between two {attributes.type_of(a).__name__} values")
    return False


def contains(trace: Trace, container: Any, item: Any) -> Any:
    """`item in container`"""
    if isinstance(container, OneOf) or isinstance(item, OneOf):
        return control.split_each(trace, (container, item), lambda c, i: contains(trace, c, i))
    if isinstance(container, View) and container.form == "keys":
        container = container.parts[0]
    if (result := _dunder(trace, container, "contains", item)) is not NotImplemented:
        return numbers.from_condition(truth(trace, result))
    if isinstance(container, Box):
        return calls.call_own(trace, prelude.tensor_contains, container, item)
    if isinstance(container, Host) or static.is_static(container):
        if not isinstance(item, (Box, Number)):
            return static.fold(trace, operator.contains, [container, item])
    return calls.call_own(trace, prelude.contains, container, item)


def get_item(trace: Trace, value: Any, index: Any) -> Any:
    if isinstance(value, OneOf) or isinstance(index, OneOf):
        return control.split_each(trace, (value, index), lambda value, index: get_item(trace, value, index))
    if _is_object(trace, value) or attributes.has_parsed(value, "__getitem__"):
        return _required(trace, value, "getitem", index)
    if isinstance(value, type) and hasattr(value, "__class_getitem__"):
        return calls.call(trace, attributes.get(trace, value, "__class_getitem__"), [index], {})
    if isinstance(value, Box):
        positions = windows.with_positions(trace, value, index)
        result = static.apply_operator(trace, operator.getitem, [value, positions])
        if positions is not index:
            result._base = value, index if type(index) is tuple else (index,)
        return result
    if isinstance(index, Number) and attributes.type_of(value) is np.ndarray and not trace.rolling:
        raise Unsupported("a NumPy array is indexed by a number that the graph computes")
    return static.fold(trace, operator.getitem, [value, index])


def set_item(trace: Trace, target: Any, index: Any, value: Any) -> None:
    if isinstance(target, OneOf) or isinstance(index, OneOf):
        control.split_each(
            trace, (target, index), lambda target, index: set_item(trace, target, index, value)
        )
    elif isinstance(target, Box):
        index = windows.with_positions(trace, target, index)
        control.split(
            trace, value, lambda new: static.apply_operator(trace, operator.setitem, [target, index, new])
        )
    elif attributes.type_of(target) is np.ndarray:
        static.change_array(trace, operator.setitem, target, [index, value], {})
    else:
        _required(trace, target, "setitem", index, value)


def delete_item(trace: Trace, target: Any, index: Any) -> None:
    control.split(trace, target, lambda option: _required(trace, option, "delitem", index))


def _required(trace: Trace, value: Any, name: str, *args: Any) -> Any:
    method = attributes.special(trace, value, f"__{name}__")
    if method is ABSENT:
        raise Raised(TypeError(f"{attributes.type_of(value).__name__!r} object has no __{name}__"))
    return calls.call(trace, method, args, {})
