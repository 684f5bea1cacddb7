"""Which values take memory at an instant of the step, before their layouts are known."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

from graphcell.ir.primitives.stacks import element_of, push
from graphcell.parallel.groups import Group, Grouping, View
from graphcell.parallel.sites import Flow

Holder = tuple[Group, View]


class Footprint:
    """An instant is the number of a site."""

    def __init__(self, grouping: Grouping) -> None:
        self._grouping, network = grouping, grouping.network
        end = len(network.sites)
        self._last_use: dict[Flow, int] = {}
        self._storage: dict[Flow, Flow] = {}  # the flow that a view is a view of
        self._holder: dict[Flow, Holder] = {}
        for site in network.live_sites():
            if site.recipe:
                continue
            group = grouping.group_of[site]
            for flow, wanted in grouping.demands(site):
                is_first = self._last_use.get(flow) == flow.site.number
                if is_first and grouping.view(flow).partial:  # its terms are merged at once
                    self._holder[flow] = group, wanted
                self._last_use[flow] = max(self._last_use.get(flow, 0), site.number, flow.site.number)
            for flow in site.outputs:
                self._last_use.setdefault(flow, site.number)
                self._holder[flow] = group, grouping.view(flow)
                self._storage[flow] = (
                    self._storage[site.inputs[0]] if site.is_view and not site.inputs[0].site.recipe else flow
                )
        self._last_use.update((site.outputs[0], end) for site in network.inputs)
        self._last_use.update((flow, end) for flow in network.main.outputs)
        in_place = {self._storage.get(site.inputs[0]) for site in network.inputs if site.inputs}
        results = {site.outputs[0] for site in network.outputs}  # their operands are counted
        inputs = {site.outputs[0] for site in network.inputs}
        unstored = (in_place | results) - inputs
        self._flows = [flow for flow, storage in self._storage.items() if storage not in unstored]

    def likely_peaks(self) -> set[int]:
        """Where the activations are largest, and where the rest is."""
        return {self._peak(lambda flow: flow.batch is not None), self._peak(lambda flow: flow.batch is None)}

    def _peak(self, counts: Callable[[Flow], bool]) -> int:
        ends: dict[Flow, int] = {}
        for flow in filter(counts, self._flows):
            ends[self._storage[flow]] = max(ends.get(self._storage[flow], 0), self._last_use[flow])
        changes = [0] * (len(self._grouping.network.sites) + 2)
        for flow, end in ends.items():
            changes[flow.site.number] += _nbytes(flow)
            changes[end + 1] -= _nbytes(flow)
        totals = list(itertools.accumulate(changes))
        return totals.index(max(totals))

    def held_at(self, instant: int) -> Iterator[tuple[Holder, Holder | tuple[None, None], int]]:
        """Each value's holder and size, and the holder of an earlier view of the same storage, if any."""
        previous: dict[Flow, Holder] = {}
        for flow in self._flows:
            if flow.site.number <= instant <= self._last_use[flow]:
                storage = self._storage[flow]
                yield self._holder[flow], previous.get(storage, (None, None)), _nbytes(flow)
                previous[storage] = self._holder[flow]


def _nbytes(flow: Flow) -> int:
    pushes = [source.site for source in flow.site.inputs[1:] if source.site.primitive is push]
    if flow.type.dtype.kind == "stack" and pushes:
        return element_of(flow.type).nbytes * pushes[0].repeats // max(flow.site.repeats, 1)
    return flow.type.nbytes
