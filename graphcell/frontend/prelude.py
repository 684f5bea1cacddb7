"""Python's built-ins, written in Python, so that they can be parsed when their items are tensors."""

from __future__ import annotations

import dataclasses
from typing import Any

_NOTHING = object()


def sum_(items: Any, /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def prod(items: Any, /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def any_(items: Any) -> bool:
    for item in items:
        if item:
            return True
    return False


def all_(items: Any) -> bool:
    for item in items:
        if not item:
            return False
    return True


def max_(*args: Any, key: Any = None, default: Any = _NOTHING) -> Any:
    return _extreme(True, args, key, default)


def min_(*args: Any, key: Any = None, default: Any = _NOTHING) -> Any:
    return _extreme(False, args, key, default)


def _extreme(larger: bool, args: Any, key: Any, default: Any) -> Any:
    items = iter(args[0] if len(args) == 1 else args)
    if (best := next(items, _NOTHING)) is _NOTHING:
        if default is _NOTHING:
            raise ValueError("min() or max() of an empty sequence")
        return default
    best_score = best if key is None else key(best)
    for item in items:
        score = item if key is None else key(item)
        if score > best_score if larger else score < best_score:
            best, best_score = item, score
    return best


def reduce(function: Any, items: Any, total: Any = _NOTHING) -> Any:
    for item in items:
        total = item if total is _NOTHING else function(total, item)
    if total is _NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


def map_(function: Any, *iterables: Any) -> Any:
    return (function(*items) for items in zip(*iterables))


def filter_(function: Any, items: Any) -> Any:
    return (item for item in items if (item if function is None else function(item)))


def chain(*iterables: Any) -> Any:
    return flattened(iterables)


def flattened(iterables: Any) -> Any:
    return (item for items in iterables for item in items)


def accumulate(items: Any, func: Any = None, *, initial: Any = None) -> Any:
    totals = [] if initial is None else [initial]

    def add(item: Any) -> Any:
        totals[:] = [item if not totals else totals[0] + item if func is None else func(totals[0], item)]
        return totals[0]

    return chain(totals[:], (add(item) for item in items))


def itemgetter(*keys: Any) -> Any:
    return lambda value: value[keys[0]] if len(keys) == 1 else tuple(value[key] for key in keys)


def attrgetter(*paths: str) -> Any:
    def get(value: Any) -> Any:
        found = tuple(reduce(getattr, path.split("."), value) for path in paths)
        return found[0] if len(paths) == 1 else found

    return get


def fromkeys(keys: Any, value: Any = None) -> Any:
    return {key: value for key in keys}


def divmod_(a: Any, b: Any) -> Any:
    return a // b, a % b


def _matches(a: Any, b: Any) -> Any:
    return (not isinstance(a, (int, float, str, tuple)) and a is b) or a == b


def contains(items: Any, wanted: Any) -> bool:
    return any_(_matches(item, wanted) for item in items)


def tensor_contains(tensor: Any, wanted: Any) -> bool:
    return bool((tensor == wanted).any())


def count(items: Any, wanted: Any) -> int:
    return sum_(1 if _matches(item, wanted) else 0 for item in items)


def index(items: Any, wanted: Any) -> int:
    for position, item in enumerate(items):
        if _matches(item, wanted):
            return position
    raise ValueError("the value is not in the sequence")


def remove(items: Any, wanted: Any) -> None:
    del items[index(items, wanted)]


def sequences_equal(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all_(_matches(x, y) for x, y in zip(a, b))


def not_equal(a: Any, b: Any) -> Any:
    cls: Any = type(a)
    equal = cls.__eq__(a, b)
    return equal if equal is NotImplemented else not equal


def fields_equal(names: Any, a: Any, b: Any) -> Any:
    if type(a) is not type(b):
        return NotImplemented
    return [getattr(a, name) for name in names] == [getattr(b, name) for name in names]


def range_length(start: Any, stop: Any, step: int) -> Any:
    count = stop - start if step == 1 else -((start - stop) // step)
    return count * (count > 0)


def replace(instance: Any, /, **changes: Any) -> Any:
    kept = {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance) if field.init}
    return type(instance)(**(kept | changes))


def fields(instance: Any) -> Any:
    return tuple(
        field for field in instance.__dataclass_fields__.values() if field._field_type.name == "_FIELD"
    )
