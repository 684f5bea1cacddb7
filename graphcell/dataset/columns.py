"""Several rows travel together as columns, so that one NumPy call can serve them all."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from graphcell.ir.values import NDArray
from graphcell.nn import arguments
from graphcell.tensor.tensor import Tensor

Column = NDArray | list[Any]  # an array with the rows along its first axis, or a list of them


def to_array(value: Any) -> NDArray:
    """A copy, because the user's code may use its buffer again."""
    array = np.array(value._contents() if isinstance(value, Tensor) else value)
    if array.dtype == object:
        raise TypeError(f"A dataset holds arrays, numbers and strings, got {value!r:.80}.")
    return array


def row_of(columns: Sequence[Column], index: int) -> list[Any]:
    """A number stays a 0-D array."""
    return [column[index] if isinstance(column, list) else column[index, ...] for column in columns]


def rows_in(column: Column) -> Iterable[Any]:
    return column if isinstance(column, list) or column.ndim > 1 else map(np.asarray, column)


def copied_columns(rows: Sequence[Sequence[NDArray]]) -> list[Column]:
    return [[value.copy() for value in column] for column in zip(*rows)]


def stacked(column: Column, name: str) -> NDArray:
    if isinstance(column, np.ndarray):
        return np.ascontiguousarray(column)
    if len(shapes := {value.shape for value in column}) > 1:
        raise ValueError(
            f"batch: the column {name!r} has the shapes {min(shapes)} and {max(shapes)}. "
            "Resize or pad its rows to one shape first."
        )
    return np.array(column)


def to_names(owner: str, argument: str, given: Any, known: Sequence[str] | None = None) -> tuple[str, ...]:
    """One name or several, which must be among `known` if that is given."""
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    for name in names:
        arguments.instance(owner, argument, name, str, "a str or a list of them")
        if known is not None and name not in known:
            raise ValueError(f"{owner}: there is no column {name!r}. The columns are {list(known)}.")
    if not names or len(set(names)) < len(names):
        raise ValueError(f"{owner}: {argument!r} must give distinct columns, got {list(names)}.")
    return names


def to_workers(owner: object, count: int | None) -> int:
    return 1 if count is None else arguments.integer(owner, "num_parallel_workers", count)


def for_each(function: Callable[[Any], Any], items: Sequence[Any], workers: int) -> list[Any]:
    if workers == 1 or len(items) == 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, items))
