"""The fastest choices that fit in memory, by an integer program over the groups."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphcell.ir.primitives.collectives import Axes, Axis, extent
from graphcell.parallel.footprint import Footprint
from graphcell.parallel.groups import Choice, Choices, Group, Grouping, View, layout_of
from graphcell.parallel.integer_program import Costs, Problem, Solution
from graphcell.parallel.layout import Layout, joined
from graphcell.parallel.propagation import best_choice
from graphcell.parallel.redistribution import Router

if TYPE_CHECKING:
    from graphcell.parallel.plans import Plan

_MOST_GROUPS = 120  # beyond this, repeated layers share their choices
_MOST_PAIRS = 40_000  # of candidates; beyond this, the devices form grids of two axes only
_ATTEMPTS = (8, 3)  # to meet a memory limit, for small and for large networks


class _Term(NamedTuple):
    """A cost that depends on two layouts: one in the first group of a pair, and one in the second."""

    first: View
    second: View
    nbytes: int
    kind: str  # "move" redistributes, "free" forbids that, "held" takes memory, and "copy" may
    instant: int = 0  # at which memory is taken, from 1


class Search:
    def __init__(
        self, grouping: Grouping, router: Router, start: Choices, followers: Collection[Group]
    ) -> None:
        """The result is no slower than `start`. `followers` must hold what their first consumer needs."""
        self._grouping, self._router, self._start = grouping, router, start
        self._is_large = sum(group.pinned is None for group in grouping.groups) > _MOST_GROUPS
        self._variable = _variables(grouping.groups, followers, _MOST_GROUPS)
        self._leaders: list[Group] = []  # the first group of each variable
        self._terms: dict[tuple[int, int], Counter[_Term]] = defaultdict(Counter)
        self._work: dict[int, Group] = {}
        for group in grouping.groups:
            if self._variable[group] == len(self._leaders):
                self._leaders.append(group)
            total = self._work.setdefault(self._variable[group], Group(group.limits, None))
            total.work.update(group.work)
            leaving = [(edge, count) for edge, count in group.edges.items() if edge.source is group]
            for edge, count in leaving:
                self._add(group, edge.target, _Term(edge.given, edge.wanted, edge.nbytes, "move"), count)
            consumers = [edge for edge, _ in leaving if edge.target is not group and edge.given.dims]
            if group in followers and consumers:
                edge = consumers[0]
                self._add(group, edge.target, _Term(edge.given, edge.wanted, edge.nbytes, "free"), 1)
        self._instants = 0

    def best_plan(self, finish: Callable[[Choices], Plan], limit: float | None) -> Plan:
        """The fastest plan within `limit`, or failing that the leanest. `finish` measures a candidate."""
        if all(group.pinned is not None for group in self._leaders):
            return finish(self._start)
        found = finish(self._choices(self._solve(None))) if limit is None else self._fitting(finish, limit)
        if self._is_large and found.peak_memory <= (limit or math.inf):
            return found
        # The program only approximates the measured costs, and a small network is quick to measure.
        plans = found, finish(self._start)
        return min(plans, key=lambda plan: (max(plan.peak_memory, limit or math.inf), plan.step_time))

    def _fitting(self, finish: Callable[[Choices], Plan], limit: float) -> Plan:
        """The program sees memory only at a few instants, and not all of it. So a plan that turns out
        too large adds the instant of its peak, and lowers the budget."""
        footprint = Footprint(self._grouping)
        for instant in footprint.likely_peaks():
            self._watch(footprint, instant)
        budget, attempts = limit, _ATTEMPTS[self._is_large]
        for attempt in range(1, attempts + 1):
            solution = self._solve(budget)
            if solution is None:
                break
            plan = finish(self._choices(solution))
            if plan.peak_memory <= limit:
                return plan
            self._watch(footprint, plan._peak_site)
            unseen = plan.peak_memory - solution.memory
            budget = min(budget, solution.memory * (1 - 1e-4), limit - unseen * attempt / (attempts - 1))
        # From scratch, so that the memory that this reports does not depend on the limit.
        self._forget_instants()
        for instant in footprint.likely_peaks():
            self._watch(footprint, instant)
        return finish(self._choices(self._solve(None, leanest=True)))

    def _add(self, source: Group, target: Group, term: _Term, count: int) -> None:
        a, b = self._variable[source], self._variable[target]
        self._terms[a, b][term] += count

    def _watch(self, footprint: Footprint, instant: int) -> None:
        self._instants += 1
        for (group, view), (other, other_view), nbytes in footprint.held_at(instant):
            kind = "held" if other is None else "copy"
            self._add(group, other or group, _Term(view, other_view or view, nbytes, kind, self._instants), 1)

    def _forget_instants(self) -> None:
        self._instants = 0
        for pair, terms in self._terms.items():
            self._terms[pair] = Counter({term: count for term, count in terms.items() if not term.instant})

    def _choices(self, solution: Solution | None) -> Choices:
        if solution is None:  # the solver gave up
            return self._start
        choices = {group: solution.picks[variable] for group, variable in self._variable.items()}
        # It takes no time to slice an input that is only read, but it need not be held whole.
        for group in choices:
            if group.pinned is None and all(edge.source is group is not edge.target for edge in group.edges):
                options = [choices[group], best_choice(group, choices, self._router)]
                choices[group] = max(options, key=lambda choice: math.prod(map(extent, choice)))
        return choices

    def _solve(self, budget: float | None, leanest: bool = False) -> Solution | None:
        """The best solution on any grid. Relaxations come first, since their bounds rule most grids out."""
        problems = [Problem(self._costs(candidates), budget, leanest) for candidates in self._candidates()]
        best: Solution | None = None
        for problem in sorted(problems, key=lambda problem: problem.bound):
            if problem.bound < (math.inf if best is None else best.objective * (1 - problem.gap)):
                found = problem.solve()
                if found is not None and (best is None or found.objective < best.objective):
                    best = found
        return best

    def _candidates(self) -> Iterator[list[list[Choice]]]:
        """For each grid, each variable's choices."""

        def on(grid: Axes) -> list[list[Choice]]:
            return [
                [group.pinned]
                if group.pinned is not None
                else list(dict.fromkeys([self._start[group], *_assignments(group, grid)]))
                for group in self._leaders
            ]

        devices = self._router.devices
        finest = _prime_grid(devices)
        if len(finest) <= 4:
            candidates = on(finest)
            pairs = {tuple(sorted(pair)) for pair in self._terms if pair[0] != pair[1]}
            if (
                len(finest) <= 2
                or sum(len(candidates[a]) * len(candidates[b]) for a, b in pairs) <= _MOST_PAIRS
            ):
                yield candidates
                return
        for inner in range(2, devices):
            if devices % inner == 0:
                yield on((Axis(inner, devices // inner), Axis(1, inner)))

    def _costs(self, candidates: list[list[Choice]]) -> Costs:
        """Row 0 of each table is seconds, and row i is the bytes held at the ith instant."""
        costs = Costs(candidates, 1 + self._instants)
        for variable, work in self._work.items():
            costs.single[variable][0] += [
                work.flops(choice) / self._router.cluster.flops for choice in candidates[variable]
            ]
        for (a, b), terms in self._terms.items():
            for term, count in terms.items():
                firsts = [layout_of(term.first, choice) for choice in candidates[a]]
                seconds = [layout_of(term.second, choice) for choice in candidates[b]]
                if a == b:
                    costs.single[a][term.instant] += [
                        count * self._price(term, *pair) for pair in zip(firsts, seconds)
                    ]
                    continue
                (first, i), (second, j) = _distinct(firsts), _distinct(seconds)
                table = np.array([[count * self._price(term, x, y) for y in second] for x in first])
                costs.add_pair(a, b, term.instant, table[np.ix_(i, j)])
        return costs

    def _price(self, term: _Term, first: Layout, second: Layout) -> float:
        if term.instant:
            return term.nbytes / first.slices if term.kind == "held" or first.slices != second.slices else 0
        seconds = self._router.seconds(first, second, term.nbytes)
        return math.inf if term.kind == "free" and seconds else seconds


def _distinct(items: list[Layout]) -> tuple[list[Layout], list[int]]:
    numbers: dict[Layout, int] = {}
    indices = [numbers.setdefault(item, len(numbers)) for item in items]
    return list(numbers), indices


def _prime_grid(devices: int) -> Axes:
    axes, stride = [], 1
    while stride < devices:
        size = next(n for n in itertools.count(2) if devices // stride % n == 0)
        axes.append(Axis(stride, size))
        stride *= size
    return tuple(reversed(axes))


def _assignments(group: Group, grid: Axes) -> Iterator[Choice]:
    """Every way to give each axis of the grid to one class, or to none."""
    classes = range(len(group.limits))
    for owners in itertools.product([None, *classes], repeat=len(grid)):
        choice = tuple(joined(axis for axis, owner in zip(grid, owners) if owner == n) for n in classes)
        if all(limit % extent(axes) == 0 for limit, axes in zip(group.limits, choice)):
            yield choice


def _variables(groups: list[Group], followers: Collection[Group], most: int) -> dict[Group, int]:
    """Numbers the groups. In a large network, those that look alike in like surroundings share a number."""

    def numbered(key: Callable[[Group], Hashable]) -> dict[Group, int]:
        numbers: dict[Hashable, int] = {}
        return {
            group: numbers.setdefault(
                (group.limits, group.pinned) if group.pinned is not None else key(group), len(numbers)
            )
            for group in groups
        }

    def surroundings(group: Group) -> Hashable:
        edges = {(found[edge.source], edge.given, found[edge.target], edge.wanted) for edge in group.edges}
        return found[group], frozenset(edges)

    if sum(group.pinned is None for group in groups) <= most:
        return numbered(id)
    found = numbered(
        lambda group: (group.limits, group.batch, group in followers, frozenset(group.work.items()))
    )
    if len(set(found.values())) < most // 5:  # layers that are all alike may do best to alternate
        turns: dict[int, Iterator[int]] = defaultdict(itertools.count)
        found = numbered(lambda group: (found[group], next(turns[found[group]]) % 2))
    while True:
        finer = numbered(surroundings)
        if not max(found.values()) < max(finer.values()) < most:
            return found
        found = finer
