"""Norms, distances and angles."""

from __future__ import annotations

from typing import Any

from graphcell.tensor import arithmetic
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_axes, to_axis, to_ints
from graphcell.tensor.functional.elementwise import cast, maximum
from graphcell.tensor.functional.reductions import amax, amin, sum
from graphcell.tensor.public import public
from graphcell.tensor.tensor import Tensor, as_tensor

__all__ = ["cdist", "cosine_similarity", "norm", "normalize"]


@public
def norm(A: Any, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """NumPy's `linalg.norm`, but for the orders of a matrix that need its singular values."""
    x = as_tensor(A if dtype is None else cast(A, dtype))
    axes = to_axes(dim, x.ndim)
    if ord is None or (ord == "fro" and len(axes) == 2):
        return P.LpNorm(dim, 2, keepdim)(x)
    if len(axes) == 1:
        return P.LpNorm(dim, ord, keepdim)(x)
    if len(axes) != 2 or ord not in (1, -1, float("inf"), -float("inf")):
        raise ValueError(f"there is no norm of order {ord!r} over {len(axes)} axes")
    given = () if dim is None else to_ints(dim, "an axis")
    rows, columns = [to_axis(axis, x.ndim) for axis in given] or axes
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
def cdist(x1: Any, x2: Any, p: float = 2.0) -> Tensor:
    """The p-norm distance of each row of (..., P, M) from each row of (..., R, M), as (..., P, R)."""
    x, y = as_tensor(x1), as_tensor(x2)
    if min(x.ndim, y.ndim) < 2 or x.shape[-1] != y.shape[-1]:
        raise ValueError("needs matrices, or batches of them, with rows of one length")
    return P.LpNorm(-1, p)(x.expand_dims(-2) - y.expand_dims(-3))
