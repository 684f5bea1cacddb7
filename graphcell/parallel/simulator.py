"""Runs the graphs of all ranks in one process, on NumPy. Each runs until its next collective."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from graphcell.backend.executable import CheckFailed
from graphcell.ir.graph import Graph, Node
from graphcell.ir.primitive import EAGER, contents
from graphcell.ir.primitives.collectives import REFERENCES, members
from graphcell.ir.primitives.control import cond, while_
from graphcell.ir.primitives.effects import check, log
from graphcell.ir.values import Array, NDArray

Rank = Generator[tuple[Node, NDArray], NDArray, list[NDArray]]


def simulate(graphs: Sequence[Graph], inputs: Sequence[Sequence[NDArray]]) -> list[list[NDArray]]:
    """Each rank's outputs. Only rank 0 prints. Raises `CheckFailed` as compiled code does."""
    ranks = [
        _run(graph, arrays, prints=rank == 0) for rank, (graph, arrays) in enumerate(zip(graphs, inputs))
    ]
    received: list[Any] = [None] * len(ranks)
    while True:
        waiting, finished = [], []
        for rank, message in zip(ranks, received):
            try:
                waiting.append(rank.send(message))
            except StopIteration as stop:
                finished.append(stop.value)
        if not waiting:
            return finished
        node = waiting[0][0]
        if finished or any(_subject(other) != _subject(node) for other, _ in waiting):
            raise RuntimeError(
                f"The ranks would hang: not all of them reach this {node.primitive}.\n  {node.origin}"
            )
        received = _exchange(node, [array for _, array in waiting])


def _subject(node: Node) -> tuple[Any, ...]:
    return node.primitive, node.params, node.inputs[0].type


def _exchange(node: Node, sent: Sequence[NDArray]) -> list[NDArray]:
    params = {name: value for name, value in node.params.items() if name != "group"}
    received: dict[int, NDArray] = {}
    for rank in range(len(sent)):
        if rank not in received:
            group = members(node.params["group"], rank)
            with np.errstate(all="ignore"):
                results = REFERENCES[node.primitive]([sent[member] for member in group], **params)
            received.update(zip(group, map(np.asarray, results)))
            received.setdefault(rank, received[group[0]])  # outside a user's group, it only stands by
    return [received[rank] for rank in range(len(sent))]


def _run(graph: Graph, arrays: Sequence[NDArray], prints: bool) -> Rank:
    values = dict(zip(graph.inputs, arrays, strict=True))
    last_reader = {var: node for node in graph.nodes for var in node.inputs} | dict.fromkeys(graph.outputs)
    for node in graph.nodes:
        operands = [values[var] for var in node.inputs]
        if node.primitive in REFERENCES:
            results = [(yield node, operands[0])]
        elif node.primitive is cond:
            results = yield from _run(
                node.params["then" if operands[0] else "otherwise"], operands[1:], prints
            )
        elif node.primitive is while_:
            count = len(node.outputs)
            while (yield from _run(node.params["test"], operands, prints))[0]:
                operands[:count] = yield from _run(node.params["body"], operands, prints)
            results = operands[:count]
        elif node.primitive is check and not operands[0].all():
            raise CheckFailed(node)
        elif node.primitive is log and not prints:
            results = []
        else:
            boxed = [Array(array, var.type) for array, var in zip(operands, node.inputs)]
            results = [contents(result) for result in EAGER.apply(node.primitive, boxed, node.params)]
        values.update(zip(node.outputs, results))
        for var in node.inputs:
            if last_reader[var] is node:
                values.pop(var, None)
    return [values[var] for var in graph.outputs]
