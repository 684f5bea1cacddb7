"""Operators that rearrange elements, or tell a tensor's shape and dtype."""

from __future__ import annotations

from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.primitives.composites import pad_last
from graphcell.ir.primitives.views import reverse
from graphcell.ir.values import Value
from graphcell.tensor import indexing, shaping
from graphcell.tensor.arguments import to_axes, to_axis, to_dtype, to_int, to_ints
from graphcell.tensor.operands import value_of
from graphcell.tensor.operators.elementwise import applying
from graphcell.tensor.primitive import Primitive

__all__ = [
    "BroadcastTo", "Concat", "DType", "DynamicShape", "ExpandDims", "Flatten", "IsSubClass", "Pack", "Pad",
    "Rank", "Reshape", "ReverseV2", "SameTypeShape", "Shape", "Size", "Slice", "Split", "Squeeze", "Stack",
    "StridedSlice", "TensorShape", "Tile", "Transpose", "Unpack", "Unstack",
]  # fmt: skip


def _flatten(x: Any) -> Value:
    x = value_of(x)
    if not x.ndim:
        raise ValueError("needs at least one dimension")
    return shaping.flatten(x, 1) if x.ndim > 1 else shaping.expand_dims(x, 1)


def _slice(x: Any, begin: Any, size: Any) -> Value:
    x, begin, size = value_of(x), to_ints(begin, "begin", minimum=0), to_ints(size, "size", minimum=-1)
    if not len(begin) == len(size) == x.ndim:
        raise ValueError(f"needs a begin and a size for each axis, not {begin} and {size}")
    ends = [whole if count == -1 else start + count for start, count, whole in zip(begin, size, x.shape)]
    if not all(start <= end <= whole for start, end, whole in zip(begin, ends, x.shape)):
        raise ValueError(f"a slice of size {size} from {begin} does not fit")
    return indexing.read(x, tuple(map(slice, begin, ends)))


def _is_subclass(sub_type: Any, type_: Any) -> bool:
    family = type_ if isinstance(type_, tuple) else (type_,)
    return to_dtype(sub_type) in map(to_dtype, family)


def _same_type_shape(x: Any, y: Any) -> Value:
    x, y = value_of(x), value_of(y)
    if x.dtype is not y.dtype:
        raise TypeError("needs tensors of one dtype")
    if x.shape != y.shape:
        raise ValueError("needs tensors of one shape")
    return x


IsSubClass = applying(
    "IsSubClass", _is_subclass, "Whether a dtype is another, or in a family like `float_type`."
)
SameTypeShape = applying("SameTypeShape", _same_type_shape, "(x, y): x, if y has its dtype and shape.")
Shape = applying("Shape", lambda x: value_of(x).shape, "The shape, as a tuple.")
Rank = applying("Rank", lambda x: value_of(x).ndim, "The number of dimensions.")
Size = applying("Size", lambda x: value_of(x).type.size, "The number of elements.")
DType = applying("DType", lambda x: value_of(x).dtype, "The dtype.")
TensorShape = DynamicShape = applying(
    "TensorShape", lambda x: value_of(value_of(x).shape, dtypes.int64), "The shape, as a tensor."
)
Reshape = applying(
    "Reshape", lambda x, shape: shaping.reshape(value_of(x), shape), "(x, shape): one size may be -1."
)
Transpose = applying(
    "Transpose",
    lambda x, perm: shaping.transpose(value_of(x), perm),
    "(x, perm): axis i of the result is axis perm[i] of x.",
)
ExpandDims = applying(
    "ExpandDims", lambda x, axis: shaping.expand_dims(value_of(x), axis), "(x, axis): a new axis of size 1."
)
Tile = applying(
    "Tile", lambda x, multiples: shaping.tile(value_of(x), multiples), "(x, multiples): NumPy's tile."
)
Flatten = applying("Flatten", _flatten, "Joins all axes but the first into one.")
Slice = applying("Slice", _slice, "(x, begin, size): a size of -1 goes to the end.")


class Squeeze(Primitive):
    """Drops the axes of size 1 that `axis` names, or all of them for ()."""

    def __init__(self, axis: Any = ()) -> None:
        self.axis = to_ints(axis, "axis")

    def _apply(self, x: Any) -> Value:
        return shaping.squeeze(value_of(x), self.axis)


class ReverseV2(Primitive):
    """Reverses the order along each `axis`."""

    def __init__(self, axis: Any) -> None:
        self.axis = to_ints(axis, "axis")

    def _apply(self, x: Any) -> Value:
        x = value_of(x)
        return reverse(x, axes=to_axes(self.axis, x.ndim)) if self.axis else x


class BroadcastTo(Primitive):
    """Repeats x to fill `shape`, in which -1 keeps a size."""

    def __init__(self, shape: Any) -> None:
        self.shape = to_ints(shape, "each size in a shape", minimum=-1)

    def _apply(self, x: Any) -> Value:
        return shaping.expand(value_of(x), self.shape)


class _AlongAxis(Primitive):
    def __init__(self, axis: int = 0) -> None:
        self.axis = to_int(axis, "axis")


class Concat(_AlongAxis):
    """Joins a tuple of tensors along `axis`."""

    def _apply(self, tensors: Any) -> Value:
        return shaping.concat(shaping.values_of(tensors), self.axis)


class Stack(_AlongAxis):
    """Joins a tuple of tensors along a new `axis`."""

    def _apply(self, tensors: Any) -> Value:
        return shaping.stack(shaping.values_of(tensors), self.axis)


class Unstack(_AlongAxis):
    """A tuple of the slices along `axis`, without that axis."""

    def __init__(self, axis: int = 0, num: int | None = None) -> None:
        super().__init__(axis)
        self.num = None if num is None else to_int(num, "num", minimum=0)

    def _apply(self, x: Any) -> tuple[Value, ...]:
        parts = shaping.unstack(value_of(x), self.axis)
        if self.num not in (None, len(parts)):
            raise ValueError(f"axis {self.axis} does not have num={self.num} elements")
        return parts


Pack, Unpack = Stack, Unstack


class Split(Primitive):
    """A tuple of `output_num` equal parts along `axis`."""

    def __init__(self, axis: int = 0, output_num: int = 1) -> None:
        self.axis, self.output_num = to_int(axis, "axis"), to_int(output_num, "output_num", minimum=1)

    def _apply(self, x: Any) -> tuple[Value, ...]:
        x = value_of(x)
        axis = to_axis(self.axis, x.ndim)
        size, left_over = divmod(x.shape[axis], self.output_num)
        if left_over:
            raise ValueError(f"cannot cut axis {axis} into {self.output_num} equal parts")
        return shaping.split(x, axis, [size] * self.output_num)


class Pad(Primitive):
    """Adds zeros: `paddings` has (before, after) for each axis."""

    def __init__(self, paddings: Any) -> None:
        pairs = [to_ints(pair, "each padding", minimum=0) for pair in paddings]
        if any(len(pair) != 2 for pair in pairs):
            raise ValueError(f"paddings must hold (before, after) pairs, not {paddings}")
        self.paddings = tuple((before, after) for before, after in pairs)

    def _apply(self, x: Any) -> Value:
        x = value_of(x)
        if len(self.paddings) != x.ndim:
            raise ValueError(f"needs a pair of paddings for each axis, not {self.paddings}")
        return pad_last(x, self.paddings, 0)


class StridedSlice(Primitive):
    """x[begin[0]:end[0]:strides[0], ...]. Bit i of a mask changes the meaning of entry i."""

    def __init__(
        self,
        begin_mask: int = 0,
        end_mask: int = 0,
        ellipsis_mask: int = 0,
        new_axis_mask: int = 0,
        shrink_axis_mask: int = 0,
    ) -> None:
        self.begin_mask = to_int(begin_mask, "begin_mask", minimum=0)
        self.end_mask = to_int(end_mask, "end_mask", minimum=0)
        self.ellipsis_mask = to_int(ellipsis_mask, "ellipsis_mask", minimum=0)
        self.new_axis_mask = to_int(new_axis_mask, "new_axis_mask", minimum=0)
        self.shrink_axis_mask = to_int(shrink_axis_mask, "shrink_axis_mask", minimum=0)

    def _apply(self, x: Any, begin: Any, end: Any, strides: Any) -> Value:
        begin, end, strides = to_ints(begin, "begin"), to_ints(end, "end"), to_ints(strides, "strides")
        if not len(begin) == len(end) == len(strides):
            raise ValueError(f"begin, end and strides differ in length: {begin}, {end} and {strides}")
        index = tuple(self._entry(1 << i, *bounds) for i, bounds in enumerate(zip(begin, end, strides)))
        return indexing.read(value_of(x), indexing.parse(index))

    def _entry(self, bit: int, begin: int, end: int, stride: int) -> Any:
        if self.ellipsis_mask & bit:
            return ...
        if self.new_axis_mask & bit:
            return None
        if self.shrink_axis_mask & bit:
            return begin
        return slice(None if self.begin_mask & bit else begin, None if self.end_mask & bit else end, stride)
