"""Decides which sites share a group, and which of their factors share a class."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from graphcell.ir.primitives.elementwise import add
from graphcell.ir.primitives.operators import port
from graphcell.parallel.disjoint_sets import DisjointSets
from graphcell.parallel.operators import Operator
from graphcell.parallel.recipes import WHOLE, Recipes, Slot, same_dims
from graphcell.parallel.sites import Flow, Network, Site
from graphcell.parallel.strategies import Pins

Terms = tuple[tuple[Slot, ...], str]  # the factors along which a value is partial, and how it combines


class Ties:
    def __init__(self, network: Network, recipes: Recipes, operators: Sequence[Operator], pins: Pins) -> None:
        self._links = recipes.links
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
        updated = set(network.inputs)
        for site in dict.fromkeys(network.outputs):  # a result stays where it is made
            if site not in updated and not site.inputs[0].site.recipe:
                self._tie(site, 0, site.inputs[0])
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
        for pair in self._meetings(site, operand, source, dims or same_dims(len(source.row))):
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
        if len(flow.uses) != 1:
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
