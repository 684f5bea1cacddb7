"""The cheapest way from one layout to another, as a shortest path over the layouts between them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from graphcell.ir.primitives.collectives import Axes
from graphcell.parallel.cluster import Cluster, price
from graphcell.parallel.layout import Layout, cuts, joined, refined, replicated, unordered


class Move(NamedTuple):
    """A collective over `group`, or one of two local moves.

    "slice" keeps the device's own part. "zero" makes a value partial: all but the first device forget it.
    """

    kind: str
    group: Axes
    gathers: int = -1  # the dimension that grows
    splits: int = -1  # the dimension that shrinks


class Route(NamedTuple):
    moves: tuple[Move, ...] = ()
    latency: float = 0.0
    per_byte: float = 0.0  # seconds for each byte of the whole tensor

    def seconds(self, nbytes: float) -> float:
        return self.latency + self.per_byte * nbytes


Ways = dict[Layout, dict[Layout, Route]]  # from each layout, the next ones; the first is the start
_END = Layout((), combine="end")


class Router:
    """Finds and remembers routes on one cluster."""

    def __init__(self, cluster: Cluster, devices: int) -> None:
        self.cluster, self.devices = cluster, devices
        self.route = functools.cache(self._route)
        self._options = functools.cache(self._find_options)
        self._price = functools.cache(functools.partial(price, cluster))

    def seconds(self, source: Layout, target: Layout, nbytes: int) -> float:
        return 0.0 if source == target else self.route(source, target, nbytes).seconds(nbytes)

    def _route(self, source: Layout, target: Layout, nbytes: int) -> Route:
        # Dimensions that stay as they are only make the tensor smaller, so many pairs share one search.
        changing = sorted((a, b, dim) for dim, (a, b) in enumerate(zip(source.dims, target.dims)) if a != b)
        start = source._replace(dims=tuple(a for a, _, _ in changing))
        end = target._replace(dims=tuple(b for _, b, _ in changing))
        share = start.slices / source.slices
        if cuts(start.axes + end.axes) is None:  # no grid has both, so gather and then slice
            whole = replicated(len(changing))
            legs = [self._options(start, whole), self._options(whole, end)]
        else:
            legs = [self._options(start, end)]
        found = _chained(leg if isinstance(leg, Route) else _shortest(leg, nbytes * share) for leg in legs)
        dims = [*[dim for _, _, dim in changing], -1]
        moves = [
            Move(kind, group, dims[gathers], dims[splits]) for kind, group, gathers, splits in found.moves
        ]
        return Route(tuple(moves), found.latency, found.per_byte * share)

    def _find_options(self, source: Layout, target: Layout) -> Any:
        """The graph of the ways between two layouts, or the route if it is the same at any size."""
        ways = self._ways(source, target)
        if all(len(steps) == 1 for steps in ways.values()):
            return _chained(step for steps in ways.values() for step in steps.values())
        start, goal = next(iter(ways)), Layout(target.dims)
        if len({*source.axes, *target.axes}) == 1 and goal in ways[start]:  # nothing to do in stages
            return _chained([ways[start][goal], ways[goal][_END]])
        import networkx

        graph = networkx.DiGraph(start=start)
        graph.add_edges_from((a, b, {"step": step}) for a, steps in ways.items() for b, step in steps.items())
        smallest = _shortest(graph, 1)
        return smallest if smallest == _shortest(graph, 1 << 50) else graph

    def _ways(self, source: Layout, target: Layout) -> Ways:
        strides = cuts(source.axes + target.axes)
        assert strides is not None
        start, end = (
            Layout(tuple(refined(axes, strides) for axes in layout.dims), refined(layout.partial, strides))
            for layout in (source, target)
        )
        # Terms that both ends leave unmerged play no part.
        kept = set(start.partial) & set(end.partial) if source.combine == target.combine else set()
        goal, zeroed = Layout(end.dims), unordered(set(end.partial) - kept)
        ways: Ways = {}
        pending = [Layout(start.dims, tuple(axis for axis in start.partial if axis not in kept))]
        while pending:
            if (here := pending.pop()) not in ways:
                ways[here] = {there: self._priced(move, here) for move, there in _moves(here, goal)}
                pending += ways[here]
        ways[goal] = {_END: Route((Move("zero", zeroed),) if zeroed else ())}
        return ways

    def _priced(self, move: Move, operand: Layout) -> Route:
        if move.kind == "slice":
            return Route((move,))
        latency, per_byte = self._price(move.kind, move.group, self.devices)
        return Route((move,), latency, per_byte / operand.slices)


def _chained(routes: Iterable[Route]) -> Route:
    moves, latencies, rates = zip(*routes)
    return Route(tuple(itertools.chain(*moves)), sum(latencies), sum(rates))


def _shortest(graph: Any, nbytes: float) -> Route:
    import networkx

    def weight(here: Layout, there: Layout, edge: dict[str, Route]) -> float:
        # Of two routes that take equally long, the one with fewer moves wins.
        return edge["step"].seconds(nbytes) + (1e-9 if edge["step"].per_byte else 1e-12) * scale

    scale = max(step.seconds(nbytes) for *_, step in graph.edges(data="step")) or 1.0
    path = networkx.dijkstra_path(graph, graph.graph["start"], _END, weight)
    return _chained(graph[here][there]["step"] for here, there in itertools.pairwise(path))


def _moves(here: Layout, goal: Layout) -> Iterator[tuple[Move, Layout]]:
    """The moves that lead towards `goal`: a dimension sheds the axes it must lose, then gains its own."""

    def after(changes: dict[int, Axes], merged: Axes = ()) -> Layout:
        dims = tuple(changes.get(dim, axes) for dim, axes in enumerate(here.dims))
        return Layout(dims, tuple(axis for axis in here.partial if axis not in merged))

    for dim, (axes, wanted) in enumerate(zip(here.dims, goal.dims)):
        if axes != wanted[: len(axes)]:
            for keep in range(len(axes)):
                yield Move("all_gather", joined(axes[keep:]), gathers=dim), after({dim: axes[:keep]})
            continue
        for stop in range(len(axes) + 1, len(wanted) + 1):
            gained, grown = wanted[len(axes) : stop], {dim: wanted[:stop]}
            if set(gained).isdisjoint(here.axes):
                yield Move("slice", joined(gained), splits=dim), after(grown)
            elif set(gained) <= set(here.partial):
                yield Move("reduce_scatter", joined(gained), splits=dim), after(grown, gained)
            for other, held in enumerate(here.dims):
                if held[-len(gained) :] == gained:
                    move = Move("all_to_all", joined(gained), gathers=other, splits=dim)
                    yield move, after(grown | {other: held[: -len(gained)]})
    for merged in dict.fromkeys([here.partial, tuple(a for a in here.partial if a not in goal.axes)]):
        if merged:
            yield Move("all_reduce", unordered(merged)), after({}, merged)
