"""Spreads, medians and counts, and the sums that leave out NaN."""

from __future__ import annotations

from typing import Any

from graphcell.ir import dtypes
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_axis, to_dtype, to_flag, to_int
from graphcell.tensor.functional.elementwise import isnan, masked_fill
from graphcell.tensor.functional.reductions import mean, sum
from graphcell.tensor.positions import integers
from graphcell.tensor.promotion import inexact
from graphcell.tensor.public import public
from graphcell.tensor.tensor import Tensor, as_tensor

__all__ = ["bincount", "median", "nanmean", "nansum", "std", "std_mean", "var", "var_mean"]


@public
def var(input: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The variance, with the count less `ddof` as its divisor."""
    return as_tensor(input).var(axis, ddof, keepdims)


@public
def std(input: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The root of `var`."""
    return as_tensor(input).std(axis, ddof, keepdims)


@public
def var_mean(input: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """(`var`, `mean`)"""
    return var(input, axis, ddof, keepdims), mean(input, axis, keepdims)


@public
def std_mean(input: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """(`std`, `mean`)"""
    return std(input, axis, ddof, keepdims), mean(input, axis, keepdims)


@public
def median(input: Any, axis: int = -1, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The middle value along `axis`, or the lower of two, and its int64 index. It is NaN if any is."""
    x = as_tensor(input)
    count = x.shape[to_axis(axis, x.ndim)]
    if not count:
        raise ValueError("an empty axis has no median")
    values, order = P.Sort(axis)(x)
    has_nan = isnan(values.narrow(axis, -1, 1))
    found = order.narrow(axis, -1, 1).where(has_nan, order.narrow(axis, (count - 1) // 2, 1)).long()
    middle = x.gather_elements(axis, found)
    return (middle, found) if to_flag(keepdims, "keepdims") else (middle.squeeze(axis), found.squeeze(axis))


@public
def nansum(input: Any, axis: Any = None, keepdims: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum of the elements that are not NaN."""
    return sum(masked_fill(input, isnan(input), 0), axis, keepdims, dtype=dtype)


@public
def nanmean(input: Any, axis: Any = None, keepdims: bool = False, *, dtype: Any = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    x = as_tensor(input)
    dtype = inexact(to_dtype(dtype or x.dtype))
    total = nansum(x, axis, keepdims, dtype=dtypes.accumulator(dtype))
    return (total / sum(~isnan(x), axis, keepdims)).astype(dtype, copy=False)


@public
def bincount(input: Any, weights: Any = None, minlength: int = 0) -> Tensor:
    """NumPy's bincount: how often each number from 0 up occurs, or the sum of its weights. By fallback."""
    ids = Tensor._wrap(integers(input))
    if ids.ndim != 1 or (ids < 0).any():
        raise ValueError("needs a vector of integers that are not negative")
    count = max(int(ids.max()) + 1 if ids.size else 0, to_int(minlength, "minlength", minimum=0))
    return P.UnsortedSegmentSum()(ids.long().fill(1) if weights is None else weights, ids, count)
