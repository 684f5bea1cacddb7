"""The base classes of metrics."""

from __future__ import annotations

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from graphcell.ir.values import NDArray
from graphcell.nn import arguments
from graphcell.tensor.arguments import kind_of
from graphcell.tensor.tensor import Tensor

__all__ = ["Metric", "rearrange_inputs"]


class Metric(ABC):
    """Subclass it and define `clear()`, `update(*outputs)` for each batch, and `eval()` for the result."""

    indexes: list[int] | None = None

    @abstractmethod
    def clear(self) -> None:
        """Forget the batches so far."""

    @abstractmethod
    def update(self, *inputs: Any) -> None:
        """Take in one batch."""

    @abstractmethod
    def eval(self) -> Any:
        """The result for all batches since `clear`."""

    def set_indexes(self, indexes: Sequence[int]) -> Self:
        """Have `update` use only the inputs at these positions, in this order."""
        arguments.instance(self, "indexes", indexes, list | tuple, "a list of ints")
        self.indexes = [arguments.integer(self, "indexes", index, least=0) for index in indexes]
        return self

    def __call__(self, *inputs: Any) -> Any:
        """The result for this batch alone."""
        self.clear()
        self.update(*inputs)
        return self.eval()

    def _convert_data(self, data: Any) -> NDArray:
        if not isinstance(data, Tensor | np.ndarray | np.generic | list | tuple | int | float):
            raise TypeError(f"{type(self).__name__} takes Tensors, arrays or lists, not {kind_of(data)}.")
        array = np.array(data._contents() if isinstance(data, Tensor) else data)
        return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def rearrange_inputs(update: Callable[..., None]) -> Callable[..., None]:
    """Decorates a metric's `update`, which then follows `set_indexes`."""

    @functools.wraps(update)
    def rearranged(self: Metric, *inputs: Any) -> None:
        if self.indexes is not None and max(self.indexes, default=-1) >= len(inputs):
            raise ValueError(
                f"{type(self).__name__} has the indexes {self.indexes}, but {len(inputs)} inputs."
            )
        update(self, *(inputs if self.indexes is None else [inputs[index] for index in self.indexes]))

    return rearranged


class Totals(Metric):
    """A metric that only adds up counts, so that those of several processes can be merged."""

    _inputs: tuple[str, ...] = ("y_pred", "y")

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._sums: dict[str, Any] = {}

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        if len(inputs) != len(self._inputs):
            raise ValueError(
                f"{type(self).__name__}.update takes ({', '.join(self._inputs)}), got {len(inputs)} inputs."
            )
        self._add(self._count(*map(self._convert_data, inputs)))

    def merge(self, other: Totals) -> None:
        """Take in the batches that another metric of this kind has seen."""
        self._add(copy.deepcopy(other._sums))

    def _count(self, *arrays: NDArray) -> dict[str, Any]:
        """What one batch adds: numbers, arrays with an element for each class, or lists to be joined."""
        raise NotImplementedError

    def _add(self, counts: dict[str, Any]) -> None:
        for name, count in counts.items():
            before = self._sums.get(name)
            if isinstance(before, np.ndarray) and before.shape != count.shape:
                raise ValueError(
                    f"{type(self).__name__} got {len(count)} classes, and {len(before)} in an earlier batch."
                )
        for name, count in counts.items():
            if name in self._sums:
                self._sums[name] += count
            else:
                self._sums[name] = count

    def _total(self, name: str) -> Any:
        if not self._sums.get("samples"):
            raise RuntimeError(f"{type(self).__name__} has seen no samples. Call update() before eval().")
        return self._sums[name]

    def _mean(self, name: str) -> float:
        return float(self._total(name) / self._total("samples"))
