"""Looks through constants and broadcasts, to the values with layouts that they are made from."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from graphcell.parallel.sites import Flow

Slot = tuple[int, int]  # what a dimension is split with, and the limit on its number of slices
WHOLE: Slot = (-1, 1)
Link = tuple[Flow, tuple[Slot, ...]]  # a source, and the dimension that each of its own follows


class Recipes:
    def __init__(self) -> None:
        self._links: dict[Flow, list[Link]] = {}

    def links(self, flow: Flow) -> list[Link]:
        """The flows with layouts of their own that `flow` is made from: itself, unless it is a recipe."""
        site = flow.site
        if not site.recipe:
            return [(flow, same_dims(len(flow.row)))]
        if flow not in self._links:
            slots = {factor: (dim, site.rule.limits[factor]) for dim, factor in enumerate(flow.row)}
            found = [
                (source, through(dims, [slots.get(factor, WHOLE) for factor in row]))
                for operand, row in zip(site.inputs, site.rule.operands)
                for source, dims in self.links(operand)
            ]
            self._links[flow] = list(dict.fromkeys(found))
        return self._links[flow]


@functools.cache
def same_dims(ndim: int) -> tuple[Slot, ...]:
    return tuple((dim, 0) for dim in range(ndim))


def through(dims: Sequence[Slot], slots: Sequence[Slot]) -> tuple[Slot, ...]:
    """The slots of a source whose `dims` follow those of a value with these `slots`."""
    found = [(slots[dim][0], math.gcd(slots[dim][1], limit)) if dim >= 0 else WHOLE for dim, limit in dims]
    return tuple(WHOLE if limit == 1 else (number, limit) for number, limit in found)
