"""How a Cell runs after `to_float`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphcell.frontend.protocol import higher_order
from graphcell.ir.dtypes import DType, bfloat16, float16, float32
from graphcell.tensor.arguments import to_dtype
from graphcell.tensor.precision import precision
from graphcell.tensor.tensor import Tensor
from graphcell.transforms.trees import tensors_in

PRECISION_FLAGS = {"fp16": float16, "bf16": bfloat16, "fp32": float32}


def with_precision(function: Callable[..., Any], dtype: DType, result: DType | None) -> Callable[..., Any]:
    """`function` with its float inputs, and the Parameters that its operators read, cast to `dtype`.

    Its float results are cast to `result`, unless that is None.
    """

    def lowered(*args: Any, **kwargs: Any) -> Any:
        inputs, named = cast_floats(args, dtype), cast_floats(kwargs, dtype)
        output = _computing_in(lambda: function(*inputs, **named), to_dtype(dtype))
        return output if result is None else cast_floats(output, result)

    return lowered


def cast_floats(data: Any, dtype: DType) -> Any:
    """`data` with its float tensors cast. A container that has none to cast stays the same object."""
    if isinstance(data, Tensor):
        return data.astype(dtype, copy=False) if data.dtype.kind == "float" else data
    if not isinstance(data, (tuple, list, dict)):
        return data
    if not any([x.dtype.kind == "float" and x.dtype is not dtype for x in tensors_in(data)]):
        return data
    parts = [cast_floats(item, dtype) for item in (data.values() if isinstance(data, dict) else data)]
    if isinstance(data, dict):
        return dict(zip(data, parts))
    if hasattr(data, "_fields"):
        return type(data)(*parts)
    return parts if isinstance(data, list) else tuple(parts)


@higher_order
def _computing_in(function: Callable[[], Any], dtype: DType) -> Any:
    previous, precision.dtype = precision.dtype, dtype
    try:
        return function()
    finally:
        precision.dtype = previous


def mixed_precision_cast(dtype: DType, data: Any) -> Any:
    """`data` with its float tensors, inside tuples, lists and dicts too, cast to `dtype`."""
    return cast_floats(data, dtype)
