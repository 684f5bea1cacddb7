"""Snapshots of all the mutable state that parsed code can reach, so that branches can be undone and joined.

State lives in *holders*: lists, sets and dicts. The dicts include each frame's variables, each object's
attributes, and each tensor's, which is where its value is.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from graphcell.frontend.trace import Frame, Trace
from graphcell.frontend.values import Closure, Exit, Iter, Marker, Number, OneOf, Outside, parts_of
from graphcell.ir.values import Var
from graphcell.tensor.box import Box
from graphcell.tensor.primitive import Primitive

HOLDERS = (list, dict, set)
# The commonest values that hold no state. Skipping them early makes a walk several times as fast.
_STATELESS = frozenset({str, int, float, bool, type(None), frozenset, Var, Outside, Number, Marker, Exit})


def same_contents(a: Any, b: Any) -> bool:
    if len(a) != len(b):
        return False
    if isinstance(a, dict):
        return all(ka is kb and va is vb for (ka, va), (kb, vb) in zip(a.items(), b.items()))
    if isinstance(a, set):
        return set(map(id, a)) == set(map(id, b))
    return all(x is y for x, y in zip(a, b))


def same_keys(a: dict[Any, Any], b: dict[Any, Any]) -> bool:
    return list(map(id, a)) == list(map(id, b))


def refill(holder: Any, contents: Any) -> None:
    """In place, and gently enough that a running iterator over the holder stays valid."""
    if isinstance(holder, list):
        holder[:] = contents
    elif not same_contents(holder, contents):
        if isinstance(holder, set) or not same_keys(holder, contents):
            holder.clear()
        holder.update(contents)


class Heap:
    def __init__(self, trace: Trace, *roots: Any) -> None:
        """What the call stack, the outside and `roots` reach."""
        self.trace = trace
        self.holders: dict[int, tuple[Any, Any]] = {}  # by id: the holder and a copy of it
        self.objects: dict[int, Any] = {}  # by id: whatever has an identity of its own
        self.references: Counter[int] = Counter()
        world = trace.world
        self._originals_seen = len(world.originals)
        outside = [*[holder for holder, _ in world.originals], *[each.twin for each in world.twins.values()]]
        # The outside counts twice, because the caller refers to it too.
        self._walk((*roots, *trace.frames, *trace.pending, *outside, *outside))

    def _walk(self, roots: Iterable[Any]) -> None:
        pending, instances = list(roots), self.trace.instances
        while pending:
            value = pending.pop()
            if type(value) in _STATELESS:
                continue
            if isinstance(value, OneOf):
                pending += value.options.values()
            elif (parts := parts_of(value)) is not None:
                pending += parts
            elif isinstance(value, (*HOLDERS, Box, Frame, Closure, Iter)) or id(value) in instances:
                self.references[id(value)] += 1
                if id(value) not in self.objects:
                    self.objects[id(value)] = value
                    pending += self._enter(value)
            elif isinstance(value, Primitive):  # a random one has a tensor for its state
                pending += vars(value).values()

    def _enter(self, value: Any) -> Iterable[Any]:
        if isinstance(value, HOLDERS):
            copy = dict(value) if isinstance(value, dict) else value.copy()
            self.holders[id(value)] = value, copy
            return [*copy, *copy.values()] if isinstance(copy, dict) else copy
        if isinstance(value, Frame):
            return [value.locals, value.parent]
        if isinstance(value, Closure):
            return [value.frame, value.defaults]
        if isinstance(value, Iter):
            return [*value.keeps, *value.variables.values(), value.latest]
        return [self.trace.attributes_of(value)]

    def catch_up(self) -> None:
        """Outside objects that were first read after the snapshot were there all along."""
        world = self.trace.world
        for holder, original in world.originals[self._originals_seen :]:
            self.holders[id(holder)] = holder, original
            self.objects[id(holder)] = holder
            self.references[id(holder)] += 2
        self._originals_seen = len(world.originals)

    def __contains__(self, value: Any) -> bool:
        return id(value) in self.objects or id(value) in self.trace.world.twins

    def contents(self, holder: Any) -> Any:
        return self.holders[id(holder)][1]

    def boxes(self) -> list[Box]:
        return [value for value in self.objects.values() if isinstance(value, Box)]

    def restore(self) -> None:
        self.catch_up()
        for holder, contents in self.holders.values():
            refill(holder, contents)

    def is_unchanged(self) -> bool:
        self.catch_up()
        return all(same_contents(holder, contents) for holder, contents in self.holders.values())
