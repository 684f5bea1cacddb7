"""Groups of sites that are sharded by one decision, and what those decisions cost.

A group is an operator with its backward pass, or a run of cheap sites. The factors that meet inside it
form classes, and a *choice* gives each class some device axes. Grouping only narrows the choices:
wherever two layouts differ, inside a group too, the value is redistributed.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphcell.ir.factors import Factors
from graphcell.ir.primitives.collectives import Axes, extent
from graphcell.parallel.layout import Layout, fitted, unordered
from graphcell.parallel.operators import Operator
from graphcell.parallel.recipes import WHOLE, Recipes, Slot, through
from graphcell.parallel.sites import Flow, Network, Site
from graphcell.parallel.strategies import Pins
from graphcell.parallel.ties import Ties

Choice = tuple[Axes, ...]  # for each class
_MOST_CLASSES = 5  # in a run of cheap sites


class View(NamedTuple):
    """A layout in terms of a group's classes."""

    dims: tuple[Slot, ...]
    partial: tuple[Slot, ...] = ()
    combine: str = ""


def axes_of(slot: Slot, choice: Choice) -> Axes:
    return fitted(choice[slot[0]], slot[1]) if slot[0] >= 0 and choice[slot[0]] else ()


@functools.lru_cache(maxsize=1 << 16)
def layout_of(view: View, choice: Choice) -> Layout:
    partial = unordered(axis for slot in view.partial for axis in axes_of(slot, choice))
    return Layout(
        tuple(axes_of(slot, choice) for slot in view.dims), partial, view.combine if partial else ""
    )


@dataclass(frozen=True, eq=False)
class Frame:
    """A site's rule in terms of its group's classes."""

    slots: tuple[Slot, ...]
    operands: tuple[View, ...]
    results: tuple[View, ...]


class Edge(NamedTuple):
    """A value that goes from a site of one group to a site of another, or of the same."""

    source: Group
    given: View
    target: Group
    wanted: View
    nbytes: int


@dataclass(eq=False)
class Group:
    limits: tuple[int, ...]  # the finest split of each class
    batch: int | None  # the class of the batch
    pinned: Choice | None = None
    work: Counter[tuple[Slot, ...]] = field(default_factory=Counter)  # operations, by what divides them
    edges: Counter[Edge] = field(default_factory=Counter)  # how often each runs in a step

    @property
    def unsplit(self) -> Choice:
        return ((),) * len(self.limits)

    def flops(self, choice: Choice) -> float:
        return sum(
            total / math.prod(extent(axes_of(slot, choice)) for slot in slots)
            for slots, total in self.work.items()
        )


Choices = dict[Group, Choice]


class Grouping:
    """The groups of a network, in program order, and the frame of each site that has a layout."""

    def __init__(self, network: Network, operators: Sequence[Operator], pins: Pins) -> None:
        self.network = network
        self._recipes = Recipes()
        self.groups: list[Group] = []
        self.group_of: dict[Site, Group] = {}
        self.frames: dict[Site, Frame] = {}
        ties = Ties(network, self._recipes, operators, pins)
        for sites in ties.members():
            self._add_group(sites, ties, pins)
        self._add_edges()

    def view(self, flow: Flow) -> View:
        return self.frames[flow.site].results[flow.index]

    def layout(self, flow: Flow, choices: Choices) -> Layout:
        return layout_of(self.view(flow), choices[self.group_of[flow.site]])

    def demands(self, site: Site) -> Iterator[tuple[Flow, View]]:
        """The flows that a site reads, and how it needs each."""
        for operand, view in zip(site.inputs, self.frames[site].operands):
            if not operand.site.recipe:
                yield operand, view
            else:
                for source, dims in self._recipes.links(operand):
                    yield source, View(through(dims, view.dims))

    def _add_group(self, sites: list[Site], ties: Ties, pins: Pins) -> None:
        found = [ties.slots(site) for site in sites]
        limits: dict[int, int] = {}
        uses: Counter[int] = Counter()
        for (slots, (pending, _)), count in Counter(found).items():
            for root, limit in slots + pending:
                if limit != 1:
                    limits[root] = math.lcm(limits.get(root, 1), limit)
                    uses[root] += count
        if len(limits) > _MOST_CLASSES and ties.is_open(sites[0]):
            kept = dict(uses.most_common(_MOST_CLASSES))
            limits = {root: limit for root, limit in limits.items() if root in kept}
        numbers = {root: number for number, root in enumerate(limits)}
        group = Group(tuple(limits.values()), None)
        batches: Counter[int] = Counter()
        for site, (slots, (pending, combine)) in zip(sites, found):
            local = [
                (numbers[root], limit) if limit != 1 and root in numbers else WHOLE
                for root, limit in slots + pending
            ]
            frame = self.frames[site] = _frame(site.rule, tuple(local), combine)
            self.group_of[site] = group
            if site.live and site.rule.flops:
                group.work[frame.slots] += site.rule.flops * site.repeats
            for flow, view in zip(site.inputs or site.outputs, frame.operands):
                if flow.batch is not None and view.dims[flow.batch] != WHOLE:
                    batches[view.dims[flow.batch][0]] += 1
        group.batch = max(batches, key=batches.__getitem__, default=None)
        pinned = [zip(self.frames[site].results[0].dims, pins[site].dims) for site in sites if site in pins]
        if pinned or not limits:
            axes = {number: axes for (number, _), axes in itertools.chain(*pinned)}
            group.pinned = tuple(axes.get(number, ()) for number in range(len(limits)))
        self.groups.append(group)

    def _add_edges(self) -> None:
        seen = set()
        for site in self.network.live_sites():
            if site.recipe:
                continue
            target = self.group_of[site]
            for flow, wanted in self.demands(site):
                source, given = self.group_of[flow.site], self.frames[flow.site].results[flow.index]
                if not (given.dims or given.partial) or (source is target and given == wanted):
                    continue
                if (flow, target, wanted) not in seen:  # a value is redistributed once for all who agree
                    seen.add((flow, target, wanted))
                    edge = Edge(source, given, target, wanted, flow.type.nbytes)
                    for group in {source, target}:
                        group.edges[edge] += max(site.repeats, flow.site.repeats)


@functools.lru_cache(maxsize=1 << 14)
def _frame(rule: Factors, slots: tuple[Slot, ...], combine: str) -> Frame:
    """`slots` has one entry per factor, and then those along which partial values pass through."""
    # One device axis cannot cut two factors of a site.
    numbers = [number for number, _ in slots]
    slots = tuple(slot if numbers.index(slot[0]) == i else WHOLE for i, slot in enumerate(slots))
    count = len(rule.limits)
    passing = tuple(slot for slot in slots[count:] if slot != WHOLE)
    reduced = tuple(slots[factor] for factor in rule.reduced if slots[factor] != WHOLE)

    def view(row: tuple[int, ...], partial: tuple[Slot, ...]) -> View:
        return View(
            tuple(slots[factor] for factor in row), partial, (combine or rule.combine) if partial else ""
        )

    operands = tuple(
        view(row, reduced if i in rule.addends else passing) for i, row in enumerate(rule.operands)
    )
    return Frame(slots[:count], operands, tuple(view(row, passing + reduced) for row in rule.results))
