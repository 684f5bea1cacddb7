"""Lists, tuples, dicts and sets.

A container that the parsed code made is a real one, so its own methods do the work. An outside one is
read and written item by item for as long as that is enough, so that a growing log or a large table does
not become a guard. Any other use *opens* it: from then on a guarded copy stands in for it.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Sequence
from typing import Any

from graphcell.frontend import attributes, calls, control, iteration, operators, prelude, purity, static
from graphcell.frontend.errors import NeedsValue, Raised, Unsupported
from graphcell.frontend.identity import is_joined
from graphcell.frontend.numbers import apply, require, to_int
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import (
    ABSENT,
    Address,
    Host,
    Number,
    Outside,
    Overlay,
    View,
    one_of,
)
from graphcell.ir.primitives.elementwise import select
from graphcell.ir.primitives.views import reshaped
from graphcell.ir.values import Var
from graphcell.tensor.box import Box

TYPES = (list, tuple, dict, set, collections.OrderedDict)
_MOST_CHOICES = 64


def is_outside_container(value: Any) -> bool:
    return isinstance(value, Outside) and type(value.real) in TYPES


def is_container(value: Any) -> bool:
    return isinstance(value, TYPES) or is_outside_container(value)


def opened(trace: Trace, value: Any) -> Any:
    """The container itself, or the stand-in for an outside one."""
    if not isinstance(value, Outside):
        return value
    if (value.written or value.appended) and (trace.depth or value.opened is not None):
        raise Unsupported(f"{value.source.path} is changed and read whole under a tensor's control")
    if value.opened is None:
        value.opened = trace.world.track(_read_whole(trace, value))
        if value.written:
            value.opened.update({key_of(trace, key): item for key, item in value.written.items()})
            value.written.clear()
        if value.appended:
            value.opened += value.appended
            value.appended.clear()
    return value.opened


def _base_of(container: Any) -> Any:
    """The built-in class, whose methods pass by whatever a subclass overrides."""
    return next(cls for cls in reversed(TYPES) if isinstance(container, cls))


def _listed(trace: Trace, outside: Outside, method: Any, path: str) -> list[Any]:
    """The stand-ins for all that a built-in method yields."""
    guards = trace.world.prologue
    source = guards.read(f"[*{guards.constant(method)}({outside.source.code})]", path)
    return trace.world.items(list(method(outside.real)), source)


def _keys(trace: Trace, outside: Outside) -> list[Any]:
    listed = _listed(trace, outside, _base_of(outside.real).__iter__, f"keys({outside.source.path})")
    return [key_of(trace, key) for key in listed]


def _read_whole(trace: Trace, outside: Outside) -> Any:
    base, path = _base_of(outside.real), outside.source.path
    if type(outside.real) is list:
        return trace.world.items(outside.real, outside.source)
    if base is list:
        return _listed(trace, outside, list.__iter__, path)
    keys = _keys(trace, outside)
    if base is set:
        return set(keys)
    if all(map(_is_plain_key, keys)):
        return base((key, _read_item(trace, outside, key)) for key in keys)
    return base(zip(keys, _listed(trace, outside, base.values, f"values({path})")))


# ---------------------------------------------------------------- mappings and namespaces


def _is_plain_key(key: Any) -> bool:
    return all(map(_is_plain_key, key)) if type(key) is tuple else purity.is_atom(key) or purity.is_fixed(key)


def key_of(trace: Trace, key: Any) -> Any:
    """A value that hashes and compares as the key would."""
    if type(key) is str:
        return key
    if isinstance(key, tuple):
        return tuple.__new__(type(key), [key_of(trace, part) for part in key])
    if isinstance(key, Address) and not (isinstance(key.parts[0], Box) and is_joined(key.parts[0])):
        return key
    by_identity = isinstance(key, (Outside, Box)) or id(key) in trace.instances
    if not by_identity:
        key = static.known(trace, key)
        static.attempt(hash, key)
        return key
    if attributes.type_of(key).__hash__ is not object.__hash__ or (isinstance(key, Box) and is_joined(key)):
        raise Unsupported(f"a {attributes.type_of(key).__name__} is used as a key")
    return key


def set_of(trace: Trace, items: Sequence[Any]) -> set[Any]:
    return {key_of(trace, item) for item in items}


def _read_item(trace: Trace, outside: Outside, key: Any) -> Any:
    real, source, guards = outside.real, outside.source, trace.world.prologue
    path = f"{source.path}{key}" if source.path.endswith(".") else f"{source.path}[{key!r}]"
    mapping, name = source.code, guards.constant(key)
    if isinstance(real, dict) and type(real) is not dict:  # pass by whatever a subclass overrides
        code = f"dict.get({mapping}, {name}, {guards.constant(ABSENT)})"
        return trace.world.read(dict.get(real, key, ABSENT), code, path)
    if key not in real:
        guards.require(f"{name} not in {mapping}", f"{path} is not set")
        return ABSENT
    return trace.world.read(real[key], f"{mapping}[{name}]", path)


def _is_changing_key(key: Any) -> bool:
    return isinstance(key, Host) and type(key.example) in (int, str)


def _is_untouched(value: Any) -> bool:
    """Whether it is a container from outside, to which the parsed code has held back no write."""
    return isinstance(value, Outside) and value.opened is None and not value.written and not value.appended


def _read_at(trace: Trace, outside: Outside, key: Host, item: Any, code: str) -> Any:
    """An item that the guards look up, so that a new key is no new compilation."""
    source = trace.world.prologue.read(code, f"{outside.source.path}[{key.source.path}]")
    return trace.world.adopt(item, source, derived=True)


def lookup(trace: Trace, mapping: Any, key: Any) -> Any:
    """`mapping[key]`, or ABSENT."""
    if _is_changing_key(key) and _is_untouched(mapping):
        get = f"dict.get({mapping.source.code}, {key.source.code}, {trace.world.prologue.constant(ABSENT)})"
        return _read_at(trace, mapping, key, dict.get(mapping.real, key.example, ABSENT), get)
    key = key_of(trace, key)
    if isinstance(key, Address) and isinstance(mapping, Outside):
        raise Unsupported("an `id` is looked up in a dict from outside")
    if isinstance(mapping, Outside) and mapping.opened is None and _is_plain_key(key):
        written: dict[Any, Any] = mapping.written or {}
        if any(isinstance(other, Host) for other in written):
            raise Unsupported(f"{mapping.source.path} is read after a store under a key that keeps changing")
        return written[key] if key in written else _read_item(trace, mapping, key)
    return static.attempt(opened(trace, mapping).get, key, ABSENT)


def store(trace: Trace, mapping: Any, key: Any, value: Any) -> None:
    if isinstance(mapping, Outside) and mapping.opened is None:
        key = key if _is_changing_key(key) and not trace.depth else key_of(trace, key)
        if isinstance(key, Host) or _is_plain_key(key):
            written = overlay(trace, mapping, lambda key: _read_item(trace, mapping, key))
            if (key in written or trace.depth) and any(isinstance(other, Host) for other in written):
                raise Unsupported(f"{mapping.source.path} is stored to twice under keys that may be equal")
            written[key] = value
            return
    static.attempt(opened(trace, mapping).__setitem__, key_of(trace, key), value)


def overlay(trace: Trace, outside: Outside, read: Any) -> Overlay:
    """The writes to an outside object. A path that skips one of them keeps the value that was there."""

    def original(key: Any) -> Any:
        if (value := read(key)) is ABSENT:
            raise Unsupported(f"whether {outside.source.path.rstrip('.')} gets {key!r} depends on a tensor")
        return value

    if outside.written is None:
        outside.written = trace.world.track(Overlay(original))
    return outside.written


# ---------------------------------------------------------------- methods


def call_method(trace: Trace, name: str, receiver: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A built-in container's own method."""
    real = receiver.real if isinstance(receiver, Outside) else receiver
    if name == "__iter__":
        items = opened(trace, receiver)
        if (
            isinstance(receiver, Outside)
            and type(items) is set
            and set(keys := _keys(trace, receiver)) == items
        ):
            items = keys  # the stand-in may have another order
        return iteration.new_iterator(trace, iter(items), receiver)
    if name == "__len__":
        return _length(trace, receiver)
    method = (
        _dict_method if isinstance(real, dict) else _set_method if isinstance(real, set) else _sequence_method
    )
    result = method(trace, name, receiver, list(args), kwargs)
    return receiver if isinstance(receiver, Outside) and result is receiver.opened is not None else result


def _run(trace: Trace, receiver: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    container = opened(trace, receiver)
    return static.attempt(getattr(_base_of(container), name), container, *args, **kwargs)


def _length(trace: Trace, value: Any) -> Any:
    if not is_outside_container(value) or value.opened is not None or value.written:
        return _run(trace, value, "__len__")
    count = trace.world.read(len(value.real), f"len({value.source.code})", f"len({value.source.path})")
    return operators.binary(trace, operator.add, count, len(value.appended)) if value.appended else count


def _sequence_method(trace: Trace, name: str, receiver: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    is_closed = is_outside_container(receiver) and receiver.opened is None
    if name in ("extend", "__iadd__") and len(args) == 1:
        args = [iteration.to_list(trace, args[0])]
    if is_closed and name in ("append", "extend", "__iadd__") and len(args) == 1:
        if receiver.appended is None:
            receiver.appended = trace.world.track([])
        receiver.appended += args if name == "append" else args[0]
        return receiver if name == "__iadd__" else None
    if name == "__getitem__" and len(args) == 1:
        return _item(trace, receiver, args[0])
    if name in ("__contains__", "count", "index", "remove") and len(args) == 1:
        if not all(map(static.is_static, static.leaves(trace, (receiver, *args)))):
            return calls.call_own(trace, getattr(prelude, name.strip("_")), receiver, *args)
    elif name == "sort":
        return _run(
            trace, receiver, "__setitem__", slice(None), calls.call(trace, sorted, [receiver, *args], kwargs)
        )
    elif name in ("__setitem__", "__delitem__", "insert", "pop", "__mul__", "__rmul__", "__imul__") and args:
        args[0] = index_of(trace, args[0])
        if name == "__setitem__" and isinstance(args[0], slice):
            args[1] = iteration.to_list(trace, args[1])
    elif name == "__add__":
        args = [opened(trace, arg) if is_outside_container(arg) else arg for arg in args]
    elif name not in ("append", "extend", "__iadd__", "pop", "copy", "clear", "reverse"):
        return static.fold(trace, getattr(attributes.type_of(receiver), name), [receiver, *args], kwargs)
    return _run(trace, receiver, name, *args, **kwargs)


def index_of(trace: Trace, index: Any) -> Any:
    if isinstance(index, Box):
        raise Unsupported("a tensor's value decides which items of a list are used")
    return static.known(trace, index)


def _item(trace: Trace, sequence: Any, index: Any) -> Any:
    if isinstance(index, Box):
        index = as_index(index)
    if isinstance(index, Number) and index.python_type is not float:
        return _chosen_item(trace, list(opened(trace, sequence)), index)
    if isinstance(index, Host) and type(index.example) is int:
        if (item := _item_at_changing(trace, sequence, index)) is not ABSENT:
            return item
    index = index_of(trace, index)
    is_closed = is_outside_container(sequence) and sequence.opened is None
    if is_closed and _is_tail(index):
        return _last_items(trace, sequence, -index.start)
    if is_closed and type(index) is int:
        added, source = sequence.appended or [], sequence.source
        if -len(added) <= index < 0:
            return added[index]
        index += len(added) if index < 0 else 0
        if -len(sequence.real) <= index < len(sequence.real):
            return trace.world.read(
                sequence.real[index], f"{source.code}[{index}]", f"{source.path}[{index}]"
            )
        index -= len(added) if index < 0 else 0
    return _run(trace, sequence, "__getitem__", index)


def _item_at_changing(trace: Trace, sequence: Any, index: Host) -> Any:
    """As in `rates[step]`. ABSENT if the code has to be specialised for this index."""
    if is_outside_container(sequence) and _is_untouched(sequence):
        if -len(sequence.real) <= index.example < len(sequence.real):
            code = f"{sequence.source.code}[{index.source.code}]"
            return _read_at(trace, sequence, index, sequence.real[index.example], code)
    elif all(map(purity.is_atom, items := tuple(opened(trace, sequence)))):
        return static.fold(trace, operator.getitem, [items, index])
    return ABSENT


def _is_tail(index: Any) -> bool:
    is_open = type(index) is slice and index.stop is None and index.step is None
    return is_open and type(index.start) is int and index.start < 0


def _last_items(trace: Trace, log: Outside, count: int) -> list[Any]:
    """`log[-count:]`, whatever the length of the rest."""
    added = (log.appended or [])[-count:]
    if not (older := count - len(added)):
        return added
    source = trace.world.prologue.read(f"{log.source.code}[-{older}:]", f"{log.source.path}[-{older}:]")
    return trace.world.items(log.real[-older:], source, derived=True) + added


def as_index(tensor: Box) -> int | Number:
    value = tensor._value
    if value.type.size != 1 or not value.dtype.is_integer:
        raise Raised(TypeError(f"Only a tensor with one integer can stand for an int, got {value.type}"))
    return (
        value.fill
        if isinstance(value, Var) and value.fill is not None
        else Number(to_int(reshaped(value, ())))
    )


def _chosen_item(trace: Trace, items: list[Any], index: Number) -> Any:
    if trace.rolling or not 0 < len(items) <= _MOST_CHOICES:
        raise NeedsValue
    position = apply(operator.index, index).value
    position = select(position < 0, position + len(items), position)
    require((position >= 0) & (position < len(items)), IndexError("list index out of range"))
    choice = one_of(position, dict(enumerate(items)))
    mergeable = all(isinstance(item, (Box, int, float, Number)) for item in items)
    return control.split(trace, choice, lambda item: item) if mergeable else choice


def _dict_method(trace: Trace, name: str, receiver: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    match name, args:
        case (("keys" | "values" | "items"), []):
            return View(name, (receiver,))
        case "__contains__", [key]:
            return lookup(trace, receiver, key) is not ABSENT
        case "__setitem__", [key, value]:
            return store(trace, receiver, key, value)
        case "__getitem__", [key]:
            if (value := lookup(trace, receiver, key)) is not ABSENT:
                return value
            if isinstance(receiver, collections.defaultdict) and receiver.default_factory is not None:
                value = calls.call(trace, receiver.default_factory, [], {})
                store(trace, receiver, key, value)
                return value
            if hasattr(attributes.type_of(receiver), "__missing__"):
                raise Unsupported("a missing key calls `__missing__`")
            raise Raised(KeyError(key_of(trace, key)))
        case (("get" | "setdefault"), [key, *default]) if len(default) < 2:
            if (value := lookup(trace, receiver, key)) is ABSENT:
                value = default[0] if default else None
                if name == "setdefault":
                    store(trace, receiver, key, value)
            return value
        case (("update" | "__ior__"), [] | [_]):
            for key, value in [*(pairs(trace, args[0]) if args else ()), *kwargs.items()]:
                store(trace, receiver, key, value)
            return None if name == "update" else receiver
        case "__or__", [other]:
            return _run(trace, receiver, name, dict(pairs(trace, other)))
        case (("pop" | "__delitem__" | "move_to_end"), [key, *rest]):
            return _run(trace, receiver, name, key_of(trace, key), *rest, **kwargs)
        case (("copy" | "clear" | "popitem"), _):
            return _run(trace, receiver, name, *args, **kwargs)
    return static.fold(trace, getattr(dict, name), [receiver, *args], kwargs)


def pairs(trace: Trace, source: Any) -> list[tuple[Any, Any]]:
    """What `dict(source)` would hold."""
    if hasattr(attributes.type_of(source), "keys"):
        keys = iteration.to_list(trace, calls.call(trace, attributes.get(trace, source, "keys"), [], {}))
        return [(key_of(trace, key), operators.get_item(trace, source, key)) for key in keys]
    found = [iteration.unpack(trace, pair, 2) for pair in iteration.to_list(trace, source)]
    return [(key_of(trace, key), value) for key, value in found]


def _set_method(trace: Trace, name: str, receiver: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(receiver, Outside) and any(isinstance(arg, Address) for arg in args):
        raise Unsupported("an `id` is looked up in a set from outside")
    if name in ("add", "discard", "remove", "__contains__"):
        return _run(trace, receiver, name, *[key_of(trace, arg) for arg in args], **kwargs)
    if name == "pop" and isinstance(receiver, Outside):
        raise Unsupported("only a set from outside itself knows which item it pops")
    if name.startswith("__") and not all(
        issubclass(attributes.type_of(arg), (set, frozenset)) for arg in args
    ):
        return NotImplemented
    others = [set_of(trace, iteration.to_list(trace, arg)) for arg in args]
    return _run(trace, receiver, name, *others, **kwargs)
