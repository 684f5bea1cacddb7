"""Iterators over containers, ranges, tensors and objects."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from graphcell.frontend import attributes, calls, containers, operators, prelude, static
from graphcell.frontend.errors import Raised, Unsupported
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import (
    ABSENT,
    Host,
    Iter,
    OneOf,
    Range,
    View,
)
from graphcell.tensor.box import Box


def new_iterator(trace: Trace, items: Iterable[Any], *keeps: Any, **details: Any) -> Iter:
    return Iter(iter(items), keeps, trace.builder, trace.position, **details)


def iterate(trace: Trace, value: Any) -> Iter:
    """`iter(value)`"""
    if isinstance(value, Iter):
        return value
    if isinstance(value, OneOf):
        return _of_chosen_sequence(trace, value)
    if isinstance(value, View):
        return new_iterator(trace, getattr(containers.opened(trace, value.parts[0]), value.form)(), value)
    if isinstance(value, (Range, range, Box)):
        return _by_index(trace, value)
    if isinstance(value, Host) and isinstance(value.example, np.ndarray):
        rows = range(attributes.array_length(trace, value))
        return new_iterator(trace, (static.fold(trace, operator.getitem, [value, row]) for row in rows))
    if isinstance(value, Host) or (static.is_static(value) and not attributes.has_parsed(value, "__iter__")):
        return new_iterator(trace, static.attempt(iter, static.known(trace, value)))
    if (method := attributes.special(trace, value, "__iter__")) is not ABSENT:
        if isinstance(iterator := calls.call(trace, method, [], {}), Iter):
            return iterator
    raise Unsupported(f"iterating over a {attributes.type_of(value).__name__}")


def _of_chosen_sequence(trace: Trace, choice: OneOf) -> Iter:
    are_sequences = all(
        issubclass(attributes.type_of(x), (list, tuple, Box)) for x in choice.options.values()
    )
    if not are_sequences or type(count := operators.length(trace, choice)) is not int:
        raise Unsupported("a tensor's value decides how many items there are to iterate over")
    return new_iterator(trace, (operators.get_item(trace, choice, i) for i in range(count)), choice)


def _by_index(trace: Trace, value: Any) -> Iter:
    if isinstance(value, Box):
        count = static.attempt(len, value)

        def item(position: Any) -> Any:
            return operators.get_item(trace, value, position)

        return new_iterator(trace, map(item, range(count)), value, indexed=(count, item))
    start, stop, step = (
        (*value.parts, value.form) if isinstance(value, Range) else (value.start, value.stop, value.step)
    )

    def items() -> Iterator[int]:
        yield from range(static.known(trace, start), static.known(trace, stop), step)

    count = (
        calls.call_own(trace, prelude.range_length, start, stop, step)
        if isinstance(value, Range)
        else len(value)
    )

    def at(position: Any) -> Any:
        scaled = position if step == 1 else operators.binary(trace, operator.mul, position, step)
        return (
            scaled
            if type(start) is int and start == 0
            else operators.binary(trace, operator.add, start, scaled)
        )

    return new_iterator(trace, items(), value, indexed=(count, at))


def advance(trace: Trace, iterator: Iter) -> Any:
    """The next item, or ABSENT."""
    if iterator.region is not trace.builder:
        raise Unsupported("how far an iterator has been advanced is known only at run time")
    iterator.indexed = None
    trace.step()
    with trace.keeping(iterator):
        iterator.latest = static.attempt(next, iterator.items, ABSENT)
    return iterator.latest


def drain(trace: Trace, iterator: Iter) -> Iterator[Any]:
    while (item := advance(trace, iterator)) is not ABSENT:
        yield item


def to_list(trace: Trace, value: Any) -> list[Any]:
    if type(value) in (list, tuple):
        return list(value)
    items: list[Any] = []
    iterator = iterate(trace, value)
    with trace.keeping(items, iterator):
        for item in drain(trace, iterator):
            items.append(item)
    return items


def unpack(trace: Trace, value: Any, count: int, star: int | None = None) -> list[Any]:
    """The values for `count` assignment targets, of which the one at `star` takes what is left over."""
    items = to_list(trace, value)
    if len(items) != count if star is None else len(items) < count - 1:
        raise Raised(ValueError(f"cannot unpack {len(items)} values into {count} targets"))
    if star is not None:
        end = len(items) - (count - star - 1)
        items[star:end] = [items[star:end]]
    return items
