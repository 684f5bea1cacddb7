"""Functions that make containers and iterators."""

from __future__ import annotations

import collections
import copy
import functools
import itertools
import operator
from collections.abc import Iterator
from typing import Any

from graphcell.frontend import (
    attributes,
    calls,
    containers,
    iteration,
    operators,
    prelude,
    purity,
    sequences,
    static,
)
from graphcell.frontend.errors import Raised, Unsupported
from graphcell.frontend.intrinsics.registry import family, intrinsic, written_in_python
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import ABSENT, Iter, Range, Symbolic, View
from graphcell.tensor.box import Box

written_in_python(
    {
        any: prelude.any_,
        all: prelude.all_,
        map: prelude.map_,
        filter: prelude.filter_,
        dict.fromkeys: prelude.fromkeys,
        functools.reduce: prelude.reduce,
        itertools.accumulate: prelude.accumulate,
        itertools.chain: prelude.chain,
        itertools.chain.from_iterable: prelude.flattened,
        operator.itemgetter: prelude.itemgetter,
    }
)
intrinsic(list)(lambda trace, items=(): iteration.to_list(trace, items))
intrinsic(iter, by_option=0)(lambda trace, items: iteration.iterate(trace, items))
intrinsic(slice, by_option=3)(lambda trace, *bounds: static.attempt(slice, *bounds))


@intrinsic(tuple)
def _tuple(trace: Trace, items: Any = ()) -> Any:
    return items if type(items) is tuple else tuple(iteration.to_list(trace, items))


@intrinsic(tuple.__new__)
def _new_tuple(trace: Trace, cls: Any, items: Any = ()) -> Any:
    return static.attempt(tuple.__new__, cls, iteration.to_list(trace, items))


@intrinsic(set)
def _set(trace: Trace, items: Any = ()) -> Any:
    return containers.set_of(trace, iteration.to_list(trace, items))


@family(dict, collections.OrderedDict)
def _dict(cls: Any, trace: Trace, items: Any = (), /, **named: Any) -> Any:
    return cls(containers.pairs(trace, items), **named)


@intrinsic(collections.defaultdict)
def _defaultdict(trace: Trace, factory: Any = None, items: Any = (), /) -> Any:
    if factory is not None and not isinstance(factory, type):
        raise Unsupported("a `defaultdict` whose factory is not a class")
    return collections.defaultdict(factory, containers.pairs(trace, items))


@intrinsic(sorted)
def _sorted(trace: Trace, iterable: Any, *, key: Any = None, reverse: Any = False) -> list[Any]:
    items = iteration.to_list(trace, iterable)
    with trace.keeping(items, key):
        keys = items if key is None else [calls.call(trace, key, [item], {}) for item in items]
    keys, reverse = static.known(trace, (keys, reverse))
    order = static.attempt(sorted, range(len(items)), key=keys.__getitem__, reverse=reverse)
    return [items[position] for position in order]


@intrinsic(copy.deepcopy)
def _deep_copy(trace: Trace, value: Any) -> Any:
    if isinstance(value, Box):
        return _shallow_copy(trace, value)
    copies: dict[int, Any] = {}

    def copied(part: Any) -> Any:
        if id(part) not in copies:
            cls = attributes.type_of(part)
            if cls in (list, tuple):
                copies[id(part)] = cls(map(copied, containers.opened(trace, part)))
            elif cls in (dict, collections.OrderedDict):
                items = containers.opened(trace, part).items()
                copies[id(part)] = cls((copied(key), copied(item)) for key, item in items)
            else:
                copies[id(part)] = part if purity.is_atom(part) else static.fold(trace, copy.deepcopy, [part])
        return copies[id(part)]

    return copied(value)


@intrinsic(copy.copy)
def _shallow_copy(trace: Trace, value: Any) -> Any:
    if isinstance(value, tuple):
        return value
    if containers.is_container(value):
        return containers.opened(trace, value).copy()
    return operators.on_data(trace, copy.copy, value)


@intrinsic(range, by_option=3)
def _range(trace: Trace, first: Any, stop: Any = ABSENT, step: Any = 1) -> Any:
    bounds = [0, first] if stop is ABSENT else [first, stop]
    bounds = [sequences.as_index(bound) if isinstance(bound, Box) else bound for bound in bounds]
    step = sequences.index_of(trace, step)
    are_ints = all(attributes.type_of(bound) is int for bound in bounds)
    if are_ints and any(isinstance(bound, Symbolic) for bound in bounds):
        return Range(static.attempt(range, 0, 1, step).step, tuple(bounds))
    return static.attempt(range, *static.known(trace, bounds), step)


@family(itertools.product, itertools.zip_longest, itertools.pairwise)
def _combined(function: Any, trace: Trace, /, *iterables: Any, **kwargs: Any) -> Iter:
    if any(isinstance(iterable, Iter) for iterable in iterables):
        raise Unsupported("this `itertools` function is given an iterator")
    sources = [iteration.iterate(trace, iterable) for iterable in iterables]
    drained = [iteration.drain(trace, source) for source in sources]
    combined = static.attempt(function, *drained, **static.known(trace, kwargs))
    return iteration.new_iterator(trace, combined, *sources, runs_code=any(s.runs_code for s in sources))


@family(itertools.islice, itertools.combinations, itertools.permutations)
def _selected(function: Any, trace: Trace, iterable: Any, *counts: Any) -> Iter:
    return _combined(lambda items: function(items, *static.known(trace, counts)), trace, iterable)


@intrinsic(itertools.repeat)
def _repeat(trace: Trace, item: Any, times: Any = None) -> Iter:
    counts = [] if times is None else [static.known(trace, times)]
    return iteration.new_iterator(trace, static.attempt(itertools.repeat, item, *counts), item)


@intrinsic(next)
def _next(trace: Trace, iterator: Any, default: Any = ABSENT) -> Any:
    if not isinstance(iterator, Iter):
        raise Unsupported("an iterator from outside is advanced")
    item = iteration.advance(trace, iterator)
    if item is ABSENT and default is ABSENT:
        raise Raised(StopIteration())
    return default if item is ABSENT else item


@intrinsic(zip, by_option=0)
def _zip(trace: Trace, *iterables: Any, strict: Any = False) -> Iter:
    sources = [iteration.iterate(trace, iterable) for iterable in iterables]
    strict = static.known(trace, strict)
    items = zip(*[iteration.drain(trace, source) for source in sources], strict=strict)
    zipped = iteration.new_iterator(trace, items, *sources, runs_code=any(s.runs_code for s in sources))
    indexed = [source.indexed for source in sources if source.indexed and type(source.indexed[0]) is int]
    are_new = not any(isinstance(iterable, Iter) for iterable in iterables)
    if sources and len(indexed) == len(sources) and are_new and not strict:
        zipped.indexed = min(count for count, _ in indexed), lambda i: tuple(item(i) for _, item in indexed)
    return zipped


@intrinsic(enumerate, by_option=0)
def _enumerate(trace: Trace, iterable: Any, start: Any = 0) -> Iter:
    source = iteration.iterate(trace, iterable)

    def numbered(position: Any, item: Any) -> tuple[Any, Any]:
        return operators.binary(trace, operator.add, position, start), item

    items = itertools.starmap(numbered, enumerate(iteration.drain(trace, source)))
    result = iteration.new_iterator(trace, items, source, start, runs_code=source.runs_code)
    if source.indexed and source is not iterable:
        count, item = source.indexed
        result.indexed = count, lambda i: numbered(i, item(i))
    return result


@intrinsic(reversed)
def _reversed(trace: Trace, sequence: Any) -> Iter:
    cls = attributes.type_of(sequence)
    if purity.can_parse(getattr(cls, "__reversed__", None)):
        return calls.call(trace, attributes.special(trace, sequence, "__reversed__"), [], {})
    if isinstance(sequence, range):
        return iteration.iterate(trace, sequence[::-1])
    if isinstance(sequence, View) or issubclass(cls, dict):
        mapping, form = (
            (sequence.parts[0], sequence.form) if isinstance(sequence, View) else (sequence, "keys")
        )
        return iteration.new_iterator(trace, reversed(containers.run_method(trace, mapping, form)), mapping)
    count = operators.length(trace, sequence)
    last = operators.binary(trace, operator.sub, count, 1)

    def item(position: Any) -> Any:
        index = operators.binary(trace, operator.sub, last, position)
        if isinstance(sequence, Range):
            return iteration.iterate(trace, sequence).indexed[1](index)  # type: ignore[index]
        return operators.get_item(trace, sequence, index)

    def items() -> Iterator[Any]:
        yield from map(item, range(static.known(trace, count)))

    indexed = (count, item) if isinstance(sequence, (Box, Range)) else None
    return iteration.new_iterator(trace, items(), sequence, indexed=indexed)
