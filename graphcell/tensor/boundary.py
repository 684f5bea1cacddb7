"""The layouts that `Cell.shard` fixes where a Cell begins and ends."""

from __future__ import annotations

from typing import Any

from graphcell.ir.primitive import state
from graphcell.ir.primitives.operators import EVERY_DEVICE, Application
from graphcell.tensor.applications import enter, is_recorded, shardable_tensors, with_tensors
from graphcell.tensor.primitive import Primitive


class _Side(Primitive):
    def __init__(self, name: str, axes: Any, boundary: int) -> None:
        valid = isinstance(axes, tuple) and all(
            row is None or (isinstance(row, tuple) and all(type(count) is int for count in row))
            for row in axes
        )
        if not valid:
            raise TypeError(f"{name} must be a tuple, with a tuple of ints or None per tensor, got {axes!r}.")
        if any(count < 1 for row in axes for count in row or ()):
            raise ValueError(f"The counts in {name} must be at least 1, got {axes!r}.")
        self.name, self.axes, self.boundary = name, axes, boundary

    def __call__(self, *data: Any) -> Any:
        return self._marked(data if self.boundary > 0 else data[0])

    def _marked(self, data: Any) -> Any:
        if not is_recorded():
            return data
        tensors, rows = shardable_tensors(data), [row for row in self.axes if row != ()]
        if not tensors and all(row is None for row in rows):
            rows = []
        ranks = [tensor.ndim for tensor in tensors] + [1] * len(rows)
        strategy = tuple(row or (EVERY_DEVICE, *[1] * (ndim - 1)) for row, ndim in zip(rows, ranks))
        types = tuple(tensor._value.type for tensor in tensors)
        application = Application(
            self.name, state.origin, types, in_strategy=strategy, boundary=self.boundary
        )
        return with_tensors(data, enter(application, tensors))


class Boundary:
    """`enter(*inputs)` and `leave(output)` return what they are given."""

    def __init__(self, in_axes: Any, out_axes: Any) -> None:
        self.enter = _Side("in_axes", in_axes, 1)
        self.leave = _Side("out_axes", out_axes, -1)
