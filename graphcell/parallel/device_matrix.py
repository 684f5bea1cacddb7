"""Layouts in MindSpore's spelling: a device matrix, and a map that counts its axes from the right.

Ranks fill the matrix row-major. A dimension maps to -1 if it is whole, and to a list if several axes cut it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from graphcell.ir.primitives.collectives import Axes, Axis
from graphcell.parallel.layout import Layout, cuts, grid, joined, refined

TensorMap = list[int | list[int]]


def matrix_and_maps(
    layouts: Sequence[Layout], devices: int, beside: Axes = ()
) -> tuple[list[int], list[TensorMap]]:
    """For layouts on one grid. The matrix also shows the axes `beside`, if it can."""
    every = (Axis(1, devices), *[axis for layout in layouts for axis in layout.axes])
    strides = cuts(every + beside) or cuts(every)
    assert strides is not None

    def places(axes: Axes) -> int | list[int]:
        found = [strides.index(axis.stride) for axis in refined(axes, strides)] or [-1]
        return found if len(found) > 1 else found[0]

    matrix = [b // a for a, b in itertools.pairwise(strides)][::-1]
    return matrix or [1], [list(map(places, layout.dims)) for layout in layouts]


def mapped_layout(matrix: Any, tensor_map: Any) -> Layout:
    """Raises `ValueError` unless the two spell a layout."""
    if not (_are_ints(matrix) and matrix and min(matrix) > 0):
        raise ValueError(f"a device matrix is a list of positive ints, got {matrix!r:.80}")
    entries: Any = tensor_map if isinstance(tensor_map, list | tuple) else [None]
    dims = [entry if isinstance(entry, list | tuple) else [entry] for entry in entries]
    used = [place for dim in dims for place in dim if place != -1]
    if not _are_ints(used) or len(set(used) & set(range(len(matrix)))) < len(used):
        raise ValueError(
            f"a tensor map names different axes of the device matrix {matrix!r:.80}, got {tensor_map!r:.80}"
        )
    axes = grid(matrix, math.prod(matrix))[::-1]
    return Layout(tuple(joined(axis for place in dim if place != -1 for axis in axes[place]) for dim in dims))


def _are_ints(items: Any) -> bool:
    return isinstance(items, list | tuple) and all(type(item) is int for item in items)
