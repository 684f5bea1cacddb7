"""Dropout, normalisation and attention."""

from __future__ import annotations

import math
from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.primitives import composites
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_float, to_fraction, to_int, to_shape
from graphcell.tensor.functional.creation import ones, zeros, zeros_like
from graphcell.tensor.functional.elementwise import rsqrt, where
from graphcell.tensor.functional.sampling import operator_seed
from graphcell.tensor.functional.shapes import tril
from graphcell.tensor.public import public
from graphcell.tensor.tensor import Tensor, as_tensor

__all__ = [
    "batch_norm", "bias_add", "dropout", "dropout1d", "dropout2d", "dropout3d", "group_norm", "layer_norm",
    "rms_norm", "scaled_dot_product_attention",
]  # fmt: skip

bias_add = P.BiasAdd()


def _dropped(operator: type[P.Dropout], x: Any, p: float, training: bool, seed: int | None) -> Tensor:
    p = to_fraction(p, "p")
    if not training or not p:
        return as_tensor(x).copy()
    return operator(1 - p, operator_seed(seed))(x)[0] if p < 1 else zeros_like(x)


@public
def dropout(input: Any, p: float = 0.5, training: bool = True, seed: int | None = None) -> Tensor:
    """Zeroes each element with probability `p`, and scales the others by 1 / (1 − p)."""
    return _dropped(P.Dropout, input, p, training, seed)


@public
def dropout2d(input: Any, p: float = 0.5, training: bool = True) -> Tensor:
    """`dropout` of whole channels of (N, C, ...)."""
    return _dropped(P.Dropout2D, input, p, training, None)


dropout1d = dropout3d = dropout2d


def _widened(x: Tensor) -> Tensor:
    if x.dtype.kind != "float":
        raise TypeError("needs an input of floats")
    return x.astype(dtypes.accumulator(x.dtype), copy=False)


def _scaled(x: Tensor, weight: Any, bias: Any, shape: tuple[int, ...], trailing: int = 0) -> Tensor:
    """x·weight + bias, where these have `shape` and are followed by `trailing` axes of x."""
    for operand, apply in ((weight, P.Mul()), (bias, P.Add())):
        if operand is not None:
            if as_tensor(operand).shape != shape:
                raise ValueError(f"needs a weight and a bias of shape {shape}")
            x = apply(x, as_tensor(operand).astype(x.dtype, copy=False).reshape(shape + (1,) * trailing))
    return x


def _standardised(x: Tensor, count: int, eps: float) -> Tensor:
    """Zero mean and unit variance over the last `count` axes."""
    axes = tuple(range(x.ndim - count, x.ndim))
    return Tensor._wrap(composites.normalize(_widened(x)._value, axes=axes, epsilon=to_float(eps, "eps")))


def _last_sizes(x: Tensor, normalized_shape: Any) -> tuple[int, ...]:
    shape = to_shape(normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"needs an input whose shape ends in {shape}")
    return shape


@public
def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Normalises over the last axes, which have `normalized_shape`."""
    x = as_tensor(input)
    shape = _last_sizes(x, normalized_shape)
    return _scaled(_standardised(x, len(shape), eps), weight, bias, shape).astype(x.dtype, copy=False)


@public
def rms_norm(x: Any, gamma: Any, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """(gamma·x·r, r), where r = 1 / √(mean(x²) + epsilon) over the last axes, which have gamma's shape."""
    x = as_tensor(x)
    wide, shape = _widened(x), _last_sizes(x, as_tensor(gamma).shape)
    scale = rsqrt((wide * wide).mean(range(-len(shape), 0), True) + epsilon)
    return _scaled(wide * scale, gamma, None, shape).astype(x.dtype, copy=False), scale


@public
def group_norm(
    input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Normalises each of `num_groups` runs of channels in each sample of (N, C, ...)."""
    x, groups = as_tensor(input), to_int(num_groups, "num_groups", minimum=1)
    if x.ndim < 2 or x.shape[1] % groups:
        raise ValueError(f"needs an input of shape (N, C, ...) in which {groups} divides C")
    unit = _standardised(x.reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups), 1, eps)
    return _scaled(unit.reshape(x.shape), weight, bias, x.shape[1:2], x.ndim - 2).astype(x.dtype, copy=False)


@public
def batch_norm(
    input_x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`ops.BatchNorm`'s first result. Training updates the running statistics, with the biased variance."""
    shape = as_tensor(running_mean).shape
    scale, shift = ones(shape) if weight is None else weight, zeros(shape) if bias is None else bias
    return P.BatchNorm(training, eps, momentum)(input_x, scale, shift, running_mean, running_var)[0]


def attention_weights(query: Tensor, key: Tensor, scale: float, masks: list[Tensor], p: float) -> Tensor:
    """Each mask is added to the scores or, if it is bool, is true where a query may look."""
    scores = P.BatchMatMul(transpose_b=True)(query, key) * scale
    for mask in masks:
        if mask.dtype is not dtypes.bool_ and mask.dtype.kind != "float":
            raise TypeError(f"a mask must be bool or float, not {mask.dtype.name}")
        mask = mask.broadcast_to(scores.shape)
        if mask.dtype is dtypes.bool_:
            scores = where(mask, scores, -math.inf)
        else:
            scores = scores + mask.astype(scores.dtype)
    weights = P.Softmax(-1)(scores)
    return dropout(weights, p) if p else weights


@public
def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """softmax(query·keyᵀ·scale + mask)·value, as in PyTorch. A bool mask is true where a query may look.

    A query that may look nowhere gives NaN.
    """
    query, key = as_tensor(query), as_tensor(key)
    if min(query.ndim, key.ndim) < 2:
        raise ValueError("needs a query and a key of shape (..., length, features)")
    masks = [] if attn_mask is None else [as_tensor(attn_mask)]
    masks += [tril(ones((query.shape[-2], key.shape[-2]), dtypes.bool_))] if is_causal else []
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else scale
    return P.BatchMatMul()(attention_weights(query, key, scale, masks, dropout_p), value)
