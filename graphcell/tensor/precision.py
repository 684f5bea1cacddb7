"""The float type that the running Cell computes in, and the casts that follow from it."""

from __future__ import annotations

import threading
from typing import Any

from graphcell.ir.dtypes import DType
from graphcell.ir.primitives.elementwise import cast
from graphcell.tensor.box import Box


class _Precision(threading.local):
    dtype: DType | None = None  # None outside every Cell that `to_float` was called on


precision = _Precision()


def in_precision(data: Any, dtype: DType, parameters_only: bool = False) -> Any:
    """`data` with its float tensors cast to `dtype`, inside tuples, lists and dicts too."""
    from graphcell.tensor.parameter import Parameter  # it is built on this module

    def converted(item: Any) -> Any:
        if isinstance(item, Parameter if parameters_only else Box):
            stays = item._value.dtype.kind != "float" or item._value.dtype is dtype
            return item if stays else Box._tensor_class._wrap(cast(item._value, dtype))
        if type(item) is dict:
            return dict(zip(item, converted(list(item.values()))))
        if not isinstance(item, tuple | list):
            return item
        parts = [converted(part) for part in item]
        if all(new is old for new, old in zip(parts, item)):
            return item
        return getattr(item, "_make", list if isinstance(item, list) else tuple)(parts)

    return converted(data)
