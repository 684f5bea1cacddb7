"""A call of a built-in container's own method. Those of lists and tuples are in `sequences`."""

from __future__ import annotations

import collections
import operator
from collections.abc import Sequence
from typing import Any

from graphcell.frontend import attributes, calls, containers, iteration, operators, sequences, static
from graphcell.frontend.errors import Raised, Unsupported
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import ABSENT, Address, Iter, Outside, View

_GROWING = ("extend", "update", "__iadd__", "__ior__")


def call(trace: Trace, name: str, receiver: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if name == "__iter__":
        return iteration.new_iterator(trace, containers.in_order(trace, receiver), receiver)
    if name == "__len__":
        return _length(trace, receiver)
    if name in _GROWING and len(args) == 1 and isinstance(args[0], Iter):
        with trace.keeping(receiver):
            for item in iteration.drain(trace, args[0]):  # the code for the next one may read the container
                call(trace, name, receiver, [[item]], {})
        args = [[]]
    cls = attributes.type_of(receiver)
    if issubclass(cls, dict):
        result = _dict_method(trace, name, receiver, list(args), kwargs)
    elif issubclass(cls, set):
        result = _set_method(trace, name, receiver, list(args), kwargs)
    else:
        result = sequences.call_method(trace, name, receiver, list(args), kwargs)
    return receiver if isinstance(receiver, Outside) and result is receiver.opened is not None else result


def _length(trace: Trace, value: Any) -> Any:
    if not containers.is_outside_container(value) or value.opened is not None or value.written:
        return containers.run_method(trace, value, "__len__")
    count = trace.world.read(len(value.real), f"len({value.source.code})", f"len({value.source.path})")
    return operators.binary(trace, operator.add, count, len(value.appended)) if value.appended else count


def _dict_method(trace: Trace, name: str, receiver: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    match name, args:
        case (("keys" | "values" | "items"), []):
            return View(name, (receiver,))
        case "__contains__", [key]:
            return containers.lookup(trace, receiver, key) is not ABSENT
        case "__setitem__", [key, value]:
            return containers.store(trace, receiver, key, value)
        case "__getitem__", [key]:
            if (value := containers.lookup(trace, receiver, key)) is not ABSENT:
                return value
            if isinstance(receiver, collections.defaultdict) and receiver.default_factory is not None:
                value = calls.call(trace, receiver.default_factory, [], {})
                containers.store(trace, receiver, key, value)
                return value
            if hasattr(attributes.type_of(receiver), "__missing__"):
                raise Unsupported("a missing key calls `__missing__`")
            raise Raised(KeyError(containers.key_of(trace, key)))
        case (("get" | "setdefault"), [key, *default]) if len(default) < 2:
            if (value := containers.lookup(trace, receiver, key)) is ABSENT:
                value = default[0] if default else None
                if name == "setdefault":
                    containers.store(trace, receiver, key, value)
            return value
        case (("update" | "__ior__"), [] | [_]):
            for key, value in [*(containers.pairs(trace, args[0]) if args else ()), *kwargs.items()]:
                containers.store(trace, receiver, key, value)
            return None if name == "update" else receiver
        case "__or__", [other]:
            return containers.run_method(trace, receiver, name, dict(containers.pairs(trace, other)))
        case (("pop" | "__delitem__" | "move_to_end"), [key, *rest]):
            key = containers.key_of(trace, key)
            return containers.run_method(trace, receiver, name, key, *rest, **kwargs)
        case (("copy" | "clear" | "popitem"), _):
            return containers.run_method(trace, receiver, name, *args, **kwargs)
    return static.fold(trace, getattr(dict, name), [receiver, *args], kwargs)


def _set_method(trace: Trace, name: str, receiver: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(receiver, Outside) and any(isinstance(arg, Address) for arg in args):
        raise Unsupported("an `id` is looked up in a set from outside")
    if name in ("add", "discard", "remove", "__contains__"):
        keys = [containers.key_of(trace, arg) for arg in args]
        return containers.run_method(trace, receiver, name, *keys, **kwargs)
    if name == "pop" and isinstance(receiver, Outside):
        raise Unsupported("only a set from outside itself knows which item it pops")
    are_sets = all(issubclass(attributes.type_of(arg), (set, frozenset)) for arg in args)
    if name.startswith("__") and not are_sets:
        return NotImplemented
    others = [containers.set_of(trace, iteration.to_list(trace, arg)) for arg in args]
    return containers.run_method(trace, receiver, name, *others, **kwargs)
