"""Functions that rearrange elements, or tell a tensor's shape and dtype."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcell.integers import ceil_div
from graphcell.ir.primitives.composites import pad_last
from graphcell.ir.values import Value
from graphcell.tensor import indexing, shaping
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_axis, to_choice, to_float, to_int, to_ints
from graphcell.tensor.operands import value_of
from graphcell.tensor.operators.matrices import diagonal_of
from graphcell.tensor.operators.rearranging import padded_from_itself
from graphcell.tensor.tensor import Tensor, as_tensor, operation, public

__all__ = [
    "broadcast_to", "cat", "chunk", "concat", "diag", "diagonal", "dtype", "dyn_shape", "expand_dims",
    "flatten", "flip", "issubclass_", "moveaxis", "movedim", "narrow", "numel", "pad", "permute", "rank",
    "repeat_elements", "repeat_interleave", "reshape", "reverse", "roll", "same_type_shape", "shape",
    "size", "slice", "split", "squeeze", "stack", "strided_slice", "swapaxes", "tensor_slice", "tile",
    "transpose", "tril", "triu", "unbind", "unflatten", "unsqueeze", "unstack",
]  # fmt: skip

shape, rank, dtype, dyn_shape = P.Shape(), P.Rank(), P.DType(), P.TensorShape()
size = numel = P.Size()
transpose = permute = P.Transpose()
reshape, expand_dims, tile = P.Reshape(), P.ExpandDims(), P.Tile()
slice = tensor_slice = P.Slice()
strided_slice, diag = P.StridedSlice(), P.Diag()
issubclass_, same_type_shape = P.IsSubClass(), P.SameTypeShape()

_NUMPY_PAD_MODES = {"reflect": "reflect", "symmetric": "symmetric", "replicate": "edge", "circular": "wrap"}


@public
def cat(tensors: Sequence[Any], axis: int = 0) -> Tensor:
    """Joins tensors along `axis`."""
    return P.Concat(axis)(tensors)


concat = cat


@public
def stack(tensors: Sequence[Any], axis: int = 0) -> Tensor:
    """Joins tensors along a new `axis`."""
    return P.Stack(axis)(tensors)


@public
def unstack(input_x: Any, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along `axis`, without that axis."""
    return P.Unstack(axis)(input_x)


unbind = unstack


@public
def split(tensor: Any, split_size_or_sections: Any, axis: int = 0) -> tuple[Tensor, ...]:
    """Parts of the sizes listed, or of one size; the last part may then be smaller."""
    x = value_of(tensor)
    axis = to_axis(axis, x.ndim)
    if isinstance(split_size_or_sections, tuple | list):
        sizes = to_ints(split_size_or_sections, "each size", minimum=0)
    else:
        chunk, whole = to_int(split_size_or_sections, "the size", minimum=1), x.shape[axis]
        sizes = tuple(min(chunk, whole - start) for start in range(0, whole or 1, chunk))
    return tuple(map(Tensor._wrap, shaping.split(x, axis, sizes)))


@public
def chunk(input: Any, chunks: int, axis: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` parts of one size; the last may be smaller."""
    x = as_tensor(input)
    whole = x.shape[to_axis(axis, x.ndim)]
    return split(x, max(ceil_div(whole, to_int(chunks, "chunks", minimum=1)), 1), axis)


@public
def squeeze(input: Any, axis: Any = None) -> Tensor:
    """Drops the axes of size 1 that `axis` names, or all of them."""
    return P.Squeeze(() if axis is None else axis)(input)


@public
def unsqueeze(input: Any, axis: int) -> Tensor:
    """A new axis of size 1."""
    return expand_dims(input, axis)


@operation
def flatten(input: Any, order: str = "C", *, start_dim: int = 1, end_dim: int = -1) -> Value:
    """Joins the axes from `start_dim` to `end_dim`: by default all but the first."""
    to_choice(order, "order", "C")
    x = value_of(input)
    return shaping.flatten(x, start_dim, end_dim) if x.ndim > 1 else shaping.flatten(x)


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


@operation
def moveaxis(x: Any, source: Any, destination: Any) -> Value:
    """NumPy's moveaxis."""
    x = value_of(x)
    moved, places = ([to_axis(a, x.ndim) for a in to_ints(axes, "an axis")] for axes in (source, destination))
    if not len(moved) == len(places) == len(set(places)):
        raise ValueError(f"needs one distinct destination for each axis, not {destination} for {source}")
    perm = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved)):
        perm.insert(place, axis)
    return shaping.transpose(x, perm)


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


repeat_elements = repeat_interleave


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
