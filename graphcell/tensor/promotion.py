"""Which dtype a mix of tensors and Python numbers is computed in."""

from __future__ import annotations

import functools

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.dtypes import DType
from graphcell.tensor.arguments import DEFAULT_DTYPES

_LEVELS = {"bool": 0, "int": 1, "uint": 1, "float": 2, "complex": 3}


@functools.cache
def promote(a: DType, b: DType) -> DType:
    """The dtype for two tensors. A float wins over any integer, however wide."""
    low, high = sorted((a, b), key=lambda dtype: _LEVELS[dtype.kind])
    if low is high or (high.is_inexact and not low.is_inexact):
        return high
    return dtypes.from_numpy(np.promote_types(dtypes.accumulator(a).numpy, dtypes.accumulator(b).numpy))


@functools.lru_cache(maxsize=1024)
def result_dtype(*operands: DType | type) -> DType:
    """Each operand is a tensor's dtype or a Python number's type. A number changes only the kind."""
    tensors = [operand for operand in operands if isinstance(operand, DType)]
    result = functools.reduce(promote, tensors, dtypes.bool_)
    for number in operands:
        if isinstance(number, type) and _LEVELS[DEFAULT_DTYPES[number].kind] > _LEVELS[result.kind]:
            result = promote(result, DEFAULT_DTYPES[number])
    return result


def inexact(dtype: DType) -> DType:
    """The dtype for a function with fractional results."""
    return dtype if dtype.is_inexact else dtypes.float32
