"""A graph as the planner sees it: sites that compute, and flows between them, regions included."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from graphcell.ir.factors import Factors, aligned, split_shape, unsplit
from graphcell.ir.graph import Graph, Node, trace
from graphcell.ir.origin import UNKNOWN, Origin, calling_line
from graphcell.ir.primitive import Params, Primitive, at
from graphcell.ir.primitives.collectives import REFERENCES
from graphcell.ir.primitives.control import cond, custom_vjp, while_
from graphcell.ir.primitives.elementwise import convert, copy, stop_gradient
from graphcell.ir.primitives.operators import Application, port
from graphcell.ir.primitives.sources import iota
from graphcell.ir.primitives.storage import barrier
from graphcell.ir.primitives.views import broadcast, reshape
from graphcell.ir.types import TensorType

_LONGEST_RECIPE = 24


@dataclass(eq=False, slots=True)
class Flow:
    """A value."""

    type: TensorType
    site: Site
    index: int  # among the results of its site
    uses: list[tuple[Site, int]] = field(default_factory=list)  # the live sites and operands that read it
    batch: int | None = None  # the dimension that comes from the arguments' first
    counts: int | None = None  # the dimension along which it is an `iota`

    @property
    def row(self) -> tuple[int, ...]:
        """The factors of its dimensions, in its site's rule."""
        return self.site.rule.results[self.index]


@dataclass(eq=False, slots=True)
class Site:
    """A node, or a junction: a `copy` where values enter or leave the graph or a region, in one layout."""

    primitive: Primitive
    params: Params
    origin: Origin
    rule: Factors
    inputs: list[Flow]
    number: int  # in program order
    repeats: int  # how often it runs in a step
    outputs: list[Flow] = field(default_factory=list)
    application: Application | None = None
    live: bool = False
    # Constants, broadcasts and what is made from them alone have no layout of their own: each consumer
    # makes its part from the recipe. This is the length of that recipe, and 0 for other sites.
    recipe: int = 0

    @property
    def is_view(self) -> bool:
        """Its result is its operand's storage, if their layouts agree."""
        return self.rule.linear and not self.rule.flops


@dataclass(frozen=True)
class Region:
    items: list[Item]
    outputs: list[Flow]


@dataclass(frozen=True)
class Branch:
    condition: Flow
    then: Region
    otherwise: Region
    results: list[Site]
    origin: Origin
    number: int  # of its last site


@dataclass(frozen=True)
class Loop:
    carried: list[Site]
    test: Region
    body: Region
    trips: int | None
    origin: Origin
    number: int  # of its last site


Item = Site | Branch | Loop


class Network:
    """The sites of a graph. Those that no result needs are kept, since their strategies are checked too."""

    def __init__(self, graph: Graph, arguments: Iterable[int], updates: Mapping[int, int]) -> None:
        self._caller = calling_line()
        self.sites: list[Site] = []
        self.accumulators: list[tuple[Site, range]] = []  # each carried junction, and its loop's sites
        self._roots: list[Site] = []
        self.inputs = [self._junction(var.type, [], UNKNOWN, 1) for var in graph.inputs]
        for position in arguments:
            self.inputs[position].outputs[0].batch = 0 if graph.inputs[position].shape else None
        self.main = self._region(graph, [site.outputs[0] for site in self.inputs], 1)
        # An update goes back to its input's junction, so it has the same layout.
        self.outputs = [
            self.inputs[updates[position]]
            if position in updates
            else self._junction(flow.type, [], UNKNOWN, 1)
            for position, flow in enumerate(self.main.outputs)
        ]
        for site, flow in zip(self.outputs, self.main.outputs):
            site.inputs.append(flow)
        self._mark_live([*self.inputs, *self.outputs, *self._roots])

    def located(self, origin: Origin) -> Origin:
        """A net of graphcell's own layers has no line of the user's, but for the one that plans it."""
        line = origin if origin.file else self._caller
        return replace(origin, file=line.file, line=line.line, function=line.function)

    def live_sites(self) -> Iterator[Site]:
        return (site for site in self.sites if site.live)

    def _junction(self, type: TensorType, inputs: list[Flow], origin: Origin, repeats: int) -> Site:
        site = Site(copy, {}, origin, aligned(split_shape(type), 2), inputs, len(self.sites), repeats)
        site.application = origin.operator
        batch = next((flow.batch for flow in inputs if flow.batch is not None), None)
        site.outputs.append(Flow(type, site, 0, batch=batch))
        self.sites.append(site)
        return site

    def _region(self, graph: Graph, arguments: Sequence[Flow], repeats: int) -> Region:
        flows = dict(zip(graph.inputs, arguments, strict=True))
        items: list[Item] = []
        for node in graph.nodes:
            results = self._node(node, [flows[var] for var in node.inputs], repeats, items)
            flows.update(zip(node.outputs, results))
        return Region(items, [flows[var] for var in graph.outputs])

    def _node(self, node: Node, operands: list[Flow], repeats: int, items: list[Item]) -> Sequence[Flow]:
        primitive = node.primitive
        if primitive in (copy, stop_gradient, custom_vjp):
            return operands
        if primitive is cond:
            return self._branch(node, operands, repeats, items)
        if primitive is while_:
            return self._loop(node, operands, repeats, items)
        if primitive in REFERENCES:
            raise RuntimeError(
                f"{node.origin.operator or primitive.name} cannot be part of a plan, which inserts its own "
                f"collectives. Use data_parallel or hybrid_parallel mode.\n  {self.located(node.origin)}"
            )
        types = [flow.type for flow in operands]
        rule = primitive.factors(*types, **node.params) if primitive.factors else None
        if rule is None and primitive.decompose is not None:
            inlined = self._region(_decomposed(node), operands, repeats)
            items += inlined.items
            return inlined.outputs
        rule = rule or unsplit(types, [var.type for var in node.outputs], "any axis")
        for operand, factor in rule.positions:
            flow, table = operands[operand], dict(zip(rule.operands[0], types[0].shape))
            if flow.counts is not None and flow.type.shape[flow.counts] == table[factor]:
                other = rule.operands[operand][flow.counts]
                rule = rule if other in table else rule.identifying(factor, other)
        site = Site(primitive, node.params, node.origin, rule, operands, len(self.sites), repeats)
        site.outputs = [Flow(var.type, site, index) for index, var in enumerate(node.outputs)]
        _describe(site)
        self.sites.append(site)
        items.append(site)
        if primitive.effect:
            self._roots.append(site)
        return site.outputs

    def _branch(self, node: Node, operands: list[Flow], repeats: int, items: list[Item]) -> list[Flow]:
        then, otherwise = (
            self._region(node.params[side], operands[1:], repeats) for side in ("then", "otherwise")
        )
        results = [
            self._junction(a.type, [a, b], node.origin, repeats)
            for a, b in zip(then.outputs, otherwise.outputs)
        ]
        self._roots.append(self._junction(operands[0].type, operands[:1], node.origin, repeats))
        items.append(Branch(operands[0], then, otherwise, results, node.origin, len(self.sites) - 1))
        return [site.outputs[0] for site in results]

    def _loop(self, node: Node, operands: list[Flow], repeats: int, items: list[Item]) -> list[Flow]:
        junctions = [self._junction(flow.type, [flow], node.origin, repeats) for flow in operands]
        carried, trips, first = junctions[: len(node.outputs)], node.params["trips"], len(self.sites)
        entering, inside = [site.outputs[0] for site in junctions], repeats * (1 if trips is None else trips)
        test, body = (self._region(node.params[part], entering, inside) for part in ("test", "body"))
        self._roots.append(self._junction(test.outputs[0].type, test.outputs[:], node.origin, inside))
        for site, flow in zip(carried, body.outputs):
            site.inputs.append(flow)
            if site.outputs[0].batch is None:
                site.outputs[0].batch = flow.batch
            self.accumulators.append((site, range(first, len(self.sites))))
        items += [
            *junctions[len(carried) :],
            Loop(carried, test, body, trips, node.origin, len(self.sites) - 1),
        ]
        return entering[: len(carried)]

    def _mark_live(self, pending: list[Site]) -> None:
        while pending:
            site = pending.pop()
            if not site.live:
                site.live = True
                pending += [flow.site for flow in site.inputs]
        for site in self.live_sites():
            for operand, flow in enumerate(site.inputs):
                flow.uses.append((site, operand))


def _decomposed(node: Node) -> Graph:
    def decompose(*operands: Any) -> Sequence[Any]:
        assert node.primitive.decompose is not None
        return node.primitive.as_results(node.primitive.decompose(*operands, **node.params))

    with at(node.origin):
        return trace(decompose, [var.type for var in node.inputs])


def _describe(site: Site) -> None:
    """Work out what a new site inherits from its operands."""
    primitive, rule = site.primitive, site.rule
    if (
        primitive is not barrier
    ):  # which guards an input of a whole recomputed run, under some operator's origin
        site.application = site.params["application"] if primitive is port else site.origin.operator
    for flow, row in zip(site.inputs, rule.operands):
        if flow.batch is not None:
            for result in site.outputs:
                if result.batch is None:
                    result.batch = _batch_of(result, row[flow.batch])
    if primitive is iota:
        site.outputs[0].counts = site.params["axis"]
    elif primitive in (broadcast, reshape, convert) and (counts := site.inputs[0].counts) is not None:
        factor, size, result = rule.operands[0][counts], site.inputs[0].type.shape[counts], site.outputs[0]
        if factor in result.row and result.type.shape[result.row.index(factor)] == size:
            result.counts = result.row.index(factor) if result.type.dtype.itemsize >= 4 else None
    lengths = [flow.site.recipe for flow in site.inputs]
    if primitive is broadcast or (all(lengths) and _is_cheap(site)):
        length = 1 + max(lengths, default=0)
        site.recipe = length if length <= _LONGEST_RECIPE else 0


def _batch_of(result: Flow, factor: int) -> int | None:
    if factor in result.row:
        return result.row.index(factor)
    is_reshaped = result.site.primitive is reshape and result.row
    return 0 if is_reshaped else None


def _is_cheap(site: Site) -> bool:
    if site.primitive is port:
        application = site.params["application"]
        return site.params["leaves"] and not (application.describes_result or application.out_strategy)
    is_plain = len(site.outputs) == 1 and site.primitive.name not in ("push", "opaque")
    return is_plain and not (site.rule.reduced or site.rule.contraction or site.rule.positions)
