"""Reads time, traffic and memory off one device's graph."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from graphcell.ir.graph import Graph, Node
from graphcell.ir.origin import Origin
from graphcell.ir.primitives.collectives import REFERENCES, Axes, extent, members
from graphcell.ir.primitives.control import cond, while_
from graphcell.ir.primitives.sources import full, iota
from graphcell.ir.primitives.stacks import element_of, push
from graphcell.ir.primitives.views import broadcast, reshape, transpose
from graphcell.ir.types import TensorType
from graphcell.ir.values import Var
from graphcell.parallel.cluster import Cluster, bytes_sent, price

_NO_STORAGE = (reshape, transpose, broadcast, full, iota)


@dataclass(frozen=True)
class Collective:
    """One collective of a `Plan`. Figures are for one device.

    Its `kind` is "all_reduce", "all_gather", "reduce_scatter" or "all_to_all", and its `operand` has a
    `shape` and a `dtype`. It `repeats` once for each trip of the loops around it, and `bytes` and `seconds`
    cover them all.
    """

    kind: str
    operand: TensorType
    repeats: int
    bytes: float
    seconds: float
    _group: Axes
    _origin: Origin

    @property
    def group_size(self) -> int:
        """How many devices take part together."""
        return extent(self._group)

    @property
    def ranks(self) -> list[int]:
        """The group of rank 0. The other ranks form groups in the same pattern."""
        return members(self._group, 0)

    @property
    def backward(self) -> bool:
        """Whether it belongs to the backward pass."""
        return self._origin.backward

    @property
    def file(self) -> str:
        """The source file of the code that causes it."""
        return self._origin.file

    @property
    def line(self) -> int:
        """The line in that file."""
        return self._origin.line

    def __repr__(self) -> str:
        phase = "backward" if self.backward else "forward"
        return f"<{self.kind} of {self.operand} among {self.group_size}, {phase}, {self.file}:{self.line}>"


@dataclass(frozen=True)
class Timing:
    compute: float  # seconds
    collectives: tuple[Collective, ...]

    @property
    def seconds(self) -> float:
        return math.fsum([self.compute, *(collective.seconds for collective in self.collectives)])


def timing(graph: Graph, cluster: Cluster, devices: int) -> Timing:
    """Nothing overlaps. A branch counts as its slower side, and a loop of unknown length as one trip."""
    known: dict[Any, int] = {}

    def flops(node: Node) -> int:
        key = (node.primitive, node.params.get("geometry"), *[var.type for var in node.inputs + node.outputs])
        if key not in known:
            factors = node.primitive.factors
            rule = factors(*[var.type for var in node.inputs], **node.params) if factors else None
            known[key] = rule.flops if rule else 0
        return known[key]

    def measure(graph: Graph, repeats: int) -> Timing:
        work, parts, collectives = 0, [], []
        for node in graph.nodes:
            if node.primitive in REFERENCES:
                collectives.append(_collective(node, repeats, cluster, devices))
            elif node.primitive is cond or node.primitive is while_:
                trips = node.params.get("trips")
                inner = [
                    measure(region, repeats * (1 if trips is None else trips))
                    for region in node.regions.values()
                ]
                if node.primitive is cond:
                    inner = [max(inner, key=lambda side: side.seconds)]
                for part in inner:
                    parts.append(part.compute)
                    collectives += part.collectives
            else:
                work += flops(node)
        return Timing(math.fsum([work * repeats / cluster.flops, *parts]), tuple(collectives))

    return measure(graph, 1)


def _collective(node: Node, repeats: int, cluster: Cluster, devices: int) -> Collective:
    kind, group, operand = node.primitive.name, node.params["group"], node.inputs[0].type
    latency, per_byte = price(cluster, kind, group, devices)
    sent = repeats * bytes_sent(kind, extent(group), operand.nbytes)
    seconds = repeats * (latency + per_byte * operand.nbytes)
    return Collective(kind, operand, repeats, sent, seconds, group, node.origin)


def memory_profile(graph: Graph, updates: Mapping[int, int]) -> list[int]:
    """The bytes in use while each node runs, and at the end. Inputs stay, and are updated in place."""
    resident = sum(var.type.nbytes for var in graph.inputs)
    return [
        resident + used for used in _temporaries(graph, {graph.outputs[position] for position in updates})
    ]


def _temporaries(graph: Graph, in_place: set[Var]) -> Iterator[int]:
    end = len(graph.nodes)
    last_use = dict.fromkeys(graph.outputs, end)
    changes = [0] * (end + 2)
    for index in reversed(range(end)):
        node = graph.nodes[index]
        needed_until = index
        if node.primitive in _NO_STORAGE:  # its readers read its operand
            needed_until = last_use.get(node.outputs[0], index)
        else:
            for position, var in enumerate(node.outputs):
                size = 0 if var in in_place else _stored_bytes(node, position)
                changes[index] += size
                changes[last_use.get(var, index) + 1] -= size
        if node.primitive is cond or node.primitive is while_:
            # A branch writes its results where they stay. A loop needs the old and the new.
            inner = max(
                max(_temporaries(region, set(region.outputs) if node.primitive is cond else set()))
                for region in node.regions.values()
            )
            changes[index] += inner
            changes[index + 1] -= inner
        for var in node.inputs:
            if last_use.get(var, -1) < needed_until:
                last_use[var] = needed_until
    return itertools.accumulate(changes[: end + 1])


def _stored_bytes(node: Node, position: int) -> int:
    var = node.outputs[position]
    if node.primitive is while_ and var.dtype.kind == "stack":
        body = node.params["body"]
        if any(
            inner.primitive is push and inner.outputs[0] is body.outputs[position] for inner in body.nodes
        ):
            return element_of(var.type).nbytes * (node.params["trips"] or 1)
    return var.type.nbytes
