"""The methods of lists and tuples, and their items at an index that is static, changing or computed."""

from __future__ import annotations

import operator
from typing import Any

from graphcell.frontend import attributes, calls, containers, control, iteration, prelude, purity, static
from graphcell.frontend.errors import NeedsValue, Raised, Unsupported
from graphcell.frontend.numbers import apply, require, to_int
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import ABSENT, Host, Number, Outside, one_of
from graphcell.ir.primitives.elementwise import select
from graphcell.ir.primitives.views import reshaped
from graphcell.ir.values import Var
from graphcell.tensor.box import Box

_MOST_CHOICES = 64


def call_method(trace: Trace, name: str, receiver: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if name in ("extend", "__iadd__") and len(args) == 1:
        args = [iteration.to_list(trace, args[0])]
    if _is_closed(receiver) and name in ("append", "extend", "__iadd__") and len(args) == 1:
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
        ordered = calls.call(trace, sorted, [receiver, *args], kwargs)
        return containers.run_method(trace, receiver, "__setitem__", slice(None), ordered)
    elif name in ("__setitem__", "__delitem__", "insert", "pop", "__mul__", "__rmul__", "__imul__") and args:
        args[0] = index_of(trace, args[0])
        if name == "__setitem__" and isinstance(args[0], slice):
            args[1] = iteration.to_list(trace, args[1])
    elif name == "__add__":
        if args and containers.is_outside_container(args[0]):
            args[0] = containers.opened(trace, args[0])
    elif name not in ("append", "extend", "__iadd__", "pop", "copy", "clear", "reverse"):
        return static.fold(trace, getattr(attributes.type_of(receiver), name), [receiver, *args], kwargs)
    return containers.run_method(trace, receiver, name, *args, **kwargs)


def index_of(trace: Trace, index: Any) -> Any:
    if isinstance(index, Box):
        raise Unsupported("a tensor's value decides which items of a list are used")
    return static.known(trace, index)


def _item(trace: Trace, sequence: Any, index: Any) -> Any:
    if isinstance(index, Box):
        index = as_index(index)
    if isinstance(index, Number) and index.python_type is not float:
        return _chosen_item(trace, list(containers.opened(trace, sequence)), index)
    if isinstance(index, Host) and type(index.example) is int:
        if (item := _item_at_changing(trace, sequence, index)) is not ABSENT:
            return item
    index = index_of(trace, index)
    if _is_closed(sequence) and _is_tail(index):
        return _last_items(trace, sequence, -index.start)
    if _is_closed(sequence) and type(index) is int:
        if (item := _one_item(trace, sequence, index)) is not ABSENT:
            return item
    return containers.run_method(trace, sequence, "__getitem__", index)


def _is_closed(value: Any) -> bool:
    return containers.is_outside_container(value) and value.opened is None


def _one_item(trace: Trace, log: Outside, index: int) -> Any:
    """`log[index]`, whatever the length. ABSENT if the length matters."""
    added = log.appended or []
    if -len(added) <= index < 0:
        return added[index]
    index += len(added) if index < 0 else 0
    if not -len(log.real) <= index < len(log.real):
        return ABSENT
    return trace.world.read(log.real[index], f"{log.source.code}[{index}]", f"{log.source.path}[{index}]")


def _item_at_changing(trace: Trace, sequence: Any, index: Host) -> Any:
    """As in `rates[step]`. ABSENT if the code has to be specialised for this index."""
    if containers.is_outside_container(sequence) and containers.is_untouched(sequence):
        if -len(sequence.real) <= index.example < len(sequence.real):
            code = f"{sequence.source.code}[{index.source.code}]"
            return containers.read_at(trace, sequence, index, sequence.real[index.example], code)
    elif all(map(purity.is_atom, items := tuple(containers.opened(trace, sequence)))):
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
