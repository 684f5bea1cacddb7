"""Finds how often a loop runs, and the integers that it counts with, by running those ahead of time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphcell.ir.graph import Graph, Node, Uses
from graphcell.ir.primitives.elementwise import add, sub
from graphcell.ir.values import NDArray, Var

Tables = dict[Var, NDArray]  # the value of a scalar in each iteration

_MOST_TRIPS = 1 << 14


def count_trips(test: Graph, body: Graph, fills: Sequence[Any]) -> tuple[int, Tables] | None:
    """The number of iterations if it is a constant, and the tables of the body's inputs, one entry longer.

    `fills` holds the first value of each operand, where that is a constant.
    """
    carried, uses = len(body.outputs), Uses(body)
    steps = np.arange(_MOST_TRIPS + 1)
    tables: Tables = {}
    for position, (var, start) in enumerate(zip(body.inputs, fills)):
        step = _step(var, body.outputs[position], uses) if position < carried else 0
        if start is not None and step is not None and is_tabulated(var):
            tables[var] = (steps * step).astype(var.dtype.numpy) + np.array(start, var.dtype.numpy)
    computed = tabulate(body.nodes, tables, len(steps))
    for var, start, result in zip(body.inputs, fills, body.outputs):  # such as the flag that says to go on
        if start is not None and var not in tables and result in computed:
            tables[var] = np.append(np.array(start, var.dtype.numpy), computed[result][:-1])
    tested = {theirs: tables[ours] for theirs, ours in zip(test.inputs, body.inputs) if ours in tables}
    goes_on = tabulate(test.nodes, tested, len(steps)).get(test.outputs[0])
    if goes_on is None or goes_on.all() or test.has_effect:
        return None
    trips = int(np.argmin(goes_on))
    return trips, {var: table[: trips + 1] for var, table in tables.items()}


def is_tabulated(var: Var) -> bool:
    return not var.shape and (var.dtype.is_integer or var.dtype.kind == "bool")


def _step(var: Var, following: Var, uses: Uses) -> int | None:
    """The constant that is added to a carried value in each iteration."""
    node = uses.made_by(add, following) or uses.made_by(sub, following)
    if node is None or not var.dtype.is_integer:
        return None
    a, b = node.inputs[::-1] if node.primitive is add and node.inputs[1] is var else node.inputs
    if a is not var or b.fill is None or abs(b.fill) >= 1 << 31:
        return None
    return int(b.fill if node.primitive is add else -b.fill)


def tabulate(nodes: Iterable[Node], known: Mapping[Var, NDArray], length: int) -> Tables:
    """The `known` tables, and those that follow from them."""
    tables = dict(known)
    for node in nodes:
        if len(node.outputs) != 1 or not is_tabulated(result := node.outputs[0]):
            continue
        if result.fill is not None:
            tables[result] = np.full(length, result.fill, result.dtype.numpy)
        elif node.primitive.scalar is not None and all(var in tables for var in node.inputs):
            assert node.primitive.reference is not None
            with np.errstate(all="ignore"):
                table = node.primitive.reference(*[tables[var] for var in node.inputs], **node.params)
            tables[result] = np.asarray(table, result.dtype.numpy)
    return tables


def as_line(table: NDArray) -> tuple[int, int] | None:
    """The first entry and the step, if every step is the same."""
    numbers = table.tolist()
    step = numbers[1] - numbers[0]
    is_line = all(b - a == step for a, b in zip(numbers, numbers[1:]))
    return (int(numbers[0]), step) if is_line else None
