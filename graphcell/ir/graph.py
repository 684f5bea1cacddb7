"""Typed, immutable SSA graphs, and how to build and replay them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from graphcell.ir.origin import Origin
from graphcell.ir.primitive import PRIMITIVES, Interpreter, Params, Primitive, at, bind, state
from graphcell.ir.types import TensorType
from graphcell.ir.values import Value, Var


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    primitive: Primitive
    inputs: tuple[Var, ...]
    params: Params
    outputs: tuple[Var, ...]
    origin: Origin

    @property
    def regions(self) -> dict[str, Graph]:
        if not self.primitive.multiple:
            return {}
        return {name: value for name, value in self.params.items() if isinstance(value, Graph)}

    @property
    def has_effect(self) -> bool:
        if self.primitive.effect or not self.primitive.multiple:
            return self.primitive.effect
        return any(region.has_effect for region in self.regions.values())


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A closed function: its nodes use only its inputs and the results of earlier nodes."""

    inputs: tuple[Var, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Var, ...]

    @cached_property
    def has_effect(self) -> bool:
        return any(node.has_effect for node in self.nodes)

    @property
    def input_types(self) -> list[TensorType]:
        return [var.type for var in self.inputs]

    @property
    def output_types(self) -> list[TensorType]:
        return [var.type for var in self.outputs]

    def walk(self) -> Iterator[Node]:
        """Every node, those in regions too."""
        for node in self.nodes:
            yield node
            for region in node.regions.values():
                yield from region.walk()


class Uses:
    """Where each of a graph's own values is made and read."""

    def __init__(self, graph: Graph) -> None:
        self.positions = {node: position for position, node in enumerate(graph.nodes)}
        self.makers = {var: node for node in graph.nodes for var in node.outputs}
        self.results = set(graph.outputs)
        self.users: defaultdict[Var, list[Node]] = defaultdict(list)  # once for each time that they read it
        for node in graph.nodes:
            for var in node.inputs:
                self.users[var].append(node)

    def made_at(self, var: Var) -> int:
        return self.positions[self.makers[var]] if var in self.makers else -1

    def made_by(self, primitive: Primitive, var: Var) -> Node | None:
        maker = self.makers.get(var)
        return maker if maker is not None and maker.primitive is primitive else None

    def only_user(self, var: Var) -> Node | None:
        users = self.users[var]
        return users[0] if len(users) == 1 and var not in self.results else None


def map_regions(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """`graph` with each region of its own nodes changed."""
    nodes = [
        replace(node, params=node.params | {name: change(region) for name, region in regions.items()})
        if (regions := node.regions)
        else node
        for node in graph.nodes
    ]
    return Graph(graph.inputs, tuple(nodes), graph.outputs)


class Builder(Interpreter):
    """Records what is bound as nodes. A value from outside is captured: it becomes an extra input."""

    symbolic = True

    def __init__(self) -> None:
        self.inputs: list[Var] = []
        self.nodes: list[Node] = []
        self.captures: dict[Value, Var] = {}
        self._scope = object()
        self._copied_constants: dict[Value, Var] = {}

    def add_input(self, type: TensorType) -> Var:
        self.inputs.append(Var(type, self._scope))
        return self.inputs[-1]

    def apply(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Sequence[Var]:
        types = primitive.result_types([operand.type for operand in operands], params)
        inputs = tuple([self.lift(operand) for operand in operands])
        fill = params["value"] if primitive.name == "full" else None
        outputs = tuple([Var(type, self._scope, fill) for type in types])
        self.nodes.append(Node(primitive, inputs, params, outputs, state.origin))
        return outputs

    def defines(self, value: Value) -> bool:
        return isinstance(value, Var) and value.scope is self._scope

    def lift(self, value: Value) -> Var:
        """`value` as this graph sees it."""
        if isinstance(value, Var):
            if value.scope is self._scope:
                return value
            if value.fill is not None:  # cheaper to repeat than to pass, and it stays a constant
                if value not in self._copied_constants:
                    params = {"value": value.fill, "type": value.type}
                    (self._copied_constants[value],) = self.apply(PRIMITIVES["full"], (), params)
                return self._copied_constants[value]
        if value not in self.captures:
            self.captures[value] = Var(value.type, self._scope)
        return self.captures[value]

    def finish(self, outputs: Sequence[Value]) -> Graph:
        """The graph so far, which must have captured nothing."""
        (graph,), captured = close([(self, outputs)])
        assert not captured, f"values from outside leaked into a graph: {captured}"
        return graph


OpenRegion = tuple[Builder, Sequence[Value]]


def close(regions: Sequence[OpenRegion]) -> tuple[list[Graph], list[Value]]:
    """Finish the regions of one node. After its own inputs, each takes all that any of them captured."""
    outputs = [tuple([builder.lift(value) for value in values]) for builder, values in regions]
    captured = list(dict.fromkeys(value for builder, _ in regions for value in builder.captures))
    graphs = [
        Graph((*builder.inputs, *map(builder.lift, captured)), tuple(builder.nodes), results)
        for (builder, _), results in zip(regions, outputs)
    ]
    return graphs, captured


def open_region(function: Callable[..., Sequence[Value]], types: Sequence[TensorType] = ()) -> OpenRegion:
    builder = Builder()
    with builder.active():
        return builder, function(*[builder.add_input(type) for type in types])


def trace(function: Callable[..., Sequence[Value]], types: Sequence[TensorType]) -> Graph:
    """The graph of a function over values that uses nothing but its arguments."""
    builder, outputs = open_region(function, types)
    return builder.finish(outputs)


def rebind(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    return bind(node.primitive, operands, node.params)


Visitor = Callable[[Node, Sequence[Value]], Sequence[Value]]


def replay(graph: Graph, arguments: Sequence[Value], visit: Visitor = rebind) -> list[Value]:
    """Bind each node anew: this evaluates, inlines or differentiates, as the current interpreter does."""
    values: dict[Var, Value] = dict(zip(graph.inputs, arguments, strict=True))
    with at(state.origin):
        for node in graph.nodes:
            state.origin = node.origin
            values.update(zip(node.outputs, visit(node, [values[var] for var in node.inputs])))
    return [values[var] for var in graph.outputs]


def rewrite(graph: Graph, visit: Visitor) -> Graph:
    """A new graph in which each node is replaced by what `visit` binds for it."""
    return trace(lambda *inputs: replay(graph, inputs, visit), graph.input_types)
