"""Which traced tensors leave a segment, and when: one inside a `OneOf` is garbage unless it is chosen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from graphcell.frontend import identity
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import OneOf, options_of, parts_of
from graphcell.tensor.box import Box

Choices = tuple[tuple[OneOf, int], ...]  # each has to take that option


class Leaving:
    def __init__(self, trace: Trace, values: Sequence[Any]) -> None:
        self._trace = trace
        self._named = {box for box, _ in self._reached(values, (), set())}
        # A tensor leaves if any of its Choices holds. The source of a slice may leave only as its `_base`.
        self.when: dict[Box, list[Choices]] = {}
        pending = list(self._reached(values, (), set()))
        while pending:
            box, choices = pending.pop()
            self.when.setdefault(box, []).append(choices)
            if self.needs_base(box):
                pending += self._reached([box._base], choices, set())

    def _reached(self, values: Any, choices: Choices, seen: set[int]) -> Iterator[tuple[Box, Choices]]:
        for value in values:
            if id(value) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, Box):
                yield value, choices
            elif isinstance(value, OneOf):
                for code, option in value.options.items():
                    yield from self._reached([option], (*choices, (value, code)), set(seen))
            elif isinstance(value, dict):
                yield from self._reached([*value, *value.values()], choices, seen)
            elif id(value) in self._trace.instances:
                yield from self._reached([self._trace.attributes_of(value)], choices, seen)
            else:
                inside = value if isinstance(value, (list, set)) else parts_of(value) or ()
                yield from self._reached(inside, choices, seen)

    def needs_base(self, box: Box) -> bool:
        """Whether the caller can see a tensor that this one was sliced from."""
        links = [link for link in options_of(box._base) if isinstance(link, tuple)]
        bases = [base for link in links for base in options_of(link[0])]
        return any(self._is_visible(base) or self.needs_base(base) for base in bases)

    def _is_visible(self, box: Box) -> bool:
        if box in self._named or id(box) in self._trace.world.twins:
            return True
        others = [*self._named, *[each.twin for each in self._trace.world.twins.values()]]
        return any(identity.may_be_same(self._trace, box, other) for other in others)
