"""The factors of whole operators, put together from those of their primitives."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass, field, replace

from graphcell.ir.factors import Factors
from graphcell.ir.origin import Origin
from graphcell.ir.primitives.operators import Application, Strategy, opaque, port
from graphcell.ir.primitives.views import reshape
from graphcell.parallel.disjoint_sets import DisjointSets
from graphcell.parallel.layout import Layout
from graphcell.parallel.sites import Network, Site


@dataclass(eq=False)
class Operator:
    """One application, with its backward pass. Its ports are numbered: operands, then results."""

    application: Application
    name: str  # as MindSpore has it: Default/network-Net/Mul-op3
    origin: Origin
    sites: list[Site]
    ports: dict[int, Site] = field(default_factory=dict)
    rows: dict[int, tuple[int, ...]] = field(default_factory=dict)  # each port's factors
    limits: dict[int, int] = field(default_factory=dict)
    reasons: dict[int, str] = field(default_factory=dict)  # why a factor must stay whole
    # What it is held to, by `shard` or by a strategy file.
    in_strategy: Strategy | None = None
    out_strategy: Strategy | None = None
    placement: tuple[Layout, ...] | None = None

    @property
    def operand_ports(self) -> list[int]:
        return [index for index in self.ports if index < len(self.application.operands)]

    @property
    def result_ports(self) -> list[int]:
        return [index for index in self.ports if index >= len(self.application.operands)]

    @property
    def strategy_ports(self) -> list[int]:
        """The ports that its strategy has a tuple for."""
        return self.result_ports[:1] if self.application.describes_result else self.operand_ports

    @property
    def is_view(self) -> bool:
        return all(site.is_view for site in self.sites)

    @property
    def is_reshape(self) -> bool:
        return all(site.primitive in (port, reshape) for site in self.sites)

    @property
    def reads_batch(self) -> bool:
        return any(self.ports[index].outputs[0].batch is not None for index in self.operand_ports)

    @property
    def is_reported(self) -> bool:
        """An optimizer's arithmetic would swamp a report, and only repeat the layouts of the weights."""
        matters = self.in_strategy or self.reads_batch or any(site.rule.contraction for site in self.sites)
        return bool(matters and self.strategy_ports and not self.application.boundary)

    def is_forward(self, site: Site) -> bool:
        return site.origin.backward == self.application.origin.backward


def find_operators(network: Network) -> list[Operator]:
    """The operators in program order. Their ports learn which splits the whole operator allows."""
    found: dict[Application, list[Site]] = {}
    for site in network.sites:
        if site.application is not None:
            found.setdefault(site.application, []).append(site)
    operators: list[Operator] = []
    for application, sites in found.items():
        scope = "/".join(filter(None, ["Default", application.origin.cell_path, application.name]))
        operator = Operator(
            application, f"{scope}-op{len(operators)}", network.located(application.origin), sites
        )
        # One that only asks for a shape, say, leaves nothing but the ports on the way in.
        computes = any(site.primitive is not port or site.params["leaves"] for site in sites)
        if computes or application.in_strategy is not None:
            _compose(operator)
            operators.append(operator)
    return operators


def _compose(operator: Operator) -> None:
    """Identify the factors that meet in the forward pass. What reads no operand can be sliced at will."""
    first: dict[Site, int] = {}  # the number of each site's first factor
    factors = DisjointSets(sum(len(site.rule.limits) for site in operator.sites))
    count = 0
    for site in filter(operator.is_forward, operator.sites):
        read = [(flow, row) for flow, row in zip(site.inputs, site.rule.operands) if flow.site in first]
        if not read and site.primitive is not port:
            continue
        first[site], count = count, count + len(site.rule.limits)
        if site.primitive is port:
            twin = operator.ports.setdefault(site.params["index"], site)
            read.append((twin.outputs[0], site.rule.operands[0]))
        for flow, row in read:
            for theirs, ours in zip(flow.row, row):
                factors.union(first[flow.site] + theirs, first[site] + ours)
    for site, start in first.items():
        for number, (limit, reason) in enumerate(zip(site.rule.limits, site.rule.reasons), start):
            factor = factors.find(number)
            operator.limits[factor] = math.gcd(operator.limits.get(factor, 0), limit)
            if reason:
                operator.reasons.setdefault(factor, reason)
    for index, site in operator.ports.items():
        operator.rows[index] = tuple(factors.find(first[site] + factor) for factor in site.rule.results[0])
    for index, axis in itertools.product(operator.operand_ports, operator.application.whole_axes):
        factor = operator.rows[index][axis]
        operator.limits[factor], operator.reasons[factor] = 1, "the axis that it works along"
    for site in operator.sites:
        if site.primitive is port and not site.recipe and site.params["index"] in operator.rows:
            row = operator.rows[site.params["index"]]
            site.rule = _limited(site.rule, tuple([operator.limits[factor] for factor in row]))
        elif (
            site.primitive is opaque
        ):  # nothing says how to merge partial results, so it gathers its operands
            limits = [1 if factor in site.rule.reduced else n for factor, n in enumerate(site.rule.limits)]
            site.rule = _limited(site.rule, tuple(limits))


@functools.lru_cache(maxsize=1 << 12)
def _limited(rule: Factors, limits: tuple[int, ...]) -> Factors:
    return rule if limits == rule.limits else replace(rule, limits=limits)
