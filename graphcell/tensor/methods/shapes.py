"""The methods that rearrange elements."""

from __future__ import annotations

import warnings
from typing import Any

from graphcell.ir.origin import calling_line
from graphcell.ir.primitive import state
from graphcell.ir.values import Value
from graphcell.tensor import shaping
from graphcell.tensor.arguments import kind_of, to_axis
from graphcell.tensor.box import Box
from graphcell.tensor.operands import stretched, value_of
from graphcell.tensor.public import operation, unpacked


def _permuted(x: Value, axes: tuple[Any, ...]) -> Value:
    perm = unpacked(axes) if axes else None
    return shaping.transpose(x, range(x.ndim)[::-1] if perm is None else perm)


def _warn_of_unchanged_matrix(axes: tuple[Any, ...]) -> None:
    where = state.origin if state.origin.file else calling_line()
    warnings.warn(
        f"transpose{axes} leaves a matrix as it is, as in NumPy and MindSpore 1.7, whereas PyTorch and "
        f"MindSpore 2 exchange its axes. Write `swapaxes` or `permute`.\n  {where}",
        stacklevel=1,
    )


class Shapes(Box):
    @operation
    def reshape(self, *shape: Any) -> Value:
        """The same elements in another shape, in which one size may be -1."""
        return shaping.reshape(self._value, unpacked(shape))

    view = reshape

    @operation
    def reshape_as(self, other: Any) -> Value:
        """This tensor with the other's shape."""
        return shaping.reshape(self._value, value_of(other).shape)

    view_as = reshape_as

    @operation
    def permute(self, *axes: Any) -> Value:
        """Axis i of the result is axis axes[i]. With none given, their order is reversed."""
        return _permuted(self._value, axes)

    @operation
    def transpose(self, *axes: Any) -> Value:
        """`permute`. Two axes of a tensor that is not a matrix are exchanged, as in PyTorch."""
        x = self._value
        if len(axes) == 2 and x.ndim != 2:
            return shaping.swap_axes(x, *axes)
        if len(axes) == 2 and [to_axis(axis, 2) for axis in axes] == [0, 1]:
            _warn_of_unchanged_matrix(axes)
        return _permuted(x, axes)

    @operation
    def swapaxes(self, axis1: Any, axis2: Any) -> Value:
        """Exchanges two axes."""
        return shaping.swap_axes(self._value, axis1, axis2)

    swapdims = swapaxes

    @operation
    def flatten(self, start_dim: Any = 0, end_dim: Any = -1, *, order: Any = "C") -> Value:
        """Joins the axes from `start_dim` to `end_dim`: by default all. `order` may also come first."""
        if kind_of(start_dim) == "str":
            order, start_dim = start_dim, 0
        return shaping.flatten_in_order(self._value, order, start_dim, end_dim)

    @operation
    def squeeze(self, axis: Any = None) -> Value:
        """Drops the axes of size 1 that `axis` names, or all of them."""
        return shaping.squeeze(self._value, axis)

    @operation
    def expand_dims(self, axis: Any) -> Value:
        """A new axis of size 1."""
        return shaping.expand_dims(self._value, axis)

    unsqueeze = expand_dims

    @operation
    def expand_as(self, x: Any) -> Value:
        """This tensor, repeated to fill the shape of x."""
        return stretched(self._value, value_of(x).shape)

    @operation
    def broadcast_to(self, *shape: Any) -> Value:
        """This tensor, repeated to fill `shape`, in which -1 keeps a size."""
        return shaping.expand(self._value, unpacked(shape))

    expand = broadcast_to

    @operation
    def tile(self, *multiples: Any) -> Value:
        """NumPy's tile."""
        return shaping.tile(self._value, unpacked(multiples))
