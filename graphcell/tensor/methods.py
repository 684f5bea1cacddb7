"""The methods of Tensor that are only another way to write something: `x.tril(1)` is `ops.tril(x, 1)`."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from graphcell.ir import dtypes
from graphcell.tensor.box import Box

if TYPE_CHECKING:
    from graphcell.tensor.tensor import Tensor


@functools.cache
def function_named(name: str) -> Callable[..., Any]:
    """The functions are built on Tensor, so they are looked up late."""
    return getattr(importlib.import_module("graphcell.tensor.functional"), name)


def _documented(method: Callable[..., Any], name: str, doc: str) -> Callable[..., Any]:
    method.__name__, method.__qualname__, method.__doc__ = name, f"Tensor.{name}", doc
    return method


def _function(name: str) -> Callable[..., Any]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        return function_named(name)(self, *args, **kwargs)

    return _documented(method, name, f"`ops.{name}` of this tensor.")


def _functions(names: str) -> list[Callable[..., Any]]:
    return [_function(name) for name in names.split()]


def _cast(name: str, dtype: dtypes.DType) -> Callable[..., Any]:
    return _documented(lambda self: self.astype(dtype, copy=False), name, f"This tensor as {dtype.name}.")


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result = getattr(self, name)(*args, **kwargs)
        if result.dtype.kind != self.dtype.kind and not (result.dtype.is_integer and self.dtype.is_integer):
            raise TypeError(f"{name}_ cannot store {result.dtype.name} in a {self.dtype.name} tensor.")
        return self.copy_(result)

    return _documented(method, f"{name}_", f"`{name}`, with the result written to this tensor.")


class Shorthands(Box):
    """A base class of `Tensor`."""

    neg, negative, sign, trunc, reciprocal = _functions("neg negative sign trunc reciprocal")
    rsqrt, expm1, log1p, log2, log10, erf, erfc = _functions("rsqrt expm1 log1p log2 log10 erf erfc")
    tan, asin, acos, atan, atan2 = _functions("tan asin acos atan atan2")
    sinh, cosh, asinh, acosh, atanh = _functions("sinh cosh asinh acosh atanh")
    maximum, minimum, clamp, lerp, remainder, fmod = _functions("maximum minimum clamp lerp remainder fmod")
    div, divide, multiply, subtract, floor_divide = _functions("div divide multiply subtract floor_divide")
    eq, ne, lt, le, gt, ge = _functions("eq ne lt le gt ge")
    equal, not_equal, less, less_equal = _functions("equal not_equal less less_equal")
    greater, greater_equal, isclose = _functions("greater greater_equal isclose")
    isnan, isinf, isfinite, nan_to_num = _functions("isnan isinf isfinite nan_to_num")
    logical_and, logical_or, logical_not = _functions("logical_and logical_or logical_not")
    logical_xor, bitwise_and, bitwise_or = _functions("logical_xor bitwise_and bitwise_or")
    bitwise_xor, relu, softmax, log_softmax = _functions("bitwise_xor relu softmax log_softmax")
    amax, amin, norm, logsumexp, cumprod = _functions("amax amin norm logsumexp cumprod")
    count_nonzero, sort, argsort, topk, top_k = _functions("count_nonzero sort argsort topk top_k")
    dot, mm, bmm, outer, trace = _functions("dot mm bmm outer trace")
    split, chunk, unbind, narrow, unflatten = _functions("split chunk unbind narrow unflatten")
    flip, roll, moveaxis, movedim = _functions("flip roll moveaxis movedim")
    tril, triu, diag, diagonal = _functions("tril triu diag diagonal")
    repeat = repeat_interleave = _function("repeat_interleave")
    gather, gather_elements, gather_nd, take = _functions("gather gather_elements gather_nd take")
    index_select, scatter, searchsorted = _functions("index_select scatter searchsorted")
    masked_select, nonzero, multinomial = _functions("masked_select nonzero multinomial")
    fill, detach = _function("full_like"), _function("stop_gradient")

    add_, sub_, mul_, div_ = map(_in_place, ("add", "sub", "mul", "div"))
    clamp_, masked_fill_, fill_ = map(_in_place, ("clamp", "masked_fill", "fill"))

    def copy_(self: Any, source: Any) -> Tensor:
        """Write `source` to this tensor, broadcast and cast."""
        self[...] = source
        return self

    def zero_(self) -> Tensor:
        """Write zeros to this tensor."""
        return self.copy_(0)

    def itemset(self: Any, *args: Any) -> Tensor:
        """`itemset([index,] value)`: a copy with one element changed. An int is a flat position."""
        *index, value = args
        changed = self.copy() if index and isinstance(index[0], tuple) else self.flatten()
        if len(index) > 1 or (not index and self.size != 1):
            raise ValueError("itemset takes one index and a value, or only a value for one element.")
        changed[index[0] if index else 0] = value
        return changed.reshape(self.shape)

    def where(self, condition: Any, y: Any) -> Tensor:
        """This tensor where the condition is true, and y elsewhere."""
        return function_named("where")(condition, self, y)

    def ptp(self: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
        """The maximum less the minimum."""
        return self.max(axis, keepdims) - self.min(axis, keepdims)

    def clone(self: Any) -> Tensor:
        """The same as `copy`."""
        return self.copy()

    def contiguous(self: Any) -> Tensor:
        """This tensor, since all are contiguous."""
        return self

    def cpu(self: Any) -> Tensor:
        """`to("cpu")`"""
        return self.to("cpu")

    def t(self: Any) -> Tensor:
        """The transpose of a matrix."""
        if self.ndim > 2:
            raise ValueError(f"t() needs at most two dimensions, got the shape {self.shape}.")
        return self.T

    def type_as(self: Any, other: Tensor) -> Tensor:
        """This tensor with the other's dtype."""
        return self.astype(other.dtype, copy=False)

    def reshape_as(self: Any, other: Tensor) -> Tensor:
        """This tensor with the other's shape."""
        return self.reshape(other.shape)

    view_as = reshape_as

    def new_zeros(self: Any, size: Any, dtype: Any = None) -> Tensor:
        """Zeros, by default of this tensor's dtype."""
        return function_named("zeros")(size, dtype or self.dtype)

    def new_ones(self: Any, size: Any, dtype: Any = None) -> Tensor:
        """Ones, by default of this tensor's dtype."""
        return function_named("ones")(size, dtype or self.dtype)

    def is_floating_point(self) -> Any:
        """Whether the dtype is one of real floats."""
        return self._value.dtype.kind == "float"


class Casts(Box):
    """A base class of `Tensor`, apart because its names hide Python's own types."""

    half, float = _cast("half", dtypes.float16), _cast("float", dtypes.float32)
    bfloat16, double = _cast("bfloat16", dtypes.bfloat16), _cast("double", dtypes.float64)
    int, long, bool = _cast("int", dtypes.int32), _cast("long", dtypes.int64), _cast("bool", dtypes.bool_)
