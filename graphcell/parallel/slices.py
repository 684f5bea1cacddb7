"""Tensors of which each rank holds one slice. They keep their whole shape, and reading one gathers it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from graphcell.ir.primitive import EAGER, contents
from graphcell.ir.primitives.collectives import all_gather
from graphcell.ir.types import TensorType
from graphcell.ir.values import Array, DeviceArray, NDArray, Value
from graphcell.parallel.layout import Layout


@dataclass(frozen=True)
class Slices:
    """The storage of a `DeviceArray` whose devices are the ranks of the job."""

    own: Array
    layout: Layout

    def read(self, type: TensorType) -> NDArray:
        with EAGER.active():
            return contents(gathered(Array(self.own.data), self.layout))

    def copy(self) -> Slices:
        return Slices(Array(self.own.data.copy(), self.own.type), self.layout)


def gathered(part: Value, layout: Layout) -> Value:
    """The whole tensor, from this rank's part."""
    for axis, group in enumerate(layout.dims):
        part = all_gather(part, group=group, axis=axis) if group else part
    return part


def slices_of(value: Any) -> Slices | None:
    return value.storage if isinstance(value, DeviceArray) and isinstance(value.storage, Slices) else None


def is_sliced(tensor: Any) -> bool:
    return slices_of(tensor._value) is not None


def whole_array(tensor: Any) -> NDArray:
    """The contents of a tensor, to be read at once. A sliced one is gathered, and stays sliced."""
    slices = slices_of(tensor._value)
    return contents(tensor._value) if slices is None else slices.read(tensor._value.type)


def local_slice(tensor: Any) -> NDArray:
    """A copy of the part of a tensor that this rank holds, which is all of it unless a plan has sliced it."""
    if not isinstance(getattr(tensor, "_value", None), Value):
        raise TypeError(f"local_slice needs a Tensor, not {type(tensor).__name__}.")
    slices = slices_of(tensor._value)
    return contents(tensor._value if slices is None else slices.own).copy()
