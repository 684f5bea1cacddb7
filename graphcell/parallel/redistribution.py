"""The cheapest way from one layout to another, as a shortest path over the layouts between them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from graphcell.ir.primitives.collectives import Axes
from graphcell.parallel.cluster import Cluster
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


class Router:
    """Finds and remembers routes on one cluster."""

    def __init__(self, cluster: Cluster, devices: int) -> None:
        self.cluster, self.devices = cluster, devices
        self.route = functools.cache(self._route)
        self._options = functools.cache(self._find_options)

    def seconds(self, source: Layout, target: Layout, nbytes: int) -> float:
        return 0.0 if source == target else self.route(source, target, nbytes).seconds(nbytes)

    def _route(self, source: Layout, target: Layout, nbytes: int) -> Route:
        options = self._options(source, target)
        if options is None:
            whole = replicated(len(source.dims))
            there, back = self.route(source, whole, nbytes), self.route(whole, target, nbytes)
            return Route(there.moves + back.moves, there.latency, there.per_byte)
        return options if isinstance(options, Route) else _shortest(options, nbytes)

    def _find_options(self, source: Layout, target: Layout) -> Any:
        """The graph of ways, or the route if it is the same at any size, or None if they share no grid."""
        import networkx

        strides = cuts(source.axes + target.axes)
        if strides is None:
            return None
        start, end = (
            Layout(tuple(refined(axes, strides) for axes in layout.dims), refined(layout.partial, strides))
            for layout in (source, target)
        )
        # Terms that both ends leave unmerged play no part.
        kept = set(start.partial) & set(end.partial) if source.combine == target.combine else set()
        start = Layout(start.dims, tuple(axis for axis in start.partial if axis not in kept))
        goal = Layout(end.dims)
        graph = networkx.DiGraph(start=start)
        pending = [start]
        while pending:
            here = pending.pop()
            for move, there in _moves(here, goal):
                if there not in graph:
                    pending.append(there)
                graph.add_edge(here, there, step=self._priced(move, here))
        zeroed = unordered(set(end.partial) - kept)
        graph.add_edge(goal, "end", step=Route((Move("zero", zeroed),) if zeroed else ()))
        smallest = _shortest(graph, 1)
        is_chain = graph.number_of_edges() < len(graph)
        return smallest if is_chain or smallest == _shortest(graph, 1 << 50) else graph

    def _priced(self, move: Move, operand: Layout) -> Route:
        if move.kind == "slice":
            return Route((move,))
        latency, per_byte = self.cluster.price(move.kind, move.group, self.devices)
        return Route((move,), latency, per_byte / operand.slices)


def _shortest(graph: Any, nbytes: int) -> Route:
    import networkx

    def weight(here: Layout, there: Layout, edge: dict[str, Route]) -> float:
        # Of two routes that take equally long, the one with fewer moves wins.
        return edge["step"].seconds(nbytes) + (edge["step"].per_byte > 0) * 1e-9 * scale + 1e-12 * scale

    scale = max(step.seconds(nbytes) for *_, step in graph.edges(data="step")) or 1.0
    path = networkx.dijkstra_path(graph, graph.graph["start"], "end", weight)
    moves, latencies, rates = zip(*(graph[here][there]["step"] for here, there in itertools.pairwise(path)))
    return Route(tuple(itertools.chain(*moves)), sum(latencies), sum(rates))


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
