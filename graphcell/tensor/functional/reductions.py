"""Reductions, and their running forms."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic, reducing
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_int
from graphcell.tensor.functional.creation import arange
from graphcell.tensor.functional.elementwise import cast, greater, isfinite, isnan, less, stop_gradient, where
from graphcell.tensor.operands import value_of
from graphcell.tensor.public import operation, public
from graphcell.tensor.tensor import Tensor, as_tensor

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "cummax", "cummin", "cumprod",
    "cumsum", "diff", "logsumexp", "max", "mean", "min", "prod", "reduce_max", "reduce_mean", "reduce_min",
    "reduce_prod", "reduce_sum", "sum",
]  # fmt: skip

reduce_sum, reduce_mean, reduce_prod = P.ReduceSum(), P.ReduceMean(), P.ReduceProd()
reduce_max, reduce_min = P.ReduceMax(), P.ReduceMin()


def _in(dtype: Any, x: Any) -> Any:
    return x if dtype is None else cast(x, dtype)


@public
def sum(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum over `dim`, or over everything. That of 8-bit or 16-bit integers is int64."""
    x = as_tensor(input)
    if dtype is None and x.dtype.is_integer and x.itemsize < 4:
        dtype = dtypes.int64
    return P.ReduceSum(keepdim)(_in(dtype, x), dim)


@public
def mean(x: Any, axis: Any = None, keep_dims: bool = False) -> Tensor:
    """The mean over `axis`, or over everything."""
    return P.ReduceMean(keep_dims)(x, axis)


@public
def prod(input: Any, axis: Any = None, keep_dims: bool = False, dtype: Any = None) -> Tensor:
    """The product over `axis`, or over everything."""
    return P.ReduceProd(keep_dims)(_in(dtype, input), axis)


@public
def amax(input: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The maximum over `axis`, or over everything."""
    return P.ReduceMax(keepdims)(input, axis)


@public
def amin(input: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The minimum over `axis`, or over everything."""
    return P.ReduceMin(keepdims)(input, axis)


@public
def all(input: Any, axis: Any = None, keep_dims: bool = False) -> Tensor:
    """Whether every element is true."""
    return P.ReduceAll(keep_dims)(input, axis)


@public
def any(input: Any, axis: Any = None, keep_dims: bool = False) -> Tensor:
    """Whether any element is true."""
    return P.ReduceAny(keep_dims)(input, axis)


@public
def count_nonzero(x: Any, axis: Any = (), keep_dims: bool = False, dtype: Any = dtypes.int32) -> Tensor:
    """How many elements are not 0."""
    return sum(as_tensor(x) != 0, axis, keep_dims, dtype=dtype)


@public
def cumsum(x: Any, axis: int, dtype: Any = None) -> Tensor:
    """Running sums along `axis`."""
    return P.CumSum()(_in(dtype, x), axis)


@public
def cumprod(input: Any, axis: int, dtype: Any = None) -> Tensor:
    """Running products along `axis`."""
    return P.CumProd()(_in(dtype, input), axis)


def _running_extreme(x: Tensor, axis: int, beats: Callable[[Any, Any], Tensor]) -> tuple[Tensor, Tensor]:
    """Each pass doubles how far back an element has looked."""
    values = x.swapaxes(axis, 0)
    found = arange(len(values)).reshape((len(values),) + (1,) * (x.ndim - 1)).expand_as(values)
    for doublings in range(builtins.max(len(values) - 1, 0).bit_length()):
        step = 2**doublings
        earlier, found_earlier = (P.Concat(0)([part[:step], part[:-step]]) for part in (values, found))
        wins = beats(earlier, values) | (isnan(earlier) & ~isnan(values))
        values, found = where(wins, earlier, values), where(wins, found_earlier, found)
    return values.swapaxes(axis, 0), found.swapaxes(axis, 0)


@public
def cummax(input: Any, axis: int) -> tuple[Tensor, Tensor]:
    """The running maxima along `axis`, and the int64 index of the last element that equals each."""
    return _running_extreme(as_tensor(input), axis, greater)


@public
def cummin(input: Any, axis: int) -> tuple[Tensor, Tensor]:
    """`cummax` for minima."""
    return _running_extreme(as_tensor(input), axis, less)


@public
def diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """NumPy's diff."""
    parts = [as_tensor(part).swapaxes(axis, 0) for part in (prepend, x, append) if part is not None]
    rows = P.Concat(0)(parts)
    for _ in range(to_int(n, "n", minimum=0)):
        rows = rows[1:] != rows[:-1] if rows.dtype is dtypes.bool_ else rows[1:] - rows[:-1]
    return rows.swapaxes(axis, 0)


def _with_indices(operator: type[Any], x: Tensor, axis: int | None, keepdims: bool) -> tuple[Tensor, Tensor]:
    indices, values = operator(axis or 0, keepdims)(x.flatten() if axis is None else x)
    shape = (1,) * x.ndim if axis is None and keepdims else values.shape
    return values.reshape(shape), cast(indices, dtypes.int64).reshape(shape)


@public
def max(input: Any, axis: int | None = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """(maxima, int64 indices). With no axis, the index is into the flattened tensor."""
    return _with_indices(P.ArgMaxWithValue, as_tensor(input), axis, keepdims)


@public
def min(input: Any, axis: int | None = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """(minima, int64 indices). With no axis, the index is into the flattened tensor."""
    return _with_indices(P.ArgMinWithValue, as_tensor(input), axis, keepdims)


@operation
def argmax(input: Any, dim: int | None = None, keepdim: bool = False) -> Value:
    """The int64 position of the first maximum."""
    return reducing.argmax(value_of(input), dim, keepdim)


@operation
def argmin(input: Any, axis: int | None = None, keepdims: bool = False) -> Value:
    """The int64 position of the first minimum."""
    return reducing.argmin(value_of(input), axis, keepdims)


@public
def logsumexp(input: Any, axis: Any, keep_dims: bool = False) -> Tensor:
    """log(Σeˣ), without overflow."""
    (x,) = arithmetic.as_floats(input)
    wide = Tensor._wrap(value_of(x, dtypes.accumulator(x.dtype)))
    top = stop_gradient(amax(wide, axis, True))
    top = where(isfinite(top), top, 0)
    total = sum((wide - top).exp(), axis, keep_dims).log()
    return cast(total + top.reshape(total.shape), x.dtype)
