"""Clipping, by value or by norm. Each function takes a tensor, or a tuple or list such as the gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphcell.ir import dtypes
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import kind_of
from graphcell.tensor.functional.elementwise import cast, maximum, minimum
from graphcell.tensor.public import public
from graphcell.tensor.tensor import Tensor, as_tensor

__all__ = ["clamp", "clip", "clip_by_global_norm", "clip_by_norm", "clip_by_value"]


def _is_several(x: Any) -> bool:
    return isinstance(x, tuple | list) and all(isinstance(item, Tensor) for item in x)


def _for_each(function: Callable[[Tensor], Tensor], x: Any) -> Any:
    if not _is_several(x):
        return function(as_tensor(x))
    return (list if isinstance(x, list) else tuple)(map(function, x))


def _tensors(x: Any) -> Sequence[Tensor]:
    if not isinstance(x, Tensor) and not _is_several(x):
        raise TypeError(f"needs a tensor, or a tuple or list of them, not {kind_of(x)}")
    return [x] if isinstance(x, Tensor) else x


def _widened(x: Tensor) -> Tensor:
    return cast(x, dtypes.accumulator(x.dtype))


def _require_positive(limit: Any, what: str) -> None:
    if isinstance(limit, int | float) and not limit > 0:
        raise ValueError(f"{what} must be positive, not {limit}")


@public
def clip_by_value(x: Any, clip_value_min: Any = None, clip_value_max: Any = None) -> Any:
    """Brings a tensor, or each of several, within the bounds, of which one may be left out."""
    return _for_each(lambda tensor: tensor.clip(clip_value_min, clip_value_max), x)


@public
def clamp(input: Any, min: Any = None, max: Any = None) -> Any:
    """`clip_by_value` with PyTorch's argument names."""
    return clip_by_value(input, min, max)


clip = clamp


@public
def clip_by_global_norm(x: Any, clip_norm: Any = 1.0, use_norm: None = None) -> Any:
    """Scales all the tensors by one factor, so that their joint L2 norm is at most `clip_norm`."""
    _require_positive(clip_norm, "clip_norm")
    if use_norm is not None:
        raise ValueError("use_norm must be None: the norm is always computed")
    squares = [_widened(tensor).square().sum() for tensor in _tensors(x)]
    factor = clip_norm / maximum(P.Sqrt()(sum(squares)), clip_norm)
    clipped = tuple(cast(tensor * factor, tensor.dtype) for tensor in _tensors(x))
    return clipped[0] if isinstance(x, Tensor) else clipped


@public
def clip_by_norm(x: Any, max_norm: Any, norm_type: float = 2.0) -> Any:
    """Scales all the tensors by max_norm / (their joint norm + 1e-6), if that is below 1, as PyTorch does."""
    _require_positive(max_norm, "max_norm")
    norm = P.LpNorm((), norm_type)
    norms = [norm(_widened(tensor)) for tensor in _tensors(x)]
    factor = minimum(max_norm / (norm(P.Stack()(norms)) + 1e-6), 1) if norms else 1
    return _for_each(lambda tensor: cast(tensor * factor, tensor.dtype), x)
