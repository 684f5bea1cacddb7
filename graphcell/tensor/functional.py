"""The operators as functions: ready instances, and MindSpore 2's forms with attributes as arguments."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Sequence
from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.primitives.elementwise import erf as erf_of
from graphcell.ir.primitives.sources import iota
from graphcell.ir.types import TensorType
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic, reducing, shaping
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_axis, to_choice, to_dtype, to_float, to_fraction, to_int, to_ints
from graphcell.tensor.errors import reported
from graphcell.tensor.operands import common_dtype, value_of
from graphcell.tensor.tensor import Tensor, operation

__all__ = [
    "abs", "acos", "acosh", "add", "addn", "arange", "argmax", "argmin", "asin", "assign", "assign_add",
    "assign_sub", "atan", "atan2", "bias_add", "bmm", "broadcast_to", "cast", "cat", "ceil", "clamp",
    "clip_by_global_norm", "clip_by_value", "concat", "conj", "cos", "cumsum", "depend", "div", "dropout",
    "dtype", "equal", "erf", "erfc", "exp", "expand_dims", "expm1", "eye", "fill", "flatten", "flip",
    "floor", "floor_div", "floor_mod", "full", "gather", "gather_d", "gather_nd", "gelu", "greater",
    "greater_equal", "identity", "imag", "isfinite", "isinf", "isnan", "less", "less_equal", "log", "log1p",
    "log_softmax", "logical_and", "logical_not", "logical_or", "make_range", "matmul", "max", "maximum",
    "mean", "min", "minimum", "mul", "neg", "normal", "not_equal", "one_hot", "ones", "ones_like",
    "partial", "pow", "print_", "prod", "rank", "real", "reciprocal", "reduce_max", "reduce_mean",
    "reduce_min", "reduce_prod", "reduce_sum", "relu", "relu6", "reshape", "round", "rsqrt",
    "scalar_to_array", "scalar_to_tensor", "scatter_add", "scatter_nd", "scatter_nd_update",
    "scatter_update", "select", "shape", "sigmoid", "sign", "sin", "size", "slice", "softmax", "softplus",
    "split", "sqrt", "square", "squeeze", "stack", "stop_gradient", "strided_slice", "sub", "sum", "tan",
    "tanh", "tensor_add", "tensor_div", "tensor_mul", "tensor_pow", "tensor_sub", "tile", "topk",
    "transpose", "trunc", "tuple_len", "tuple_to_array", "uniform", "unique", "unsorted_segment_sum",
    "unsqueeze", "unstack", "where", "zeros", "zeros_like",
]  # fmt: skip

# ---------------------------------------------------------------- ready instances

add = tensor_add = P.Add()
sub = tensor_sub = P.Sub()
mul = tensor_mul = P.Mul()
pow = tensor_pow = P.Pow()
tensor_div, floor_div, floor_mod = P.RealDiv(), P.FloorDiv(), P.FloorMod()
maximum, minimum, atan2, addn = P.Maximum(), P.Minimum(), P.Atan2(), P.AddN()
neg, abs, sign, square, reciprocal = P.Neg(), P.Abs(), P.Sign(), P.Square(), P.Reciprocal()
floor, ceil, trunc, round = P.Floor(), P.Ceil(), P.Trunc(), P.Round()
sqrt, rsqrt, exp, expm1, log, log1p = P.Sqrt(), P.Rsqrt(), P.Exp(), P.Expm1(), P.Log(), P.Log1p()
sin, cos, tan, asin, acos, atan, acosh = P.Sin(), P.Cos(), P.Tan(), P.Asin(), P.ACos(), P.Atan(), P.Acosh()
erf, erfc, real, imag, conj = P.Erf(), P.Erfc(), P.Real(), P.Imag(), P.Conj()
relu, relu6, sigmoid, tanh, softplus = P.ReLU(), P.ReLU6(), P.Sigmoid(), P.Tanh(), P.Softplus()
equal, not_equal, less, less_equal = P.Equal(), P.NotEqual(), P.Less(), P.LessEqual()
greater, greater_equal = P.Greater(), P.GreaterEqual()
isnan, isinf, isfinite = P.IsNan(), P.IsInf(), P.IsFinite()
logical_and, logical_or, logical_not = P.LogicalAnd(), P.LogicalOr(), P.LogicalNot()
where = select = P.Select()
shape, rank, size, dtype, cast, identity = P.Shape(), P.Rank(), P.Size(), P.DType(), P.Cast(), P.Identity()
reshape, transpose, tile, slice = P.Reshape(), P.Transpose(), P.Tile(), P.Slice()
expand_dims = unsqueeze = P.ExpandDims()
strided_slice, bmm, bias_add = P.StridedSlice(), P.BatchMatMul(), P.BiasAdd()
reduce_sum, reduce_mean, reduce_prod = P.ReduceSum(), P.ReduceMean(), P.ReduceProd()
reduce_max, reduce_min, cumsum = P.ReduceMax(), P.ReduceMin(), P.CumSum()
gather, gather_nd, gather_d, scatter_nd = P.Gather(), P.GatherNd(), P.GatherD(), P.ScatterNd()
unique, topk, unsorted_segment_sum = P.Unique(), P.TopK(), P.UnsortedSegmentSum()
fill, scalar_to_array, tuple_to_array = P.Fill(), P.ScalarToArray(), P.TupleToArray()
scalar_to_tensor = P.ScalarToTensor()
assign, assign_add, assign_sub = P.Assign(), P.AssignAdd(), P.AssignSub()
scatter_update, scatter_add, scatter_nd_update = P.ScatterUpdate(), P.ScatterAdd(), P.ScatterNdUpdate()
stop_gradient, depend, print_ = P.StopGradient(), P.Depend(), P.Print()
partial, make_range, tuple_len = functools.partial, range, len

div = operation(arithmetic.true_divide, "div")
matmul = operation(arithmetic.matmul, "matmul")

# ---------------------------------------------------------------- new tensors


def zeros(size: Any, dtype: Any = None) -> Tensor:
    return P.Zeros()(size, dtype or dtypes.float32)


def ones(size: Any, dtype: Any = None) -> Tensor:
    return P.Ones()(size, dtype or dtypes.float32)


def full(size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
    return P.Fill()(dtype or common_dtype(fill_value), size, fill_value)


def zeros_like(input: Any, *, dtype: Any = None) -> Tensor:
    return P.ZerosLike()(input) if dtype is None else zeros(shape(input), dtype)


def ones_like(input: Any, *, dtype: Any = None) -> Tensor:
    return P.OnesLike()(input) if dtype is None else ones(shape(input), dtype)


def eye(n: int, m: int | None = None, dtype: Any = None) -> Tensor:
    return P.Eye()(n, n if m is None else m, dtype or dtypes.float32)


@operation
def arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None) -> Value:
    bounds = (0, start, step) if end is None else (start, end, step)
    natural = dtypes.float32 if common_dtype(*bounds).is_inexact else dtypes.int64
    start, end, step = ((to_float if natural.is_inexact else to_int)(bound, "a bound") for bound in bounds)
    if not step:
        raise ValueError("the step cannot be 0")
    count = math.ceil((end - start) / step) if natural.is_inexact else len(range(start, end, step))
    steps = iota(type=TensorType(dtypes.int64, (builtins.max(count, 0),)), axis=0)
    steps = value_of(steps, dtypes.float64) if natural.is_inexact else steps
    return value_of(steps * step + start, to_dtype(dtype or natural))


def one_hot(indices: Any, depth: int, on_value: Any = 1, off_value: Any = 0, axis: int = -1) -> Tensor:
    return P.OneHot(axis)(indices, depth, on_value, off_value)


# ---------------------------------------------------------------- shapes


def cat(tensors: Sequence[Any], axis: int = 0) -> Tensor:
    return P.Concat(axis)(tensors)


concat = cat


def stack(tensors: Sequence[Any], axis: int = 0) -> Tensor:
    return P.Stack(axis)(tensors)


def unstack(input_x: Any, axis: int = 0) -> tuple[Tensor, ...]:
    return P.Unstack(axis)(input_x)


@reported("split")
def split(tensor: Any, split_size_or_sections: Any, axis: int = 0) -> tuple[Tensor, ...]:
    """Parts of the sizes listed, or of one size; the last part may then be smaller."""
    x = value_of(tensor)
    axis = to_axis(axis, x.ndim)
    if isinstance(split_size_or_sections, tuple | list):
        sizes = to_ints(split_size_or_sections, "each size", minimum=0)
    else:
        chunk, whole = to_int(split_size_or_sections, "the size", minimum=1), x.shape[axis]
        sizes = tuple(builtins.min(chunk, whole - start) for start in range(0, whole or 1, chunk))
    return tuple(map(Tensor._wrap, shaping.split(x, axis, sizes)))


def squeeze(input: Any, axis: Any = None) -> Tensor:
    return P.Squeeze(() if axis is None else axis)(input)


@operation
def flatten(input: Any, *, start_dim: int = 1, end_dim: int = -1) -> Value:
    x = value_of(input)
    return shaping.flatten(x, start_dim, end_dim) if x.ndim > 1 else shaping.flatten(x)


def broadcast_to(input: Any, shape: Any) -> Tensor:
    return P.BroadcastTo(shape)(input)


def flip(input: Any, dims: Any) -> Tensor:
    return P.ReverseV2(dims)(input)


# ---------------------------------------------------------------- reductions


def sum(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return P.ReduceSum(keepdim)(input if dtype is None else cast(input, dtype), dim)


def mean(x: Any, axis: Any = None, keep_dims: bool = False) -> Tensor:
    return P.ReduceMean(keep_dims)(x, axis)


def prod(input: Any, axis: Any = None, keep_dims: bool = False) -> Tensor:
    return P.ReduceProd(keep_dims)(input, axis)


def _with_indices(operator: type[Any], x: Any, axis: int | None, keepdims: bool) -> tuple[Tensor, Tensor]:
    """(values, int64 indices). With no axis, the index is into the flattened tensor."""
    indices, values = operator(axis or 0, keepdims)(reshape(x, -1) if axis is None else x)
    results = values, cast(indices, dtypes.int64)
    if axis is None and keepdims:
        return reshape(results[0], (1,) * rank(x)), reshape(results[1], (1,) * rank(x))
    return results


def max(input: Any, axis: int | None = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    return _with_indices(P.ArgMaxWithValue, input, axis, keepdims)


def min(input: Any, axis: int | None = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    return _with_indices(P.ArgMinWithValue, input, axis, keepdims)


@operation
def argmax(input: Any, dim: int | None = None, keepdim: bool = False) -> Value:
    return reducing.argmax(value_of(input), dim, keepdim)


@operation
def argmin(input: Any, axis: int | None = None, keepdims: bool = False) -> Value:
    return reducing.argmin(value_of(input), axis, keepdims)


# ---------------------------------------------------------------- networks


def softmax(input: Any, axis: Any = -1) -> Tensor:
    return P.Softmax(axis)(input)


def log_softmax(logits: Any, axis: Any = -1) -> Tensor:
    return P.LogSoftmax(axis)(logits)


@operation
def gelu(input: Any, approximate: str = "none") -> Value:
    if to_choice(approximate, "approximate", "none", "tanh") == "tanh":
        return value_of(P.GeLU()(input))
    return arithmetic.formula(lambda x: x * (erf_of(x * math.sqrt(0.5)) * 0.5 + 0.5))(input)


@operation
def dropout(input: Any, p: float = 0.5, training: bool = True) -> Value:
    """Zeroes each element with probability `p`, and scales the others by 1 / (1 - p)."""
    p = to_fraction(p, "p")
    if not training or not p:
        return value_of(input)
    return value_of(P.Dropout(1 - p)(input)[0] if p < 1 else zeros_like(input))


@operation
def clip_by_value(x: Any, clip_value_min: Any = None, clip_value_max: Any = None) -> Value:
    return arithmetic.clip(x, clip_value_min, clip_value_max)


@operation
def clamp(input: Any, min: Any = None, max: Any = None) -> Value:
    return arithmetic.clip(input, min, max)


@reported("clip_by_global_norm")
def clip_by_global_norm(x: Sequence[Tensor], clip_norm: Any = 1.0) -> tuple[Tensor, ...]:
    """Scales all the tensors by one factor, so that their joint L2 norm is at most `clip_norm`."""
    if isinstance(clip_norm, int | float) and not clip_norm > 0:
        raise ValueError(f"clip_norm must be positive, not {clip_norm}")
    if not isinstance(x, tuple | list):
        raise TypeError("needs a tuple or list of tensors")
    squares = [cast(tensor, dtypes.accumulator(tensor.dtype)).square().sum() for tensor in x]
    factor = clip_norm / maximum(sqrt(builtins.sum(squares)), clip_norm)
    return tuple(cast(tensor * factor, tensor.dtype) for tensor in x)


@reported("normal")
def normal(shape: Any, mean: Any, stddev: Any, seed: int | None = None) -> Tensor:
    """float32 draws. With a `seed`, every call gives the same ones."""
    return P.StandardNormal(0 if seed is None else to_int(seed, "seed", minimum=0) + 1)(shape) * stddev + mean


@reported("uniform")
def uniform(shape: Any, minval: Any, maxval: Any, seed: int | None = None) -> Tensor:
    """float32 draws from [minval, maxval). With a `seed`, every call gives the same ones."""
    draws = P.UniformReal(0 if seed is None else to_int(seed, "seed", minimum=0) + 1)(shape)
    return draws * sub(maxval, minval) + minval
