"""Functions that make a tensor out of shapes and numbers."""

from __future__ import annotations

from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.values import Value
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_dtype, to_int
from graphcell.tensor.operands import common_dtype, value_of
from graphcell.tensor.operators.sources import counting
from graphcell.tensor.positions import integers
from graphcell.tensor.public import operation, public
from graphcell.tensor.tensor import Tensor, as_tensor

__all__ = [
    "arange", "eye", "fill", "full", "full_like", "linspace", "meshgrid", "one_hot", "ones", "ones_like",
    "scalar_to_array", "scalar_to_tensor", "sequence_mask", "tuple_to_array", "zeros", "zeros_like",
]  # fmt: skip

fill, scalar_to_array, tuple_to_array = P.Fill(), P.ScalarToArray(), P.TupleToArray()
scalar_to_tensor = P.ScalarToTensor()


@public
def zeros(size: Any, dtype: Any = None) -> Tensor:
    """Zeros, float32 by default."""
    return P.Zeros()(size, dtypes.float32 if dtype is None else dtype)


@public
def ones(shape: Any, dtype: Any = None) -> Tensor:
    """Ones, float32 by default."""
    return P.Ones()(shape, dtypes.float32 if dtype is None else dtype)


@public
def full(size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
    """A tensor with `fill_value` everywhere."""
    return fill(dtype or common_dtype(fill_value), size, fill_value)


@public
def zeros_like(input: Any, *, dtype: Any = None) -> Tensor:
    """Zeros with the input's shape, and by default its dtype."""
    return P.ZerosLike()(input if dtype is None else P.Cast()(input, dtype))


@public
def ones_like(input: Any, *, dtype: Any = None) -> Tensor:
    """Ones with the input's shape, and by default its dtype."""
    return P.OnesLike()(input if dtype is None else P.Cast()(input, dtype))


@public
def full_like(input: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
    """`fill_value` with the input's shape, and by default its dtype."""
    x = as_tensor(input)
    return fill(dtype or x.dtype, x.shape, fill_value)


@public
def eye(n: int, m: int | None = None, dtype: Any = None) -> Tensor:
    """Ones on the diagonal of an n by m matrix of zeros."""
    return P.Eye()(n, n if m is None else m, dtype or dtypes.float32)


@operation
def arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None) -> Value:
    """NumPy's arange: int64, or float32 if any bound is a float."""
    steps = counting(0, start, step) if end is None else counting(start, end, step)
    return value_of(steps, to_dtype(dtype or (dtypes.float32 if steps.dtype.is_inexact else dtypes.int64)))


@public
def linspace(start: Any, end: Any, steps: int) -> Tensor:
    """`steps` evenly spaced numbers, both ends included."""
    return P.LinSpace()(start, end, steps)


@public
def one_hot(indices: Any, depth: int, on_value: Any = 1, off_value: Any = 0, axis: int = -1) -> Tensor:
    """A new axis of length `depth` with `on_value` at each index, and `off_value` elsewhere."""
    return P.OneHot(axis)(indices, depth, on_value, off_value)


@public
def sequence_mask(lengths: Any, maxlen: int | None = None) -> Tensor:
    """A new last axis, on which the first `lengths` elements are true. Without `maxlen`, by fallback."""
    lengths = Tensor._wrap(integers(lengths))
    count = int(lengths.max()) if maxlen is None else to_int(maxlen, "maxlen", minimum=0)
    return arange(count) < lengths.expand_dims(-1)


@public
def meshgrid(*inputs: Any, indexing: str = "xy") -> tuple[Tensor, ...]:
    """NumPy's meshgrid."""
    return P.Meshgrid(indexing)(inputs)
