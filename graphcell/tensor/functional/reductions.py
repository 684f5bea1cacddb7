"""Reductions, statistics and norms."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic, reducing
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_axes, to_axis
from graphcell.tensor.functional.elementwise import cast, isfinite, maximum, stop_gradient, where
from graphcell.tensor.operands import value_of
from graphcell.tensor.tensor import Tensor, as_tensor, operation, public

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "clip_by_global_norm", "cosine_similarity",
    "count_nonzero", "cumprod", "cumsum", "logsumexp", "max", "mean", "min", "norm", "normalize", "prod",
    "reduce_max", "reduce_mean", "reduce_min", "reduce_prod", "reduce_sum", "std", "sum", "var",
]  # fmt: skip

reduce_sum, reduce_mean, reduce_prod = P.ReduceSum(), P.ReduceMean(), P.ReduceProd()
reduce_max, reduce_min = P.ReduceMax(), P.ReduceMin()


def _in(dtype: Any, x: Any) -> Any:
    return x if dtype is None else cast(x, dtype)


@public
def sum(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum over `dim`, or over everything."""
    return P.ReduceSum(keepdim)(_in(dtype, input), dim)


@public
def mean(x: Any, axis: Any = None, keep_dims: bool = False) -> Tensor:
    """The mean over `axis`, or over everything."""
    return P.ReduceMean(keep_dims)(x, axis)


@public
def prod(input: Any, axis: Any = None, keep_dims: bool = False) -> Tensor:
    """The product over `axis`, or over everything."""
    return P.ReduceProd(keep_dims)(input, axis)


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
def var(input: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The variance, with the count less `ddof` as its divisor."""
    return as_tensor(input).var(axis, int(ddof) if isinstance(ddof, bool) else ddof, keepdims)


@public
def std(input: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The root of `var`."""
    return var(input, axis, ddof, keepdims).sqrt()


@public
def logsumexp(input: Any, axis: Any, keep_dims: bool = False) -> Tensor:
    """log(Σeˣ), without overflow."""
    (x,) = arithmetic.as_floats(input)
    wide = Tensor._wrap(value_of(x, dtypes.accumulator(x.dtype)))
    top = stop_gradient(amax(wide, axis, True))
    top = where(isfinite(top), top, 0)
    total = sum((wide - top).exp(), axis, keep_dims).log()
    return cast(total + top.reshape(total.shape), x.dtype)


@public
def norm(A: Any, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """NumPy's `linalg.norm`, but for the orders of a matrix that need its singular values."""
    x = as_tensor(_in(dtype, A))
    axes = to_axes(dim, x.ndim)
    if ord is None or (ord == "fro" and len(axes) == 2):
        return P.LpNorm(dim, 2, keepdim)(x)
    if len(axes) == 1:
        return P.LpNorm(dim, ord, keepdim)(x)
    if len(axes) != 2 or ord not in (1, -1, float("inf"), -float("inf")):
        raise ValueError(f"there is no norm of order {ord!r} over {len(axes)} axes")
    rows, columns = axes if dim is None else [to_axis(axis, x.ndim) for axis in dim]
    sums = P.LpNorm(rows if abs(ord) == 1 else columns, 1, True)(x)
    return (amax if ord > 0 else amin)(sums, axes, keepdim)


@public
def normalize(input: Any, p: float = 2.0, axis: Any = 1, eps: float = 1e-12) -> Tensor:
    """Divides the input by its p-norm along `axis`, or by `eps` if that is larger."""
    return input / maximum(P.LpNorm(axis, p, True)(input), eps)


@public
def cosine_similarity(x1: Any, x2: Any, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `axis`."""
    x, y = map(Tensor._wrap, arithmetic.as_floats(x1, x2))
    return sum(normalize(x, 2, axis, eps) * normalize(y, 2, axis, eps), axis)


@public
def clip_by_global_norm(
    x: Sequence[Tensor], clip_norm: Any = 1.0, use_norm: None = None
) -> tuple[Tensor, ...]:
    """Scales all the tensors by one factor, so that their joint L2 norm is at most `clip_norm`."""
    if isinstance(clip_norm, int | float) and not clip_norm > 0:
        raise ValueError(f"clip_norm must be positive, not {clip_norm}")
    if use_norm is not None:
        raise ValueError("use_norm must be None: the norm is always computed")
    if not isinstance(x, tuple | list):
        raise TypeError("needs a tuple or list of tensors")
    squares = [cast(tensor, dtypes.accumulator(tensor.dtype)).square().sum() for tensor in x]
    factor = clip_norm / maximum(P.Sqrt()(builtins.sum(squares)), clip_norm)
    return tuple(cast(tensor * factor, tensor.dtype) for tensor in x)
