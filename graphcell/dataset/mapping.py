"""The stage that applies operations to columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from graphcell.dataset.columns import Column, for_each, rows_in, to_array
from graphcell.dataset.randomness import derive, for_rows
from graphcell.dataset.stages import OrderKeeping, Ticket
from graphcell.dataset.transforms.base import Transform
from graphcell.tensor.tensor import Tensor

_SMALL_ROW_BYTES = 2**16  # past this, a call per row costs little, and the row stays in the cache


@dataclass(eq=False)
class Map(OrderKeeping):
    operations: tuple[Callable[..., Any], ...]
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    workers: int

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self._placed(self.output_names, self.parent.names))

    @cached_property
    def _positions(self) -> list[int]:
        return [self.parent.names.index(name) for name in self.input_names]

    @cached_property
    def _starts(self) -> list[int]:
        """Each operation of the pipeline reads its own stretch of a row's random numbers."""
        earlier = sum(len(stage.operations) for stage in self.parent.all_stages() if isinstance(stage, Map))
        return [derive("operation", earlier + number) for number in range(len(self.operations))]

    def _placed(self, outputs: Sequence[Any], columns: Sequence[Any]) -> list[Any]:
        """Outputs take the places of as many inputs, and otherwise come first."""
        if len(outputs) != len(self._positions):
            return [*outputs, *(column for at, column in enumerate(columns) if at not in self._positions)]
        new = dict(zip(self._positions, outputs))
        return [new.get(at, column) for at, column in enumerate(columns)]

    def load(self, tickets: Sequence[Ticket]) -> list[Column]:
        columns = self.parent.load(tickets)
        values = [columns[position] for position in self._positions]
        for operation, start in zip(self.operations, self._starts):
            if isinstance(operation, Transform) and (batch := _as_batch(operation, values)) is not None:
                values = [for_rows(tickets, start, operation._batch, batch)]
            else:
                values = self._row_by_row(operation, values, tickets, start)
        if len(values) != len(self.output_names):
            raise ValueError(
                f"map: the operations gave {len(values)} values for the columns {list(self.output_names)}. "
                "Name one for each in 'output_columns'."
            )
        return self._placed([_of_arrays(column) for column in values], columns)

    def _row_by_row(
        self, operation: Callable[..., Any], columns: list[Column], tickets: Sequence[Ticket], start: int
    ) -> list[Column]:
        is_ours = isinstance(operation, Transform) and type(operation).__module__.startswith("graphcell.")

        if is_ours and len(columns) != 1:
            raise ValueError(
                f"map: {type(operation).__name__} takes one column, not {len(columns)}. To transform an "
                "image and its mask alike, zip two pipelines that have the same operations."
            )

        def apply(row: tuple[Any, ...]) -> tuple[Any, ...]:
            ticket, *values = row
            try:
                result = for_rows([ticket], start, operation, *values)
            except Exception as error:
                raise self._located(error, ticket, is_ours) from error.__cause__
            return tuple(map(_detached, result)) if isinstance(result, tuple) else (_detached(result),)

        rows = for_each(apply, list(zip(tickets, *map(rows_in, columns))), self.workers if is_ours else 1)
        if len(counts := set(map(len, rows))) > 1:
            raise ValueError(
                f"map: an operation gave {min(counts)} values for one row and {max(counts)} for another."
            )
        return [list(column) for column in zip(*rows)]

    def _located(self, error: Exception, ticket: Ticket, is_ours: bool) -> Exception:
        where = f"{self.parent.describe(ticket)}, column {', '.join(self.input_names)}"
        if isinstance(error, StopIteration):  # which would pass for the end of the data
            return RuntimeError(f"map: an operation raised StopIteration on {where}.")
        if is_ours and isinstance(error, ValueError):
            return ValueError(f"{error} ({where})")
        error.add_note(f"Raised by map, on {where}.")
        return error


def _detached(value: Any) -> Any:
    """An operation may use its buffer again. Objects such as Pillow's images go on as they are."""
    if type(value) is np.ndarray:
        return value.copy()
    return to_array(value) if isinstance(value, Tensor) else value


def _as_batch(transform: Transform, columns: list[Column]) -> Any:
    """The one column as one array, if the transform can take it so."""
    if len(columns) != 1 or not transform._takes_batches:
        return None
    (column,) = columns
    if isinstance(column, np.ndarray):
        return column
    types = {(v.shape, v.dtype) if isinstance(v, np.ndarray) else None for v in column}
    if len(types) > 1 or None in types or column[0].nbytes > _SMALL_ROW_BYTES:
        return None
    return np.array(column)


def _of_arrays(column: Column) -> Column:
    if isinstance(column, np.ndarray):
        return column
    return [value if isinstance(value, np.ndarray) else to_array(value) for value in column]
