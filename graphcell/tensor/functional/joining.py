"""Functions that join tensors, or cut one into parts."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from graphcell.integers import ceil_div
from graphcell.tensor import operators as P
from graphcell.tensor import shaping
from graphcell.tensor.arguments import to_axis, to_int, to_ints
from graphcell.tensor.operands import value_of
from graphcell.tensor.public import public
from graphcell.tensor.tensor import Tensor, as_tensor

__all__ = [
    "atleast_1d", "atleast_2d", "cat", "chunk", "concat", "hstack", "split", "stack", "tensor_split",
    "unbind", "unstack", "vstack",
]  # fmt: skip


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
def tensor_split(input: Any, indices_or_sections: Any, axis: int = 0) -> tuple[Tensor, ...]:
    """NumPy's array_split: cuts at the positions listed, or into that many parts of nearly one size."""
    x = as_tensor(input)
    axis = to_axis(axis, x.ndim)
    if isinstance(indices_or_sections, tuple | list):
        cuts = to_ints(indices_or_sections, "each position")
    else:
        count = to_int(indices_or_sections, "the number of parts", minimum=1)
        size, longer = divmod(x.shape[axis], count)
        cuts = tuple(part * size + min(part, longer) for part in range(1, count))
    before = (slice(None),) * axis
    return tuple(x[*before, start:stop].copy() for start, stop in itertools.pairwise((None, *cuts, None)))


def _at_least(inputs: Any, ndim: int) -> Any:
    if isinstance(inputs, tuple | list):
        return tuple(_at_least(as_tensor(item), ndim) for item in inputs)
    x = as_tensor(inputs)
    return x.reshape((1,) * (ndim - x.ndim) + x.shape)


@public
def atleast_1d(inputs: Any) -> Any:
    """A tensor, or each of a tuple or list, with at least one axis."""
    return _at_least(inputs, 1)


@public
def atleast_2d(inputs: Any) -> Any:
    """A tensor, or each of a tuple or list, with leading axes of size 1 until it has two."""
    return _at_least(inputs, 2)


@public
def hstack(tensors: Sequence[Any]) -> Tensor:
    """NumPy's hstack: joins along axis 1, or vectors end to end."""
    parts = _at_least(tensors, 1)
    return cat(parts, int(any(part.ndim > 1 for part in parts)))


@public
def vstack(inputs: Sequence[Any]) -> Tensor:
    """NumPy's vstack: joins along axis 0, with vectors as rows."""
    return cat(_at_least(inputs, 2), 0)
