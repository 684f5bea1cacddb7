"""Operators that read an Ascend device's own state. Programs that use them can be planned, but not run."""

from __future__ import annotations

from typing import Any

from graphcell.ir import dtypes
from graphcell.tensor.user_primitives import PrimitiveWithInfer

__all__ = ["GetNext", "NPUAllocFloatStatus", "NPUClearFloatStatus", "NPUGetFloatStatus"]


class _FloatStatus(PrimitiveWithInfer):
    def __init__(self) -> None:
        super().__init__()

    def __call__(self, *inputs: Any) -> Any:
        raise RuntimeError(
            f"{self.name} uses the overflow flags of an Ascend device. "
            "Look for overflow with ops.FloatStatus or amp.all_finite."
        )

    def infer_shape(self, *shapes: Any) -> Any:
        return [8]

    def infer_dtype(self, *types: Any) -> Any:
        return dtypes.float32


class NPUAllocFloatStatus(_FloatStatus):
    """Ascend's overflow flags. It can be planned and compile-checked; running it is an error."""


class NPUGetFloatStatus(_FloatStatus):
    """See `NPUAllocFloatStatus`."""


class NPUClearFloatStatus(_FloatStatus):
    """See `NPUAllocFloatStatus`."""


class GetNext(PrimitiveWithInfer):
    """The next batch in a device's data queue. It can be planned and compile-checked, but not run."""

    def __init__(self, types: Any, shapes: Any, output_num: int, shared_name: str) -> None:
        if not len(types) == len(shapes) == output_num:
            raise ValueError(f"GetNext needs {output_num} types and shapes, not {types} and {shapes}")
        self.types, self.shapes = tuple(types), tuple(map(tuple, shapes))
        self.shared_name = shared_name

    def __call__(self) -> Any:
        raise RuntimeError(
            "GetNext reads a device's data queue. Pass each batch to the network as arguments."
        )

    def infer_shape(self, *shapes: Any) -> Any:
        return self.shapes

    def infer_dtype(self, *types: Any) -> Any:
        return self.types
