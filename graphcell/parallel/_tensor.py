"""Layouts in MindSpore's spelling: a device matrix, and a map that counts its axes from the right."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcell.context import _parallel
from graphcell.ir.primitives.collectives import Axes, Axis
from graphcell.ir.values import NDArray
from graphcell.parallel.layout import Layout, cuts, grid, refined


def matrix_and_map(layout: Layout, beside: Axes, devices: int) -> tuple[list[int], list[Any]]:
    """The matrix also shows the axes `beside`, if it can. A dimension on several axes maps to a list."""
    every = (Axis(1, devices), *layout.axes)
    strides = cuts(every + beside) or cuts(every)
    assert strides is not None
    matrix = [b // a for a, b in itertools.pairwise(strides)][::-1]
    places = [[strides.index(axis.stride) for axis in refined(axes, strides)] for axes in layout.dims]
    return matrix or [1], [place if len(place) > 1 else (*place, -1)[0] for place in places]


def _load_tensor(tensor: Any, dev_mat: Sequence[int], tensor_map: Sequence[Any]) -> NDArray:
    """The slice that this rank holds."""
    array = np.asarray(tensor.asnumpy() if hasattr(tensor, "asnumpy") else tensor)
    axes = grid(dev_mat, math.prod(dev_mat))[::-1]
    places = [np.atleast_1d(place).tolist() for place in tensor_map]
    if len(places) != array.ndim or not all(-1 <= place < len(axes) for place in itertools.chain(*places)):
        raise ValueError(
            f"The tensor map {tensor_map} does not fit the shape {array.shape} and the matrix {dev_mat}."
        )
    layout = Layout(
        tuple(tuple(axis for place in dim if place >= 0 for axis in axes[place]) for dim in places)
    )
    if any(size % count for size, count in zip(array.shape, layout.counts)):
        raise ValueError(f"The shape {array.shape} cannot be cut into {layout.counts} equal slices.")
    return array[layout.part(array.shape, _parallel.global_rank)]
