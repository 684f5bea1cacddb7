"""A slice is a copy, but item assignment to it goes on into each tensor that it was cut from."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from graphcell.ir.values import Array, Value
from graphcell.tensor import indexing
from graphcell.tensor.box import Box, tracing


class _WeakSource:
    """Stands for a slice in the middle of a chain, which is written only if something else still holds it."""

    def __init__(self, box: Box) -> None:
        self.box, self._base = weakref.ref(box), box._base


def as_source(box: Box) -> Box | _WeakSource:
    """What a slice of `box` refers to. Were it always the box, `rest = rest[1:]` would keep every copy."""
    is_eager = isinstance(box._value, Array) and tracing.capture is None
    return _WeakSource(box) if is_eager and box._base is not None and not box._exposed else box


def write_through(box: Box, index: indexing.Index, update: Value) -> None:
    # All are computed before any is written, because the update or the index may be one of them.
    changes = [(each, _written(each._value, [*path, index], update)) for each, path in _with_sources(box)]
    for each, new in changes:
        each._write(new)


def _with_sources(box: Box) -> Iterator[tuple[Box, list[indexing.Index]]]:
    """It and those that it was cut from, each with the indices that lead from there to it."""
    yield box, []
    source: Any = box
    way_back = []
    while source._base is not None:
        source, index = source._base
        way_back.append(indexing.parse(index))
        if (held := source.box() if isinstance(source, _WeakSource) else source) is not None:
            yield held, way_back[::-1]


def _written(whole: Value, path: Sequence[indexing.Index], update: Value) -> Value:
    parts = [whole]
    for index in path[:-1]:
        parts.append(indexing.read(parts[-1], index))
    for index in reversed(path):
        update = indexing.written(parts.pop(), index, update)
    return update
