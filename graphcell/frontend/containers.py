"""The contents of lists, tuples, dicts and sets.

A container that the parsed code made is a real one, so its own methods do the work. An outside one is
read and written item by item for as long as that is enough, so that a growing log or a large table does
not become a guard. Any other use *opens* it: from then on a guarded copy stands in for it.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from graphcell.frontend import attributes, calls, iteration, operators, purity, static
from graphcell.frontend.errors import Unsupported
from graphcell.frontend.identity import is_joined
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import (
    ABSENT,
    Address,
    Host,
    Outside,
    Overlay,
)
from graphcell.tensor.box import Box

TYPES = (list, tuple, dict, set, collections.OrderedDict)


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


def run_method(trace: Trace, value: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Let the container, opened, do the work."""
    container = opened(trace, value)
    return static.attempt(getattr(_base_of(container), name), container, *args, **kwargs)


def in_order(trace: Trace, value: Any) -> Any:
    """The container, opened. The stand-in for a set may have another order than the set itself."""
    items = opened(trace, value)
    if isinstance(value, Outside) and type(items) is set and set(keys := _keys(trace, value)) == items:
        return keys
    return items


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


def is_untouched(value: Any) -> bool:
    """Whether it is a container from outside, to which the parsed code has held back no write."""
    return isinstance(value, Outside) and value.opened is None and not value.written and not value.appended


def read_at(trace: Trace, outside: Outside, key: Host, item: Any, code: str) -> Any:
    """An item that the guards look up, so that a new key is no new compilation."""
    source = trace.world.prologue.read(code, f"{outside.source.path}[{key.source.path}]")
    return trace.world.adopt(item, source, derived=True)


def lookup(trace: Trace, mapping: Any, key: Any) -> Any:
    """`mapping[key]`, or ABSENT."""
    if _is_changing_key(key) and is_untouched(mapping):
        get = f"dict.get({mapping.source.code}, {key.source.code}, {trace.world.prologue.constant(ABSENT)})"
        return read_at(trace, mapping, key, dict.get(mapping.real, key.example, ABSENT), get)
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
        if isinstance(key, Host) or (_is_plain_key(key) and not _may_reorder(trace, mapping, key)):
            written = overlay(trace, mapping, lambda key: _read_item(trace, mapping, key))
            if (key in written or trace.depth) and any(isinstance(other, Host) for other in written):
                raise Unsupported(f"{mapping.source.path} is stored to twice under keys that may be equal")
            written[key] = value
            return
    static.attempt(opened(trace, mapping).__setitem__, key_of(trace, key), value)


def _may_reorder(trace: Trace, mapping: Outside, key: Any) -> bool:
    """Whether the key is new to a dict, in which a tensor may then decide the order of the keys."""
    if not trace.depth or mapping.source.path.endswith(".") or key in (mapping.written or ()):
        return False
    guards, has_it = trace.world.prologue, dict.__contains__(mapping.real, key)
    test = f"dict.__contains__({mapping.source.code}, {guards.constant(key)}) is {has_it}"
    guards.require(test, f"{mapping.source.path}[{key!r}] is {'set' if has_it else 'not set'}")
    return not has_it


def overlay(trace: Trace, outside: Outside, read: Any) -> Overlay:
    """The writes to an outside object. A path that skips one of them keeps the value that was there."""

    def original(key: Any) -> Any:
        if (value := read(key)) is ABSENT:
            raise Unsupported(f"whether {outside.source.path.rstrip('.')} gets {key!r} depends on a tensor")
        return value

    if outside.written is None:
        outside.written = trace.world.track(Overlay(original))
    return outside.written


def pairs(trace: Trace, source: Any) -> list[tuple[Any, Any]]:
    """What `dict(source)` would hold."""
    if hasattr(attributes.type_of(source), "keys"):
        keys = iteration.to_list(trace, calls.call(trace, attributes.get(trace, source, "keys"), [], {}))
        return [(key_of(trace, key), operators.get_item(trace, source, key)) for key in keys]
    found = [iteration.unpack(trace, pair, 2) for pair in iteration.to_list(trace, source)]
    return [(key_of(trace, key), value) for key, value in found]
