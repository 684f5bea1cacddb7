"""The methods that are only another way to write something: `x.tril(1)` is `ops.tril(x, 1)`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphcell.tensor.arguments import kind_of
from graphcell.tensor.box import Box
from graphcell.tensor.methods.forwarding import forwarded, forwarded_with_other, function_named
from graphcell.tensor.public import public

if TYPE_CHECKING:
    from graphcell.tensor.tensor import Tensor


class Shorthands(Box):
    neg, negative, sign, trunc, frac, reciprocal = forwarded("neg negative sign trunc frac reciprocal")
    rsqrt, expm1, log1p, log2, log10, logit = forwarded("rsqrt expm1 log1p log2 log10 logit")
    erf, erfc, erfinv, tan, asin, acos, atan = forwarded("erf erfc erfinv tan asin acos atan")
    sinh, cosh, asinh, acosh, atanh = forwarded("sinh cosh asinh acosh atanh")
    isnan, isinf, isfinite, nan_to_num = forwarded("isnan isinf isfinite nan_to_num")
    div, divide, true_divide, clamp, lerp = forwarded("div divide true_divide clamp lerp")
    addcmul, addcdiv, hypot, logaddexp = forwarded("addcmul addcdiv hypot logaddexp")
    isclose, allclose, logical_not = forwarded("isclose allclose logical_not")
    relu, softmax, log_softmax = forwarded("relu softmax log_softmax")
    amax, amin, norm, logsumexp, count_nonzero = forwarded("amax amin norm logsumexp count_nonzero")
    median, nansum, nanmean, bincount = forwarded("median nansum nanmean bincount")
    cumprod, cummax, cummin, diff = forwarded("cumprod cummax cummin diff")
    sort, argsort, topk, top_k, unique = forwarded("sort argsort topk top_k unique")
    dot, mv, outer, addmm, baddbmm, trace = forwarded("dot mv outer addmm baddbmm trace")
    split, tensor_split, chunk, unbind = forwarded("split tensor_split chunk unbind")
    narrow, unflatten, ravel, t = forwarded("narrow unflatten ravel t")
    flip, fliplr, flipud, rot90, roll = forwarded("flip fliplr flipud rot90 roll")
    moveaxis, movedim, repeat_interleave = forwarded("moveaxis movedim repeat_interleave")
    tril, triu, diag, diagonal = forwarded("tril triu diag diagonal")
    gather_elements, gather_nd, take, index_select = forwarded("gather_elements gather_nd take index_select")
    scatter, index_fill, searchsorted = forwarded("scatter index_fill searchsorted")
    masked_select, nonzero, argwhere = forwarded("masked_select nonzero argwhere")
    bernoulli, multinomial, is_floating_point = forwarded("bernoulli multinomial is_floating_point")

    maximum, minimum, atan2, mm, bmm = forwarded_with_other("maximum minimum atan2 mm bmm")
    floor_divide, remainder, fmod = forwarded_with_other("floor_divide remainder fmod")
    eq, ne, lt, le, gt, ge = forwarded_with_other("eq ne lt le gt ge")
    equal, not_equal, less, less_equal = forwarded_with_other("equal not_equal less less_equal")
    greater, greater_equal = forwarded_with_other("greater greater_equal")
    logical_and, logical_or, logical_xor = forwarded_with_other("logical_and logical_or logical_xor")
    bitwise_and, bitwise_or, bitwise_xor = forwarded_with_other("bitwise_and bitwise_or bitwise_xor")

    repeat = repeat_interleave

    @public
    def gather(self, indices: Any = None, axis: Any = None, *, index: Any = None) -> Tensor:
        """`gather(indices, axis)` is `ops.gather`. PyTorch's `gather(dim, index)` is `gather_elements`."""
        if index is None and kind_of(indices) == "int" and isinstance(axis, Box) and axis._value.ndim:
            return self.gather_elements(indices, axis)
        if index is None:
            return function_named("gather")(self, indices, axis)
        if (indices is None) == (axis is None):
            raise TypeError("takes (indices, axis) or (dim, index)")
        return self.gather_elements(axis if indices is None else indices, index)

    @public
    def scatter_add(self, axis: int, index: Any, src: Any) -> Tensor:
        """`scatter`, but the values are added to those that are there."""
        return function_named("tensor_scatter_elements")(self, index, src, axis, "add")

    @public
    def index_add(self: Any, axis: int, index: Any, source: Any, *, alpha: Any = 1) -> Tensor:
        """A copy, with alpha times the slices of `source` added to those at `index` along `axis`."""
        return function_named("index_add")(self.copy(), index, function_named("mul")(source, alpha), axis)

    def where(self, condition: Any, y: Any) -> Tensor:
        """This tensor where the condition is true, and y elsewhere."""
        return function_named("where")(condition, self, y)

    def detach(self) -> Tensor:
        """A copy, through which no gradient flows."""
        return function_named("stop_gradient")(self)

    def fill(self, value: Any) -> Tensor:
        """A tensor like this one, with `value` everywhere."""
        return function_named("full_like")(self, value)

    @public
    def itemset(self: Any, *args: Any) -> Tensor:
        """`itemset([index,] value)`: a copy with one element changed. An int is a flat position."""
        if len(args) != 2 and (len(args), self.size) != (1, 1):
            raise ValueError("takes an index and a value, or only a value for a tensor with one element")
        index, value = (0, *args)[-2:]
        changed = self.copy() if isinstance(index, tuple) else self.flatten()
        changed[index] = value
        return changed.reshape(self.shape)

    def new_full(self, size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
        """`fill_value` everywhere, by default in this tensor's dtype."""
        return function_named("full")(size, fill_value, dtype=dtype or self._value.dtype)

    def new_zeros(self, size: Any, dtype: Any = None) -> Tensor:
        """Zeros, by default of this tensor's dtype."""
        return self.new_full(size, 0, dtype=dtype)

    def new_ones(self, size: Any, dtype: Any = None) -> Tensor:
        """Ones, by default of this tensor's dtype."""
        return self.new_full(size, 1, dtype=dtype)
