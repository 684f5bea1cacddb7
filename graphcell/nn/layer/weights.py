"""How layers make their Parameters."""

from __future__ import annotations

import math
from typing import Any

from graphcell.ir.dtypes import DType, float32
from graphcell.tensor.arguments import to_dtype
from graphcell.tensor.initializers import Uniform, initializer
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.tensor import Tensor


def parameter(name: str, init: Any, shape: tuple[int, ...], dtype: DType, trained: bool = True) -> Parameter:
    """A Tensor as `init` keeps its own dtype, as in MindSpore, unless `dtype` is not the default."""
    if isinstance(init, Tensor) and to_dtype(dtype) is not float32:
        init = init.astype(dtype, copy=False)
    return Parameter(initializer(init, shape, dtype), name=name, requires_grad=trained)


def weight(init: Any, shape: tuple[int, ...], dtype: DType) -> Parameter:
    """The weight (out, in, ...) of a linear map. Without `init` it is uniform on ±1/√fan_in."""
    if init is None and not to_dtype(dtype).is_inexact:
        raise TypeError(f"A random weight needs a float dtype, not {to_dtype(dtype).name}.")
    default = Uniform(1 / math.sqrt(math.prod(shape[1:])))
    return parameter("weight", default if init is None else init, shape, dtype)


def bias(init: Any, size: int, dtype: DType) -> Parameter:
    return parameter("bias", "zeros" if init is None else init, (size,), dtype)
