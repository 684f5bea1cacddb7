"""Functions that rearrange elements, or tell a tensor's shape and dtype."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

from graphcell.ir.primitives.composites import pad_last
from graphcell.ir.values import Value
from graphcell.tensor import indexing, shaping
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import kind_of, to_axes, to_axis, to_choice, to_float, to_int, to_ints
from graphcell.tensor.operands import value_of
from graphcell.tensor.operators.matrices import diagonal_of
from graphcell.tensor.operators.rearranging import padded_from_itself
from graphcell.tensor.public import operation, public
from graphcell.tensor.tensor import Tensor, as_tensor

__all__ = [
    "broadcast_to", "diag", "diag_embed", "diagonal", "dtype", "dyn_shape", "expand_dims", "flatten", "flip",
    "fliplr", "flipud", "is_floating_point", "is_tensor", "issubclass_", "moveaxis", "movedim", "narrow",
    "numel", "pad", "permute", "rank", "ravel", "repeat_elements", "repeat_interleave", "reshape", "reverse",
    "roll", "rot90", "same_type_shape", "shape", "shape_mul", "size", "slice", "squeeze", "strided_slice",
    "swapaxes", "swapdims", "t", "tensor_slice", "tile", "transpose", "tril", "triu", "unflatten",
    "unsqueeze",
]  # fmt: skip

shape, rank, dtype, dyn_shape = P.Shape(), P.Rank(), P.DType(), P.TensorShape()
size = numel = P.Size()
transpose = permute = P.Transpose()
reshape, expand_dims, tile = P.Reshape(), P.ExpandDims(), P.Tile()
slice = tensor_slice = P.Slice()
diag = P.Diag()
issubclass_, same_type_shape = P.IsSubClass(), P.SameTypeShape()

_NUMPY_PAD_MODES = {"reflect": "reflect", "symmetric": "symmetric", "replicate": "edge", "circular": "wrap"}


def is_tensor(obj: Any) -> bool:
    """Whether it is a Tensor or a Parameter."""
    return isinstance(obj, Tensor)


@public
def is_floating_point(input: Any) -> bool:
    """Whether the dtype is one of real floats."""
    return value_of(input).dtype.kind == "float"


@public
def shape_mul(shape: Any) -> int:
    """The number of elements in a shape."""
    return math.prod(to_ints(shape, "each size in a shape"))


@public
def squeeze(input: Any, axis: Any = None) -> Tensor:
    """Drops the axes of size 1 that `axis` names, or all of them."""
    return P.Squeeze(() if axis is None else axis)(input)


@public
def unsqueeze(input: Any, axis: int) -> Tensor:
    """A new axis of size 1."""
    return expand_dims(input, axis)


@operation
def flatten(input: Any, order: Any = "C", *, start_dim: int = 1, end_dim: int = -1) -> Value:
    """Joins the axes from `start_dim` to `end_dim`: by default all but the first."""
    x = value_of(input)
    if kind_of(order) == "int":  # as in PyTorch's `flatten(x, 1)`
        order, start_dim = "C", order
    if x.ndim < 2 and start_dim == 1:
        start_dim = 0
    return shaping.flatten_in_order(x, order, start_dim, end_dim)


@operation
def ravel(input: Any) -> Value:
    """The elements as a vector."""
    return shaping.flatten(value_of(input))


@operation
def unflatten(input: Any, axis: int, sizes: Any) -> Value:
    """Turns one axis into several."""
    x = value_of(input)
    axis = to_axis(axis, x.ndim)
    return shaping.reshape(x, (*x.shape[:axis], *to_ints(sizes, "each size"), *x.shape[axis + 1 :]))


@operation
def swapaxes(input: Any, axis0: int, axis1: int) -> Value:
    """Exchanges two axes."""
    return shaping.swap_axes(value_of(input), axis0, axis1)


swapdims = swapaxes


@public
def t(input: Any) -> Tensor:
    """The transpose of a matrix. A vector stays as it is."""
    x = as_tensor(input)
    if x.ndim > 2:
        raise ValueError("needs at most two dimensions")
    return x.T


@operation
def moveaxis(x: Any, source: Any, destination: Any) -> Value:
    """NumPy's moveaxis."""
    return shaping.move_axes(value_of(x), source, destination)


movedim = moveaxis


@public
def broadcast_to(input: Any, shape: Any) -> Tensor:
    """Repeats the input to fill `shape`, in which -1 keeps a size."""
    return P.BroadcastTo(shape)(input)


@public
def flip(input: Any, dims: Any) -> Tensor:
    """Reverses the order along each of `dims`."""
    return P.ReverseV2(dims)(input)


reverse = flip


@public
def flipud(input: Any) -> Tensor:
    """Reverses axis 0."""
    return flip(input, 0)


@public
def fliplr(input: Any) -> Tensor:
    """Reverses axis 1."""
    return flip(input, 1)


@public
def rot90(input: Any, k: int = 1, dims: Any = (0, 1)) -> Tensor:
    """Turns the input `k` times by a right angle, from the first of two axes towards the second."""
    x, axes = as_tensor(input), to_ints(dims, "an axis")
    if len(axes) != 2 or len(to_axes(axes, x.ndim)) != 2:
        raise ValueError(f"needs two axes, not {dims}")
    for _ in range(to_int(k, "k") % 4):
        x = flip(x, axes[1]).swapaxes(*axes)
    return x.copy()


@public
def strided_slice(
    input_x: Any,
    begin: Any,
    end: Any,
    strides: Any,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """`StridedSlice` with its masks as arguments."""
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    return P.StridedSlice(*masks)(input_x, begin, end, strides)


@public
def roll(input: Any, shifts: Any, dims: Any = None) -> Tensor:
    """NumPy's roll."""
    x = as_tensor(input)
    return P.Roll(shifts, 0)(x.flatten()).reshape(x.shape) if dims is None else P.Roll(shifts, dims)(x)


@public
def narrow(input: Any, axis: int, start: int, length: int) -> Tensor:
    """`length` slices from `start` on, along `axis`."""
    x = as_tensor(input)
    axis, start = to_axis(axis, x.ndim), to_int(start, "start")
    begin = [0] * x.ndim
    begin[axis] = start + x.shape[axis] * (start < 0)
    return slice(x, begin, (*x.shape[:axis], to_int(length, "length", minimum=0), *x.shape[axis + 1 :]))


@public
def repeat_interleave(input: Any, repeats: Any, axis: int | None = None) -> Tensor:
    """NumPy's repeat: each element `repeats` times in a row. Without an axis, of the flattened input."""
    x = as_tensor(input)
    x, axis = (x.flatten(), 0) if axis is None else (x, to_axis(axis, x.ndim))
    counts = to_ints(repeats, "each number of repeats", minimum=0)
    if len(counts) == 1:
        copies = x.expand_dims(axis + 1).broadcast_to((*x.shape[: axis + 1], *counts, *x.shape[axis + 1 :]))
        return copies.flatten(start_dim=axis, end_dim=axis + 1)
    if len(counts) != x.shape[axis]:
        raise ValueError(f"needs one number of repeats, or {x.shape[axis]} of them, not {len(counts)}")
    return P.Gather()(x, np.repeat(np.arange(len(counts)), counts), axis)


@public
def repeat_elements(x: Any, rep: Any, axis: int = 0) -> Tensor:
    """`repeat_interleave`, by default along axis 0."""
    return repeat_interleave(x, rep, axis)


@operation
def pad(input_x: Any, padding: Any, mode: str = "constant", value: Any = None) -> Value:
    """`padding` is (before, after) for the last axis, then for the one before it, and so on, as in PyTorch.

    A negative padding crops. `mode` is "constant", "reflect", "symmetric", "replicate" or "circular".
    """
    x, amounts = value_of(input_x), to_ints(padding, "each padding")
    mode = to_choice(mode, "mode", "constant", *_NUMPY_PAD_MODES)
    if len(amounts) % 2 or len(amounts) > 2 * x.ndim:
        raise ValueError(f"needs two paddings for each of the last axes, not {amounts}")
    if value is not None and mode != "constant":
        raise ValueError(f"a value needs the mode 'constant', not {mode!r}")
    pairs = list(zip(amounts[::2], amounts[1::2]))[::-1]
    kept = [(max(-low, 0), n - max(-high, 0)) for (low, high), n in zip(pairs, x.shape[-len(pairs) :])]
    if any(start > stop for start, stop in kept):
        raise ValueError(f"the paddings {amounts} crop more than there is")
    x = indexing.read(x, (..., *[builtins.slice(*bounds) for bounds in kept]))
    added = tuple((max(before, 0), max(after, 0)) for before, after in pairs)
    if mode != "constant":
        return padded_from_itself(x, added, _NUMPY_PAD_MODES[mode])
    number = value if isinstance(value, int) else to_float(0 if value is None else value, "value")
    return pad_last(x, added, np.array(number).astype(x.dtype.numpy).item())


@public
def tril(input: Any, diagonal: int = 0) -> Tensor:
    """Zeroes what is above a diagonal of the last two axes."""
    return P.Tril(diagonal)(input)


@public
def triu(input: Any, diagonal: int = 0) -> Tensor:
    """Zeroes what is below a diagonal of the last two axes."""
    return P.Triu(diagonal)(input)


@operation
def diagonal(input: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    """NumPy's diagonal."""
    return diagonal_of(value_of(input), offset, dim1, dim2)


@public
def diag_embed(input: Any) -> Tensor:
    """For each vector along the last axis, the matrix that has it on its diagonal and zeros elsewhere."""
    x = as_tensor(input)
    size = x.shape[to_axis(-1, x.ndim)]
    return triu(tril(x.expand_dims(-1).broadcast_to((*x.shape, size))))
