"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import math
from typing import Any

from graphcell.ir.values import Value
from graphcell.tensor import arithmetic
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_axis, to_int, to_ints
from graphcell.tensor.public import operation, public
from graphcell.tensor.tensor import Tensor, as_tensor

__all__ = [
    "addmm", "baddbmm", "bmm", "dense", "dot", "einsum", "inner", "linear", "matmul", "mm", "mv", "outer",
    "tensor_dot", "tensordot", "trace",
]  # fmt: skip

mm, bmm = P.MatMul(), P.BatchMatMul()


@operation
def matmul(input: Any, other: Any) -> Value:
    """NumPy's matmul."""
    return arithmetic.matmul(input, other)


@public
def einsum(equation: str, *operands: Any) -> Tensor:
    """NumPy's einsum."""
    is_listed = len(operands) == 1 and isinstance(operands[0], tuple | list)
    return P.Einsum(equation)(operands[0] if is_listed else operands)


@public
def tensor_dot(x1: Any, x2: Any, axes: Any) -> Tensor:
    """NumPy's tensordot: sums over the last `axes` axes of x1 and the first of x2, or over two lists."""
    a, b = as_tensor(x1), as_tensor(x2)
    if not isinstance(axes, tuple | list):
        axes = range(-to_int(axes, "axes", minimum=0), 0), range(axes)
    if len(axes) != 2:
        raise ValueError(f"needs a number of axes, or the axes of each tensor, not {axes}")
    of_a, of_b = ([to_axis(n, x.ndim) for n in to_ints(side, "an axis")] for side, x in zip(axes, (a, b)))
    if [a.shape[axis] for axis in of_a] != [b.shape[axis] for axis in of_b]:
        raise ValueError(f"the axes {of_a} and {of_b} do not have the same sizes")
    a = a.transpose([axis for axis in range(a.ndim) if axis not in of_a] + of_a)
    b = b.transpose(of_b + [axis for axis in range(b.ndim) if axis not in of_b])
    rows, depth, columns = a.shape[: a.ndim - len(of_a)], b.shape[: len(of_b)], b.shape[len(of_b) :]
    left = a.reshape(math.prod(rows), math.prod(depth))
    right = b.reshape(math.prod(depth), math.prod(columns))
    return (left @ right).reshape(rows + columns)


tensordot = tensor_dot


@public
def dot(input: Any, other: Any) -> Tensor:
    """NumPy's dot."""
    return tensor_dot(input, other, (-1, -min(as_tensor(other).ndim, 2)))


@public
def mv(mat: Any, vec: Any) -> Tensor:
    """The product of a matrix and a vector."""
    if (as_tensor(mat).ndim, as_tensor(vec).ndim) != (2, 1):
        raise ValueError("needs a matrix and a vector")
    return matmul(mat, vec)


@public
def inner(input: Any, other: Any) -> Tensor:
    """The sums of products over the last axis of each."""
    return tensor_dot(input, other, (-1, -1))


@public
def outer(input: Any, vec2: Any) -> Tensor:
    """The product of each element of one vector with each of another."""
    a, b = as_tensor(input), as_tensor(vec2)
    if not a.ndim == b.ndim == 1:
        raise ValueError("needs two vectors")
    return a.expand_dims(1) * b


@public
def addmm(input: Any, mat1: Any, mat2: Any, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """beta·input + alpha·(mat1 @ mat2)"""
    x = as_tensor(input)
    is_ignored = type(beta) in (int, float) and beta == 0  # even where it is NaN, as in BLAS and PyTorch
    return (x.fill(0) if is_ignored else x * beta) + matmul(mat1, mat2) * alpha


@public
def baddbmm(input: Any, batch1: Any, batch2: Any, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """`addmm` for batches of matrices."""
    return addmm(input, batch1, batch2, beta=beta, alpha=alpha)


@public
def trace(input: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    """The sum of a diagonal."""
    return as_tensor(input).diagonal(offset, axis1, axis2).sum(-1, dtype)


@public
def dense(input: Any, weight: Any, bias: Any = None) -> Tensor:
    """input·weightᵀ + bias, over the last axis of the input."""
    x = as_tensor(input)
    product = P.BatchMatMul(transpose_b=True)(x.expand_dims(0) if x.ndim == 1 else x, weight)
    product = product.squeeze(0) if x.ndim == 1 else product
    return product if bias is None else product + bias


linear = dense
