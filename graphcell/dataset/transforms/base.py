"""The base class of transforms, and their composition."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcell.ir.values import NDArray


class Transform:
    """A function of one array, which `map` can also apply to many rows at once."""

    @property
    def _takes_batches(self) -> bool:
        """`_batch` would pass over a subclass's own `__call__`."""
        return type(self).__call__ is Transform.__call__

    def __call__(self, data: Any) -> Any:
        return self._batch(np.asarray(data)[None])[0, ...]

    def _batch(self, rows: NDArray) -> NDArray:
        """Transform each item along the first axis, without writing to `rows`."""
        raise NotImplementedError


class Compose:
    """Applies a list of callables in turn. A tuple that one returns is the next one's arguments."""

    def __init__(self, transforms: Sequence[Callable[..., Any]]) -> None:
        self.transforms = flattened("Compose", transforms)

    def __call__(self, *values: Any) -> Any:
        for transform in self.transforms:
            result = transform(*values)
            values = result if isinstance(result, tuple) else (result,)
        return result


def flattened(owner: str, operations: Any) -> tuple[Callable[..., Any], ...]:
    if type(operations) is Compose:
        return operations.transforms
    if not isinstance(operations, list | tuple):
        if isinstance(operations, type) or not callable(operations):
            raise TypeError(f"{owner} needs functions, or transforms such as Decode(), got {operations!r}.")
        return (operations,)
    if not operations:
        raise ValueError(f"{owner} got an empty list of operations.")
    return tuple(found for operation in operations for found in flattened(owner, operation))
