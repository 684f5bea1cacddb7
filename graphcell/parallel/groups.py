"""Ties sites into groups that are sharded by one decision, and finds what those decisions cost.

A group is an operator with its backward pass, or a run of cheap sites. The factors that meet inside it
form classes, and a *choice* gives each class some device axes. Grouping only narrows the choices:
wherever two layouts differ, inside a group too, the value is redistributed.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphcell.ir.factors import Factors
from graphcell.ir.primitives.collectives import Axes, extent
from graphcell.ir.primitives.elementwise import add
from graphcell.ir.primitives.operators import port
from graphcell.parallel.disjoint_sets import DisjointSets
from graphcell.parallel.layout import Layout, fitted, unordered
from graphcell.parallel.operators import Operator
from graphcell.parallel.sites import Flow, Network, Site
from graphcell.parallel.strategies import Pins

Choice = tuple[Axes, ...]  # for each class
Slot = tuple[int, int]  # a class, and the limit on its number of slices here
WHOLE: Slot = (-1, 1)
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
# For each dimension of a source: the dimension that it follows, and the limit on its slices.
Link = tuple[Flow, tuple[Slot, ...]]
Terms = tuple[tuple[Slot, ...], str]  # the factors along which a value is partial, and how it combines


class Grouping:
    """The groups of a network, in program order, and the frame of each site that has a layout."""

    def __init__(self, network: Network, operators: Sequence[Operator], pins: Pins) -> None:
        self.network = network
        self._links: dict[Flow, list[Link]] = {}
        self.groups: list[Group] = []
        self.group_of: dict[Site, Group] = {}
        self.frames: dict[Site, Frame] = {}
        ties = _Ties(self, operators, pins)
        for sites in ties.members():
            self._add_group(sites, ties, pins)
        self._add_edges()

    def links(self, flow: Flow) -> list[Link]:
        """The flows with layouts of their own that `flow` is made from: itself, unless it is a recipe."""
        site = flow.site
        if not site.recipe:
            return [(flow, _same_dims(len(flow.row)))]
        if flow not in self._links:
            slots = {factor: (dim, site.rule.limits[factor]) for dim, factor in enumerate(flow.row)}
            found = [
                (source, _through(dims, [slots.get(factor, WHOLE) for factor in row]))
                for operand, row in zip(site.inputs, site.rule.operands)
                for source, dims in self.links(operand)
            ]
            self._links[flow] = list(dict.fromkeys(found))
        return self._links[flow]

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
                for source, dims in self.links(operand):
                    yield source, View(_through(dims, view.dims))

    def _add_group(self, sites: list[Site], ties: _Ties, pins: Pins) -> None:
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


@functools.cache
def _same_dims(ndim: int) -> tuple[Slot, ...]:
    return tuple((dim, 0) for dim in range(ndim))


def _through(dims: Sequence[Slot], slots: Sequence[Slot]) -> tuple[Slot, ...]:
    """The slots of a source whose `dims` follow those of a value with these `slots`."""
    found = [(slots[dim][0], math.gcd(slots[dim][1], limit)) if dim >= 0 else WHOLE for dim, limit in dims]
    return tuple(WHOLE if limit == 1 else (number, limit) for number, limit in found)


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


class _Ties:
    """Decides which sites share a group, and which of their factors share a class."""

    def __init__(self, grouping: Grouping, operators: Sequence[Operator], pins: Pins) -> None:
        network, self._links = grouping.network, grouping.links
        self._all = network.sites
        # Each site numbers its factors from here, and has a spare one for the terms of a sum.
        self._first = list(itertools.accumulate((len(site.rule.limits) + 1 for site in self._all), initial=0))
        self._sites, self._factors = DisjointSets(len(self._all)), DisjointSets(self._first[-1])
        self._placed = [
            site for site in self._all if not site.recipe and (site.live or site.application or site in pins)
        ]
        self._passing: dict[Site, Terms] = {}
        self._owned: set[Site] = set()  # by an operator that is sharded as a unit
        self._closed = set(pins)  # their groups take in no cheap neighbours
        self._closed.update(s for s in self._placed if s.rule.contraction or s.rule.positions)
        self._tie_stacks()
        for operator in operators:
            if not operator.is_view or any(site in pins for site in operator.sites):
                self._tie_operator(operator)
        self._tie_partial_sums(network, pins)
        self._closed_groups = {self._sites.find(site.number) for site in self._closed}
        self._tie_cheap_neighbours()

    def members(self) -> list[list[Site]]:
        groups = defaultdict(list)
        for site in self._placed:
            groups[self._sites.find(site.number)].append(site)
        return list(groups.values())

    def is_open(self, site: Site) -> bool:
        return self._sites.find(site.number) not in self._closed_groups

    def slots(self, site: Site) -> tuple[tuple[Slot, ...], Terms]:
        """The site's factors, and those of the terms that pass through it, by the names of their classes."""
        find = self._factors.find
        own = tuple(
            [
                (find(n), limit) if limit != 1 else WHOLE
                for n, limit in enumerate(site.rule.limits, self._first[site.number])
            ]
        )
        if site not in self._passing:
            return own, ((), "")
        terms, combine = self._passing[site]
        return own, (tuple((find(number), limit) for number, limit in terms), combine)

    def _meetings(
        self, site: Site, operand: int, source: Flow, dims: tuple[Slot, ...]
    ) -> list[tuple[int, int]]:
        """The pairs of factors, of `source` and of `site`, that can be split together."""
        row, theirs = site.rule.operands[operand], source.site
        return [
            (self._first[theirs.number] + factor, self._first[site.number] + row[dim])
            for factor, (dim, limit) in zip(source.row, dims)
            if dim >= 0 and math.gcd(theirs.rule.limits[factor], limit, site.rule.limits[row[dim]]) > 1
        ]

    def _tie(self, site: Site, operand: int, source: Flow, dims: tuple[Slot, ...] | None = None) -> None:
        self._sites.union(site.number, source.site.number)
        for pair in self._meetings(site, operand, source, dims or _same_dims(len(source.row))):
            self._factors.union(*pair)

    def _sources(self, site: Site) -> Iterator[tuple[int, Flow, tuple[Slot, ...]]]:
        for operand, flow in enumerate(site.inputs):
            for source, dims in self._links(flow):
                yield operand, source, dims

    def _tie_stacks(self) -> None:
        """A stack cannot be redistributed."""
        for site in self._placed:
            for operand, flow in enumerate(site.inputs):
                if flow.type.dtype.kind == "stack" and not flow.site.recipe:
                    self._tie(site, operand, flow)

    def _tie_operator(self, operator: Operator) -> None:
        application = operator.application
        twins: dict[int, Flow] = {}
        sites = [site for site in operator.sites if site.application is application and not site.recipe]
        self._owned.update(sites)
        for site in sites:
            self._sites.union(site.number, sites[0].number)
            if site.primitive is port:
                self._tie(site, 0, twins.setdefault(site.params["index"], site.outputs[0]))
            for operand, source, dims in self._sources(site):
                if source.site.application is application:
                    self._tie(site, operand, source, dims)

    def _terms(self, flow: Flow) -> Terms | None:
        """How `flow` could be partial, if it has one reader that could leave it so."""
        site = flow.site
        if len(flow.uses) != 1 and not (site in self._passing and not site.params):
            return None
        first, limits = self._first[site.number], site.rule.limits
        reduced = tuple(
            (first + factor, limits[factor]) for factor in site.rule.reduced if limits[factor] > 1
        )
        return (reduced, site.rule.combine) if reduced else self._passing.get(site)

    def _tie_partial_sums(self, network: Network, pins: Pins) -> None:
        """Let partial values pass through views, and through sums that can then share one reduction."""
        linear = [site for site in self._placed if site.live and self._may_pass(site, pins)]
        sums = _shared_sums(linear, network)
        for site in self._placed:
            if site in sums:
                self._passing[site] = (((self._first[site.number + 1] - 1, 0),), "sum")
                self._closed.add(site)
        for site in linear:
            if site not in sums and len(site.inputs) == 1 and (terms := self._terms(site.inputs[0])):
                if site.is_view or terms[1] == "sum":
                    self._passing[site] = terms
                    self._tie(site, 0, site.inputs[0])
        for site in sums:
            for operand, flow in enumerate(site.inputs):
                if flow.site in sums:
                    self._tie(site, operand, flow)
                    self._factors.union(self._passing[site][0][0][0], self._passing[flow.site][0][0][0])

    def _may_pass(self, site: Site, pins: Pins) -> bool:
        if site.primitive is not port:
            return site.rule.linear and (site not in self._owned or len(site.inputs) == 1)
        if site in self._owned:
            return site.params["leaves"] and site.inputs[0].site in self._owned
        return site not in pins

    def _tie_cheap_neighbours(self) -> None:
        """Activations join activations, and a weight joins its optimizer's state and arithmetic."""
        find = self._sites.find
        batched = {
            find(site.number) for site in self._placed for flow in site.outputs if flow.batch is not None
        }
        for site in self._placed:
            if not site.live or not self.is_open(site):
                continue
            for operand, source, dims in self._sources(site):
                ours, theirs = find(site.number), find(source.site.number)
                if theirs in self._closed_groups or (ours in batched) != (theirs in batched):
                    continue
                is_same_value = source is site.inputs[operand] and not source.site.rule.reduced
                if (ours in batched or is_same_value) and self._meetings(site, operand, source, dims):
                    self._tie(site, operand, source, dims)


def _shared_sums(linear: list[Site], network: Network) -> set[Site]:
    """The additions that bring partial sums together: several of them, or one from each trip of a loop."""
    totals = {}  # the addition in a loop's body -> the junction that only it reads there
    for junction, inside in network.accumulators:
        total = junction.inputs[1].site
        readers = [site for site, _ in junction.outputs[0].uses if site.number in inside]
        if total.primitive is add and readers == [total]:
            totals[total] = junction
    terms: dict[Site, int] = {}
    sums: set[Site] = set()

    def count(flow: Flow) -> int:
        rule, readers = flow.site.rule, len(flow.uses) - (flow.site in sums)
        reduces = rule.combine == "sum" and any(rule.limits[factor] > 1 for factor in rule.reduced)
        return 0 if readers != 1 or flow.site.recipe else 1 if reduces else terms.get(flow.site, 0)

    for site in linear:
        terms[site] = sum(map(count, site.inputs))
        if site in totals and count(site.outputs[0]):
            terms[totals[site]] = terms[site]
            sums.add(totals[site])
    reaching = set(sums)
    for site in reversed(linear):
        (result,) = site.outputs
        if terms[site] > 1 or (count(result) and result.uses[0][0] in reaching):
            reaching.add(site)
    return sums | {site for site in reaching if len(site.inputs) > 1}
