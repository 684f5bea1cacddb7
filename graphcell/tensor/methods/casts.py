"""The methods that are named after a dtype. They are apart because their names hide Python's own types."""

from __future__ import annotations

from graphcell.ir import dtypes
from graphcell.tensor.box import Box
from graphcell.tensor.methods.forwarding import Method, documented


def _cast(name: str, dtype: dtypes.DType) -> Method:
    return documented(lambda self: self.astype(dtype, copy=False), name, f"This tensor as {dtype.name}.")


class Casts(Box):
    half, float = _cast("half", dtypes.float16), _cast("float", dtypes.float32)
    bfloat16, double = _cast("bfloat16", dtypes.bfloat16), _cast("double", dtypes.float64)
    bool, byte = _cast("bool", dtypes.bool_), _cast("byte", dtypes.uint8)
    short, int = _cast("short", dtypes.int16), _cast("int", dtypes.int32)
    long = _cast("long", dtypes.int64)
    type = documented(
        lambda self, dtype: self.astype(dtype, copy=False), "type", "`astype(dtype, copy=False)`"
    )
