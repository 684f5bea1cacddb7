"""How layers make their Parameters."""

from __future__ import annotations

import math
from typing import Any

from graphcell.ir.dtypes import DType
from graphcell.tensor.initializers import Uniform, initializer
from graphcell.tensor.parameter import Parameter


def parameter(name: str, init: Any, shape: tuple[int, ...], dtype: DType, trained: bool = True) -> Parameter:
    return Parameter(initializer(init, shape, dtype), name=name, requires_grad=trained)


def weight(init: Any, shape: tuple[int, ...], dtype: DType) -> Parameter:
    """The weight (out, in, ...) of a linear map. Without `init` it is uniform on ±1/√fan_in."""
    default = Uniform(1 / math.sqrt(math.prod(shape[1:])))
    return parameter("weight", default if init is None else init, shape, dtype)


def bias(init: Any, size: int, dtype: DType) -> Parameter:
    return parameter("bias", "zeros" if init is None else init, (size,), dtype)
