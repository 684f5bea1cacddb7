"""The methods that reduce, with MindSpore 1.7's arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphcell.ir import dtypes
from graphcell.ir.primitives.elementwise import cast
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic, reducing, shaping
from graphcell.tensor.arguments import kind_of, to_dtype
from graphcell.tensor.box import Box
from graphcell.tensor.methods.forwarding import Method, documented, function_named
from graphcell.tensor.operands import stretched, value_of
from graphcell.tensor.public import operation, public

if TYPE_CHECKING:
    from graphcell.tensor.tensor import Tensor


def _in(dtype: Any, x: Value) -> Value:
    return x if dtype is None else cast(x, to_dtype(dtype))


def _extreme(name: str, reduce: reducing.Reduction, combine: arithmetic.Binary) -> Method:
    def values_alone(self: Box, axis: Any, keepdims: Any, initial: Any, where: Any) -> Value:
        x = self._value
        if initial is None:
            if where is not True:
                raise ValueError("`where` needs an `initial`, which stands in for the other elements")
            return reduce(x, axis, keepdims)
        initial = value_of(initial, x.dtype)
        x = arithmetic.where(stretched(value_of(where), x.shape), x, initial)
        return combine(reduce(x, axis, keepdims), initial)

    values = operation(values_alone, f"Tensor.{name}")

    def extreme(
        self: Box,
        axis: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
        *,
        return_indices: bool = False,
    ) -> Any:
        if not return_indices:
            return values(self, axis, keepdims, initial, where)
        if initial is not None or where is not True:
            raise ValueError("cannot give indices together with `initial` or `where`")
        return function_named(name)(self, axis, keepdims)

    checked = public(extreme, f"Tensor.{name}")

    def method(self: Box, *args: Any, **kwargs: Any) -> Any:
        axis = args[0] if args else kwargs.get("dim", kwargs.get("axis"))
        if axis is not None and kwargs.keys() & {"dim", "keepdim"}:  # PyTorch's, which 1.7 does not have
            kwargs.setdefault("return_indices", True)
        return checked(self, *args, **kwargs)

    vars(method)["__wrapped__"] = extreme
    doc = f"The {name}imum. With `return_indices`, or the keyword `dim` or `keepdim`, (values, indices)."
    return documented(method, name, doc)


class Reductions(Box):
    @operation
    def sum(self, axis: Any = None, dtype: Any = None, keepdims: bool = False, initial: Any = None) -> Value:
        """The sum over `axis`, or over everything. As in PyTorch, `keepdims` may also come second."""
        if kind_of(dtype) == "bool":
            dtype, keepdims = None, dtype
        total = reducing.total(_in(dtype, self._value), axis, keepdims)
        return total if initial is None else arithmetic.add(total, value_of(initial, total.dtype))

    @operation
    def cumsum(self, axis: Any = None, dtype: Any = None) -> Value:
        """Running sums along `axis`, or of the flattened tensor."""
        x = _in(dtype, self._value)
        return reducing.running_sum(shaping.flatten(x), 0) if axis is None else reducing.running_sum(x, axis)

    @operation
    def prod(self, axis: Any = (), keep_dims: bool = False, dtype: Any = None) -> Value:
        """The product over `axis`, or over everything."""
        return reducing.product(_in(dtype, self._value), axis, keep_dims)

    @operation
    def mean(self, axis: Any = (), keep_dims: bool = False, *, dtype: Any = None) -> Value:
        """The mean over `axis`, or over everything."""
        if dtype is not None and not to_dtype(dtype).is_inexact:
            raise TypeError(f"needs a float or complex dtype, not {to_dtype(dtype).name}")
        return reducing.mean(_in(dtype, self._value), axis, keep_dims)

    @operation
    def all(self, axis: Any = (), keep_dims: bool = False) -> Value:
        """Whether every element is true, along `axis` or in all."""
        return reducing.all_(self._value, axis, keep_dims)

    @operation
    def any(self, axis: Any = (), keep_dims: bool = False) -> Value:
        """Whether any element is true, along `axis` or in all."""
        return reducing.any_(self._value, axis, keep_dims)

    max = _extreme("max", reducing.largest, arithmetic.maximum)
    min = _extreme("min", reducing.smallest, arithmetic.minimum)

    @public
    def ptp(self, axis: Any = None, keepdims: bool = False) -> Tensor:
        """The maximum less the minimum."""
        return self.max(axis, keepdims) - self.min(axis, keepdims)

    @operation
    def var(self, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Value:
        """The variance, with the count less `ddof` as its divisor."""
        return reducing.variance(self._value, axis, keepdims, ddof)

    @operation
    def std(self, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Value:
        """The root of `var`."""
        return reducing.deviation(self._value, axis, keepdims, ddof)

    @operation
    def argmax(self, axis: Any = None, keepdims: bool = False) -> Value:
        """The int32 position of the first maximum along `axis`, or in the flattened tensor."""
        return cast(reducing.argmax(self._value, axis, keepdims), dtypes.int32)

    @operation
    def argmin(self, axis: Any = None, keepdims: bool = False) -> Value:
        """The int32 position of the first minimum along `axis`, or in the flattened tensor."""
        return cast(reducing.argmin(self._value, axis, keepdims), dtypes.int32)
