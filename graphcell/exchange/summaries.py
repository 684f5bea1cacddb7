"""`summary`: the shapes and the parameter counts of a network, Cell by Cell."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcell.frontend.capture import capture
from graphcell.frontend.dispatch import setting
from graphcell.frontend.errors import FallbackError
from graphcell.frontend.protocol import at_compile_time
from graphcell.ir.types import Shape
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.tensor.tensor import Tensor
from graphcell.transforms.trees import tensors_in

Outputs = tuple[Shape, ...]  # the shape of each tensor that one call returns


@dataclass(frozen=True)
class Row:
    name: str  # the attribute path
    kind: str
    outputs: tuple[Outputs, ...]  # the different ones, if it is called more than once
    parameters: int  # its children's too


@dataclass(frozen=True, repr=False)
class Summary:
    """What `summary` gives. It prints as a table.

    Each of `rows` has a Cell's `name`, `kind`, `outputs` and `parameters`. `parameters` and `trainable` count
    numbers, a shared Parameter's once, and `nbytes` is their memory.
    """

    rows: tuple[Row, ...]
    parameters: int
    trainable: int
    nbytes: int

    def __repr__(self) -> str:
        table = [("Cell", "Output", "Parameters"), *map(_columns, self.rows)]
        first, second, third = (max(map(len, column)) for column in zip(*table))
        header, *lines = [f"{a:{first}}  {b:{second}}  {c:>{third}}".rstrip() for a, b, c in table]
        total = (
            f"{self.parameters:,} parameters, {self.trainable:,} trainable, {self.nbytes / 2**20:,.2f} MiB"
        )
        return "\n".join([header, "-" * len(header), *lines, "-" * len(header), total])


def _columns(row: Row) -> tuple[str, str, str]:
    path = row.name.split(".")
    cell = f"{'  ' * len(path)}{path[-1]}: {row.kind}" if row.name else row.kind
    outputs = " or ".join(", ".join(map(str, shapes)) for shapes in row.outputs)
    return cell, outputs, f"{row.parameters:,}" if row.parameters else ""


def summary(net: Cell, *inputs: Any, depth: int | None = None) -> Summary:
    """The output shapes and parameter counts of `net` and the Cells in it, down to `depth` levels.

    The shapes come from parsing `net(*inputs)`, so nothing runs and no weights are made. If part of the call
    needs Python, a copy of the net is run. Without inputs there are only counts.
    """
    arguments.instance("summary", "net", net, Cell, "a Cell")
    if depth is not None:
        arguments.integer("summary", "depth", depth, least=0)
    outputs = _outputs(net, [Tensor(x) if isinstance(x, np.ndarray) else x for x in inputs]) if inputs else {}
    rows = [
        Row(name, type(cell).__name__, tuple(outputs.get(name, ())), _size(cell.get_parameters()))
        for name, cell in net.cells_and_names()
        if depth is None or not name or name.count(".") < depth
    ]
    trainable = _size(net.trainable_params())
    return Summary(tuple(rows), rows[0].parameters, trainable, sum(p.nbytes for p in net.get_parameters()))


def _size(parameters: Iterable[Tensor]) -> int:
    return sum(parameter.size for parameter in parameters)


def _outputs(net: Cell, inputs: Sequence[Any]) -> dict[str, list[Outputs]]:
    try:
        with _watching(net) as outputs:
            capture(net, inputs)
    except FallbackError:
        net, inputs = copy.deepcopy((net, inputs))
        with _watching(net) as outputs, setting(eager=True):
            net(*inputs)
    return outputs


@contextmanager
def _watching(net: Cell) -> Iterator[dict[str, list[Outputs]]]:
    outputs: dict[str, list[Outputs]] = {}

    def note(name: str, shapes: Outputs) -> None:
        if shapes not in outputs.setdefault(name, []):
            outputs[name].append(shapes)

    def watched(name: str, construct: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = construct(*args, **kwargs)
            at_compile_time(note, name, tuple([tensor.shape for tensor in tensors_in(result)]))
            return result

        return call

    cells = [(name, cell, vars(cell).get("construct")) for name, cell in net.cells_and_names()]
    try:
        for name, cell, _ in cells:
            vars(cell)["construct"] = watched(name, cell.construct)
        yield outputs
    finally:
        for _, cell, own in cells:
            vars(cell).pop("construct", None)
            if own is not None:
                vars(cell)["construct"] = own
