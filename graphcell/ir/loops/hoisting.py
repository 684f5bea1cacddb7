"""Moves work out of loops, so that a recurrent network does in each step only what depends on the last.

What is the same in every iteration runs once. A loop whose number of iterations is a constant gains more:

- its checks of positions are made now, and its stacks become sequences in planned memory;
- products of a weight with rows that are known beforehand become one product before the loop;
- the gradient of a weight, a sum of products, becomes one product after it;
- a tensor that it writes row by row is put together after it.

The pass adds the new way to get each value and leaves the old one to `simplify`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphcell.ir import dtypes
from graphcell.ir.graph import Graph, Node, Uses, map_regions, rebind, replay, rewrite
from graphcell.ir.identities import fill_of
from graphcell.ir.loops import products
from graphcell.ir.loops.counting import Tables, as_line, count_trips, tabulate
from graphcell.ir.primitive import at
from graphcell.ir.primitives.control import loop, while_
from graphcell.ir.primitives.elementwise import add, cast
from graphcell.ir.primitives.indexing import gather, scatter, scatter_add
from graphcell.ir.primitives.sources import filled, full, iota
from graphcell.ir.primitives.stacks import pop, push
from graphcell.ir.primitives.storage import barrier, put, take, unset
from graphcell.ir.primitives.views import broadcast, concat, reshape, reshaped, reverse, slice_axis
from graphcell.ir.simplify import is_pure, simplify
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray, Value, Var


@dataclass(frozen=True)
class _Pushed:
    """What a counted loop has put on a stack, by position."""

    contents: Value | NDArray
    descends: bool


class _Rows(NamedTuple):
    axis: int
    first: int
    descend: bool


def hoist_from_loops(graph: Graph) -> Graph:
    """The graph is simplified, and so is the result."""
    if not any(node.primitive is while_ for node in graph.walk()):
        return graph
    return simplify(_hoisted(graph))


def _hoisted(graph: Graph) -> Graph:
    stacks: dict[Value, _Pushed] = {}

    def visit(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        if node.primitive is not while_:
            return rebind(node, operands)
        test, body = node.params["test"], node.params["body"]
        counted = count_trips(test, body, [fill_of(x) for x in operands])
        if counted is None or counted[0] < 2:
            return _Loop(body, operands).bind_uncounted(test, node.params["trips"])
        return _CountedLoop(body, operands, *counted, stacks).bind()

    return rewrite(map_regions(graph, _hoisted), visit)


class _Loop:
    def __init__(self, body: Graph, operands: Sequence[Value]) -> None:
        self.body, self.carried = body, len(body.outputs)
        self.initial, self.fixed = operands[: self.carried], operands[self.carried :]
        self.invariants: dict[Var, Value] = dict(zip(body.inputs[self.carried :], self.fixed))
        self.repetitive: set[Var] = set()  # invariants that are cheaper to compute again than to keep
        for node in body.nodes:
            if is_pure(node.primitive) and all(var in self.invariants for var in node.inputs):
                with at(node.origin):
                    results = rebind(node, [self.invariants[var] for var in node.inputs])
                self.invariants.update(zip(node.outputs, results))
                is_formula = node.primitive.scalar is not None and self.repetitive.issuperset(node.inputs)
                if is_formula or node.primitive in (broadcast, full, iota):
                    self.repetitive.update(node.outputs)

    def evaluate(self, given: Mapping[Var, Value], nodes: Sequence[Node]) -> dict[Var, Value]:
        """Bind the nodes, but for those whose results are `given` or invariant."""
        values = {var: x for var, x in self.invariants.items() if var not in self.repetitive} | dict(given)
        for node in nodes:
            if not node.outputs or not all(var in values for var in node.outputs):
                with at(node.origin):
                    for var, value in zip(node.outputs, rebind(node, [values[var] for var in node.inputs])):
                        values.setdefault(var, value)
        return values

    def bind_uncounted(self, test: Graph, trips: int | None) -> Sequence[Value]:
        def step(*carried: Value) -> list[Value]:
            values = self.evaluate(dict(zip(self.body.inputs, carried)), self.body.nodes)
            return [values[var] for var in self.body.outputs]

        return loop(self.initial, lambda *carried: replay(test, [*carried, *self.fixed])[0], step, trips)


class _CountedLoop(_Loop):
    """Its iterations have the positions 0 to `trips` - 1. One that pops a stack runs against its maker."""

    def __init__(
        self, body: Graph, operands: Sequence[Value], trips: int, tables: Tables, stacks: dict[Value, _Pushed]
    ) -> None:
        super().__init__(body, operands)
        self.trips, self.stacks, self.uses = trips, stacks, Uses(body)
        self.finals = {var: table[-1] for var, table in tables.items()}
        popped = self._popped()
        self.descends = any(not pushed.descends for pushed in popped.values())
        tables = {var: table[:trips][:: -1 if self.descends else 1] for var, table in tables.items()}
        self.sequences: dict[Var, Value] = {}  # those that exist before the loop
        for var, pushed in popped.items():
            contents, is_reversed = pushed.contents, pushed.descends == self.descends
            if isinstance(contents, Value):
                self.sequences[var] = _reversed(contents, is_reversed)
            else:
                tables[var] = contents[:: -1 if is_reversed else 1]
        self.tables = tabulate(body.nodes, tables, trips)
        lines = {var: as_line(table) for var, table in self.tables.items() if var not in self.invariants}
        self.lines = {var: line for var, line in lines.items() if line and _is_exact(var, *line)}
        self.writers = self._row_writers()
        # What depends only on the position, and so can be computed for all iterations beforehand.
        self.foreseen = {*self.invariants, *self.lines, *self.sequences}
        self.recomputes = any(node.primitive is barrier for node in body.nodes)  # so memory matters more
        for node in body.nodes:
            if is_pure(node.primitive) and self.foreseen.issuperset(node.inputs):
                self.foreseen.update(node.outputs)
                self._foresee(node)

    def _popped(self) -> dict[Var, _Pushed]:
        """The top of each stack that has a value for every iteration."""
        found = {}
        for var, start, result in zip(self.body.inputs, self.initial, self.body.outputs):
            node, pushed = self.uses.made_by(pop, result), self.stacks.get(start)
            if node and pushed and node.inputs[0] is var and node.outputs[0] is result:
                if pushed.contents.shape[0] == self.trips:
                    found[node.outputs[1]] = pushed
        return found

    def _pushed(self) -> dict[int, Var]:
        """What is pushed on each carried stack that starts empty."""
        pushes = {
            i: node
            for i, (start, result) in enumerate(zip(self.initial, self.body.outputs))
            if fill_of(start) is not None and (node := self.uses.made_by(push, result))
        }
        return {i: node.inputs[1] for i, node in pushes.items() if node.inputs[0] is self.body.inputs[i]}

    # ---------------------------------------------------------------- before the loop

    def _foresee(self, node: Node) -> None:
        result, operands = node.outputs[0], node.inputs
        if result in self.invariants or not result.type.size:
            return
        with at(node.origin):
            if node.primitive is gather and operands[0] in self.invariants:
                self._read_rows(node, self.invariants[operands[0]])
            elif node.primitive is reshape and operands[0] in self.sequences:
                self.sequences[result] = reshaped(self.sequences[operands[0]], (self.trips, *result.shape))
            elif self._applies_a_weight(node):
                lefts = self._sequence(operands[0])
                self.sequences[result] = products.each_times(node, lefts, self.invariants[operands[1]])

    def _applies_a_weight(self, node: Node) -> bool:
        is_small = not self.recomputes and products.is_worth_merging(node, self.trips)
        return is_small and node.inputs[1] in self.invariants and node.inputs[0] not in self.invariants

    def _rows(self, node: Node) -> _Rows | None:
        """Where a gather or a scatter reaches, if that is `x[t]` for consecutive t."""
        axis, (position, *more) = node.params["axis"], node.inputs[1 if node.primitive is gather else 2 :]
        start, step = self.lines.get(position, (0, 0))
        first = min(start, start + step * (self.trips - 1))
        fits = abs(step) == 1 and not more and 0 <= first <= node.inputs[0].shape[axis] - self.trips
        return _Rows(axis, first, step < 0) if fits else None

    def _read_rows(self, node: Node, x: Value) -> None:
        if rows := self._rows(node):
            sequence = products.steps_of(x, rows.axis, rows.first, self.trips)
            self.sequences[node.outputs[0]] = _reversed(sequence, rows.descend)

    def _row_writers(self) -> dict[int, Node]:
        """The node that writes each carried tensor of which every iteration touches only its own row."""
        found = {}
        for i, (var, result) in enumerate(zip(self.body.inputs, self.body.outputs)):
            node = self.uses.made_by(scatter, result) or self.uses.made_by(scatter_add, result)
            if node is None or node.inputs[0] is not var or not _is_data(var) or not self._is_only_carried(i):
                continue
            rows, readers = self._rows(node), [user for user in self.uses.users[var] if user is not node]
            if rows and 2 * self.trips >= var.shape[rows.axis]:  # or joining the rows would copy too much
                if all(reader.primitive is gather and self._rows(reader) == rows for reader in readers):
                    found[i] = node
                    for reader in readers:
                        self._read_rows(reader, self.initial[i])
        return found

    def _is_only_carried(self, position: int) -> bool:
        """Whether nothing but the next iteration and the code after the loop sees the body's result."""
        var, result = self.body.inputs[position], self.body.outputs[position]
        return (
            not self.uses.users[result]
            and self.body.outputs.count(result) == 1
            and var not in self.uses.results
        )

    def _sequence(self, var: Var) -> Value:
        """Of a foreseen value. A loop of its own collects it, unless it is at hand."""
        if var not in self.sequences:
            nodes = [node for node in self.body.nodes if node.outputs and node.outputs[0] in self.foreseen]
            nodes = [node for node in nodes if self.foreseen.issuperset(node.inputs)]
            (self.sequences[var],) = self._collect(
                [], [var], lambda given: [self.evaluate(given, nodes)[var]]
            )
        return self.sequences[var]

    # ---------------------------------------------------------------- the loop

    def _collect(
        self,
        initial: Sequence[Value],
        collected: Sequence[Var],
        step: Callable[[dict[Var, Value]], list[Value]],
    ) -> Sequence[Value]:
        """A loop whose `step` gives the next carried values, and then the collected ones."""
        count, counter = len(initial), TensorType(dtypes.int64)
        # A carried value that is put away first can be overwritten in place. Others are put as they are read.
        early = [var for var in collected if var in self.body.inputs[:count]]
        early = [var for var in early if all(user.primitive.scalar is None for user in self.uses.users[var])]

        def body(position: Value, *values: Value) -> list[Value]:
            given = dict(zip(self.body.inputs, values[:count]))
            given |= {var: _on_line(var, position, *line) for var, line in self.lines.items()}
            given |= {var: take(sequence, position) for var, sequence in self.sequences.items()}
            sequences = dict(zip(collected, values[count:]))
            first = {var: put(sequences[var], given[var], position) for var in early}
            results = step(given)
            filled_in = [
                first[var] if var in first else put(sequences[var], x, position)
                for var, x in zip(collected, results[count:])
            ]
            return [position + (-1 if self.descends else 1), *results[:count], *filled_in]

        empty = [unset(type=var.type.with_shape((self.trips, *var.shape))) for var in collected]
        first = filled(counter, self.trips - 1 if self.descends else 0)
        test = (lambda i, *_: i >= 0) if self.descends else (lambda i, *_: i < self.trips)
        return loop([first, *initial, *empty], test, body, self.trips)[1:]

    def bind(self) -> Sequence[Value]:
        body, pushed = self.body, self._pushed()
        sums = {i: found for i in range(self.carried) if (found := self._summed_products(i))}
        late = {node.inputs[1]: self._late_product(node.inputs[1]) for node in self.writers.values()}
        wanted = [var for nodes, _ in sums.values() for node in nodes for var in node.inputs]
        wanted += [var for var in pushed.values() if var not in self.tables and _is_data(var)]
        wanted += [node.inputs[0] if node else var for var, node in late.items()]
        collected = [var for var in dict.fromkeys(wanted) if var not in self.sequences]

        def step(given: dict[Var, Value]) -> list[Value]:
            values = self.evaluate(given, body.nodes)
            results = [values[var] for var in (*body.outputs, *collected)]
            for i, (_, terms) in sums.items():
                results[i] = sum((values[var] for var in terms), values[body.inputs[i]])
            return results

        results = list(self._collect(self.initial, collected, step))
        sequences = self.sequences | dict(zip(collected, results[self.carried :]))
        for i, var in enumerate(body.inputs[: self.carried]):
            if var in self.finals:
                results[i] = filled(var.type, self.finals[var])
        for i, var in pushed.items():
            if (contents := self.tables.get(var, sequences.get(var))) is not None:
                self.stacks[results[i]] = _Pushed(contents, self.descends)
        for i, (nodes, _) in sums.items():
            for node in nodes:
                with at(node.origin):
                    results[i] += products.summed(node, *[sequences[var] for var in node.inputs])
        for var, product in late.items():
            if product is not None:
                with at(product.origin):
                    lefts, weight = sequences[product.inputs[0]], self.invariants[product.inputs[1]]
                    sequences[var] = products.each_times(product, lefts, weight)
        for i, node in self.writers.items():
            with at(node.origin):
                results[i] = self._written(node, self.initial[i], sequences[node.inputs[1]])
        return results[: self.carried]

    # ---------------------------------------------------------------- after the loop

    def _summed_products(self, position: int) -> tuple[list[Node], list[Var]] | None:
        """The products and the other terms that are added to a gradient, if nothing else reads it."""
        var, node = self.body.inputs[position], self.uses.made_by(add, self.body.outputs[position])
        # Only a backward pass adds in an order that nobody wrote.
        if node is None or not node.origin.backward:
            return None
        if self.recomputes or self.uses.only_user(var) is not node or not self._is_only_carried(position):
            return None
        terms = products.terms_of([term for term in node.inputs if term is not var], self.uses)
        makers = [self.uses.makers.get(term) for term in terms if self.uses.only_user(term)]
        nodes = [node for node in makers if node and products.is_worth_merging(node, self.trips, True)]
        merged = {node.outputs[0] for node in nodes}
        return (nodes, [term for term in terms if term not in merged]) if nodes else None

    def _late_product(self, var: Var) -> Node | None:
        """The product that makes a row, if no later iteration needs it."""
        node = self.uses.makers.get(var) if self.uses.only_user(var) and var not in self.sequences else None
        return node if node and self._applies_a_weight(node) else None

    def _written(self, writer: Node, x: Value, sequence: Value) -> Value:
        rows = self._rows(writer)
        assert rows is not None
        edges = 0, rows.first, rows.first + self.trips, x.shape[rows.axis]
        before, old, after = (slice_axis(x, rows.axis, *bounds) for bounds in itertools.pairwise(edges))
        new = products.along(_reversed(sequence, rows.descend), rows.axis)
        is_kept = writer.primitive is scatter_add and not (writer.origin.backward and fill_of(x) == 0)
        parts = [part for part in (before, old + new if is_kept else new, after) if part.type.size]
        return concat(*parts, axis=rows.axis)


def _reversed(sequence: Value, is_reversed: bool) -> Value:
    return reverse(sequence, axes=(0,)) if is_reversed else sequence


def _is_data(var: Var) -> bool:
    return var.type.size > 0 and var.dtype.kind != "stack"


def _is_exact(var: Var, start: int, step: int) -> bool:
    """Whether `_on_line` gives the value."""
    return step == 0 or (var.dtype.is_integer and max(abs(start), abs(step)) < 1 << 31)


def _on_line(var: Var, position: Value, start: int, step: int) -> Value:
    return cast(position * step + start, var.dtype) if step else filled(var.type, start)
