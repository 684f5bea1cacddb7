"""Choices without a search: data parallelism, and spreading given strategies to their neighbours."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator

from graphcell.ir.primitives.collectives import Axes, Axis, extent
from graphcell.parallel.groups import Choice, Choices, Group, Grouping, View, layout_of
from graphcell.parallel.layout import Layout, are_independent, fitted
from graphcell.parallel.redistribution import Router

_SWEEPS = 2


def split_batch(groups: Iterable[Group], devices: int) -> Choices:
    """Data parallelism, for those groups that have a batch."""
    return {
        group: tuple(
            fitted((Axis(1, devices),), limit) if number == group.batch else ()
            for number, limit in enumerate(group.limits)
        )
        for group in groups
        if group.batch is not None and group.pinned is None
    }


def propagate(grouping: Grouping, router: Router, given: Choices, weights: Collection[Group]) -> Choices:
    """Complete the pinned and `given` choices. `weights` follow their consumers, and lead nobody."""
    fixed = {group: group.pinned for group in grouping.groups if group.pinned is not None} | given
    choices = dict(fixed)

    def spread(decided: Iterable[Group]) -> None:
        frontier = deque(decided)
        while frontier:
            for edge in frontier.popleft().edges:
                for group in (edge.target, edge.source):
                    if group not in choices and group not in weights:
                        choices[group] = best_choice(group, choices, router)
                        frontier.append(group)

    spread([group for group, choice in fixed.items() if any(choice)])
    # An operator that is held whole leads too. An input that arrives whole can be sliced for nothing.
    inputs = {grouping.group_of[site] for site in grouping.network.inputs}
    spread([group for group in fixed if group.limits and group not in inputs])
    unreached = split_batch([group for group in grouping.groups if group not in choices], router.devices)
    choices |= unreached
    spread(unreached)
    free = [group for group in grouping.groups if group not in fixed and group not in unreached]
    for _ in range(_SWEEPS):
        for group in sorted(free, key=weights.__contains__):
            choices[group] = best_choice(group, choices, router)
    return choices


def best_choice(group: Group, choices: Choices, router: Router) -> Choice:
    """The choice that needs the least redistribution to the neighbours that have made theirs."""
    inner = []
    outer: Counter[tuple[View, Layout, bool, int]] = Counter()
    for edge, repeats in group.edges.items():
        if edge.source is edge.target:
            inner.append((edge, repeats))
        elif (other := edge.source if edge.target is group else edge.target) in choices:
            is_input = other is edge.source
            ours, theirs = (edge.wanted, edge.given) if is_input else (edge.given, edge.wanted)
            key = (ours, layout_of(theirs, choices[other]), is_input, edge.nbytes)
            outer[key] += repeats

    def transfers(choice: Choice) -> Iterator[tuple[Layout, Layout, int, int]]:
        for edge, repeats in inner:
            yield layout_of(edge.given, choice), layout_of(edge.wanted, choice), edge.nbytes, repeats
        for (view, theirs, is_input, nbytes), repeats in outer.items():
            ours = layout_of(view, choice)
            yield (theirs, ours, nbytes, repeats) if is_input else (ours, theirs, nbytes, repeats)

    def rank(choice: Choice) -> tuple[float, float, int]:
        moving, total = 0.0, group.flops(choice) / router.cluster.flops
        for source, target, nbytes, repeats in transfers(choice):
            # Merging partial results is the price of an operator's split, and no redistribution.
            moving += repeats * router.seconds(Layout(source.dims), Layout(target.dims), nbytes)
            total += repeats * router.seconds(source, target, nbytes)
        return moving, total, -math.prod(map(extent, choice))

    wishes = list(dict.fromkeys(_wish(view, layout) for view, layout, *_ in outer))
    candidates = [group.unsplit, choices.get(group, group.unsplit)]
    for wish in wishes:
        candidates += [_granted(group, [wish]), _granted(group, [wish, *wishes])]
    distinct = list(dict.fromkeys(candidates))
    return min(distinct, key=rank) if len(distinct) > 1 else distinct[0]


Wish = tuple[tuple[int, Axes], ...]


def _wish(view: View, layout: Layout) -> Wish:
    """The axes that classes need for `view` to be a neighbour's `layout`."""
    pairs = list(zip(view.dims, layout.dims))
    if len(view.partial) == 1 and view.combine == layout.combine:
        pairs.append((view.partial[0], layout.partial))
    return tuple((number, fitted(axes, limit)) for (number, limit), axes in pairs if number >= 0 and axes)


def _granted(group: Group, wishes: list[Wish]) -> Choice:
    """Grant wishes in order, as far as they are compatible."""
    choice = list(group.unsplit)
    for wish in wishes:
        for number, axes in wish:
            if not choice[number] and are_independent(sum(choice, axes)):
                choice[number] = axes
    return tuple(choice)
