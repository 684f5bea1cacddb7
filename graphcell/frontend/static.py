"""Calls that are made while parsing: pure functions on static values, and operators on traced tensors."""

from __future__ import annotations

import copy
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from graphcell.frontend import attributes, containers, identity, iteration, purity
from graphcell.frontend.errors import NeedsValue, Raised, Unsupported
from graphcell.frontend.guards import Prologue, Source, same
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import Closure, Host, HostNumber, Iter, Number, Outside, Symbolic, Text, View
from graphcell.ir.values import NotConcreteError, Var
from graphcell.tensor.box import Box
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.primitive import Primitive
from graphcell.tensor.tensor import Tensor

Kwargs = dict[str, Any]
_CONVERSIONS = ("__array__", "__bool__", "__float__", "__getitem__", "__index__", "__int__", "__iter__")


def name_of(function: Any) -> str:
    function = function.real if isinstance(function, Outside) else function
    name = getattr(function, "__name__", type(function).__name__)
    if isinstance(function, types.FunctionType) and getattr(Tensor, name, None) is function:
        return f"Tensor.{name}"  # whichever of its private bases defines it
    return getattr(function, "__qualname__", None) or name


def attempt(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call something whose failure is the parsed program's."""
    try:
        return function(*args, **kwargs)
    except NotConcreteError as error:
        raise Unsupported(f"`{name_of(function)}` needs the contents of a tensor") from error
    except (RecursionError, AssertionError):
        raise
    except Exception as error:
        raise Raised(error) from error


def mapped(trace: Trace, value: Any, leaf: Callable[[Any], Any]) -> Any:
    """`value` in plain containers, with `leaf` applied to all else. What has not changed is not copied."""
    if isinstance(value, Box) or type(value) in purity.ATOMS:
        return leaf(value)
    if isinstance(value, (Iter, View)):
        value = iteration.to_list(trace, value)
    elif containers.is_outside_container(value):
        value = containers.opened(trace, value)
    if isinstance(value, (list, tuple)):
        items = [mapped(trace, item, leaf) for item in value]
        if all(new is old for new, old in zip(items, value)):
            return value
        return items if isinstance(value, list) else tuple.__new__(type(value), items)
    if isinstance(value, dict):
        return same_kind(
            value, {mapped(trace, key, leaf): mapped(trace, item, leaf) for key, item in value.items()}
        )
    if isinstance(value, set):
        return {mapped(trace, item, leaf) for item in value}
    if isinstance(value, slice):
        return slice(*[mapped(trace, bound, leaf) for bound in (value.start, value.stop, value.step)])
    return leaf(value)


def same_kind(like: dict[Any, Any], items: dict[Any, Any]) -> dict[Any, Any]:
    """`items` in the kind of dict that `like` is."""
    made = like.copy()
    made.clear()
    made.update(items)
    return made


def leaves(trace: Trace, value: Any) -> list[Any]:
    if isinstance(value, Box) or type(value) in purity.ATOMS:
        return [value]
    found: list[Any] = []
    mapped(trace, value, lambda leaf: found.append(leaf) or leaf)  # type: ignore[func-returns-value]
    return found


def is_static(leaf: Any) -> bool:
    return purity.is_plain_data(leaf) or purity.is_fixed(leaf)


def _data(leaf: Any) -> Any:
    if isinstance(leaf, Number):
        raise NeedsValue
    if isinstance(leaf, (Box, Text)):
        raise Unsupported("the contents of a tensor are needed by code that is not compiled")
    if not isinstance(leaf, Host) and not is_static(leaf):
        raise Unsupported(f"a {name_of(leaf)} object is given to code that cannot be parsed")
    return leaf


def known(trace: Trace, value: Any) -> Any:
    """`value` as plain Python data. The compiled code is specialised for whatever in it could change."""
    if type(value) in purity.ATOMS:
        return value
    return mapped(trace, value, lambda leaf: leaf.pin() if isinstance(leaf, Host) else _data(leaf))


# ---------------------------------------------------------------- pure functions


def fold(trace: Trace, function: Any, args: Sequence[Any], kwargs: Kwargs | None = None) -> Any:
    """Call a pure function now, or, if an argument changes from call to call, as part of the guards."""
    if not kwargs and all(type(arg) in purity.ATOMS for arg in args):
        return _static_result(trace, attempt(function, *args))
    if any(isinstance(arg, (Iter, View)) for arg in args) and not purity.only_iterates(function):
        raise Unsupported(f"`{name_of(function)}` is given an iterator or a view of a dict")
    args, kwargs = mapped(trace, (tuple(args), kwargs or {}), _data)
    assert kwargs is not None
    given = leaves(trace, (args, kwargs))
    for leaf in given:
        if callable(leaf) and not isinstance(leaf, type) and not purity.is_pure(leaf, (), {}):
            raise Unsupported(
                f"`{name_of(function)}` may call `{name_of(leaf)}`, which is not known to be pure"
            )
    first = next((leaf for leaf in given if isinstance(leaf, Host)), None)
    if first is None and not trace.depth:
        return _static_result(trace, attempt(function, *args, **kwargs))
    examples, named = mapped(trace, (args, kwargs), _read_only)
    try:
        result = attempt(function, *examples, **named)
    except Raised:
        known(trace, (args, kwargs))  # other values may not raise, and must be compiled anew
        raise
    if first is None:
        return _static_result(trace, result)
    if isinstance(result, Iterator) or _may_view(trace, result, given):
        return fold(trace, function, *known(trace, (args, kwargs)))
    arguments = [_code(trace, arg) for arg in args] + [f"**{_code(trace, kwargs)}"] * bool(kwargs)
    code = f"{trace.world.prologue.constant(function)}({', '.join(arguments)})"
    path = f"{name_of(function)}({first.source.path[-80:]})"
    return trace.world.adopt(result, trace.world.prologue.read(code, path, repeatable=False), derived=True)


def _may_view(trace: Trace, result: Any, given: Sequence[Any]) -> bool:
    """The guards have only a copy of an array that the code made, so they cannot make a view of it."""
    return any(isinstance(leaf, np.ndarray) for leaf in given) and any(
        isinstance(leaf, np.ndarray) and leaf.base is not None for leaf in leaves(trace, result)
    )


def _read_only(leaf: Any) -> Any:
    """So that an `out` argument given by position fails here, and is left to Python."""
    value = leaf.example if isinstance(leaf, Host) else leaf
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _code(trace: Trace, value: Any) -> str:
    constant = trace.world.prologue.constant
    if isinstance(value, Host):
        return value.source.code
    if isinstance(value, np.ndarray):
        return f"{constant(value.copy())}.copy()"
    if isinstance(value, dict):
        items = ", ".join(f"{_code(trace, key)}: {_code(trace, item)}" for key, item in value.items())
        if type(value) is dict:
            return f"{{{items}}}"
        return f"{constant(same_kind)}({constant(same_kind(value, {}))}, {{{items}}})"
    if isinstance(value, slice):
        return f"slice(*{_code(trace, (value.start, value.stop, value.step))})"
    if not isinstance(value, (list, tuple, set)) or (
        type(value) is tuple and all(map(purity.is_atom, value))
    ):
        return constant(value)
    items, cls = ", ".join(_code(trace, item) for item in value), constant(type(value))
    return f"tuple.__new__({cls}, [{items}])" if isinstance(value, tuple) else f"{cls}([{items}])"


def _static_result(trace: Trace, result: Any) -> Any:
    if isinstance(result, Iterator):
        return iteration.new_iterator(trace, result)
    for leaf in leaves(trace, result):
        if not is_static(leaf):
            raise Unsupported(f"a call gives a {type(leaf).__name__}, which compiled code cannot hold")
    return result


def change_array(trace: Trace, function: Any, array: Any, args: Sequence[Any], kwargs: Kwargs) -> Any:
    """Write to a NumPy array, which snapshots do not cover."""
    if isinstance(array, Symbolic) or not array.flags.writeable:
        raise Unsupported("an array from outside is changed in place")
    if trace.depth:
        raise Unsupported("an array is changed in place under a tensor's control")
    return attempt(function, array, *known(trace, tuple(args)), **known(trace, kwargs))


# ---------------------------------------------------------------- operators


def apply_operator(trace: Trace, function: Any, args: Sequence[Any], kwargs: Kwargs | None = None) -> Any:
    """Call graphcell's own code on traced tensors. Changing values go in as data if they can."""
    plain = [_guarded(trace, arg) for arg in args]
    if not kwargs and all(isinstance(arg, (Box, Primitive)) or type(arg) in purity.ATOMS for arg in plain):
        return _call(trace, function, args, plain, {})  # the common case, with no containers to walk
    given = (
        tuple(iteration.to_list(trace, arg) if isinstance(arg, Iter) else arg for arg in args),
        kwargs or {},
    )
    symbolic = [leaf for leaf in leaves(trace, given) if isinstance(leaf, Symbolic)]
    if any(isinstance(leaf, Host) for leaf in symbolic):
        try:
            return _apply(trace, function, given, lambda host: _as_data(trace, host, function is Tensor))
        except (Raised, Unsupported):
            pass
    try:
        return _apply(trace, function, given, Host.pin)
    except Raised as raised:
        # The operator may only have refused a stand-in.
        if isinstance(raised.error, TypeError) and any(isinstance(leaf, Number) for leaf in symbolic):
            raise NeedsValue from raised
        objects = [leaf for leaf in symbolic if not isinstance(leaf, (Host, Number))]
        if any(not issubclass(attributes.type_of(leaf), purity.SETTINGS_OBJECTS) for leaf in objects):
            raise Unsupported(f"`{name_of(function)}` is given an object that is not a tensor") from raised
        raise


def _as_data(trace: Trace, host: Host, keeps_dtype: bool) -> Any:
    if isinstance(host.example, np.generic) and not keeps_dtype:
        host = fold(trace, np.generic.item, [host])
    if isinstance(host, HostNumber):
        return host
    is_numeric = isinstance(host.example, (np.ndarray, np.generic)) and host.example.dtype.kind in "biufc"
    return Tensor._wrap(trace.world.feed(host)) if is_numeric else host.pin()


def _apply(
    trace: Trace, function: Any, given: tuple[tuple[Any, ...], Kwargs], host: Callable[[Host], Any]
) -> Any:
    def operand(leaf: Any) -> Any:
        if isinstance(leaf, Symbolic) and not isinstance(leaf, (Host, Number, Outside, Closure)):
            raise Unsupported(f"an argument of `{name_of(function)}` has a type that depends on a tensor")
        if id(leaf) in trace.instances and any(hasattr(type(leaf), name) for name in _CONVERSIONS):
            raise Unsupported(f"`{name_of(function)}` may call a special method of {type(leaf).__name__}")
        return host(leaf) if isinstance(leaf, Host) else _guarded(trace, leaf)

    return _call(trace, function, given[0], *mapped(trace, given, operand))


def _call(trace: Trace, function: Any, originals: Sequence[Any], args: Sequence[Any], kwargs: Kwargs) -> Any:
    result = attempt(function, *args, **kwargs)
    for arg, original in zip(args, originals):
        if result is arg and not isinstance(original, Host):
            return original
    if isinstance(result, Box) and identity.is_joined(result):
        if not any(leaf is result for leaf in leaves(trace, (args, kwargs))):
            identity.unmark(result)  # a copy, which has taken all the attributes of its original
    if isinstance(result, Parameter) and args and isinstance(args[0], Parameter):  # a clone, of a stand-in
        result.name = known(trace, attributes.get(trace, args[0], "name"))
    for leaf in leaves(trace, result):
        if isinstance(leaf, Box) and not isinstance(leaf._value, Var):
            raise Unsupported(f"`{name_of(function)}` makes a tensor that is filled on first use")
        if not isinstance(leaf, (Box, Symbolic, *purity.SETTINGS_OBJECTS)) and not is_static(leaf):
            raise Unsupported(f"`{name_of(function)}` gives a {type(leaf).__name__}")
    return result


def _guarded(trace: Trace, value: Any) -> Any:
    """An operator from outside is used as it is, because all that it does follows from its attributes."""
    if not (isinstance(value, Outside) and isinstance(value.real, purity.SETTINGS_OBJECTS)):
        return value
    if value not in trace.guarded_operators:
        trace.guarded_operators.add(value)
        _guard_attributes(trace.world.prologue, value.source, vars(value.real))
    return value.real


def _guard_attributes(guards: Prologue, source: Source, state: Kwargs) -> None:
    snapshot = {
        name: copy.copy(v) if isinstance(v, (list, dict, set, np.ndarray)) else v for name, v in state.items()
    }
    simple = all(purity.is_atom(value) or isinstance(value, tuple) for value in state.values())
    expected = guards.constant(snapshot)
    comparison = f"{source.code}.__dict__ == {expected}"
    guards.require(
        comparison if simple else f"{guards.constant(_same_attributes)}({source.code}.__dict__, {expected})",
        f"{source.path} has the same attributes",
    )


def _same_attributes(found: Kwargs, expected: Kwargs) -> bool:
    return found.keys() == expected.keys() and all(
        value is expected[name] or (not isinstance(value, Box) and same(value, expected[name]))
        for name, value in found.items()
    )
