"""Primitives that the devices of a group run together. They appear in per-device graphs.

Ranks are points of a grid. A `group` names some of its axes, and each device communicates with those
that differ from it only along them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphcell.ir.primitive import Primitive
from graphcell.ir.primitives.typing_rules import require
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray


class Axis(NamedTuple):
    """Rank r has the coordinate r // stride % size on it."""

    stride: int
    size: int


Axes = tuple[Axis, ...]  # most significant first


def extent(axes: Axes) -> int:
    return math.prod([axis.size for axis in axes])


def position(axes: Axes, rank: int) -> int:
    """The place of `rank` in its group."""
    return functools.reduce(lambda place, axis: place * axis.size + rank // axis.stride % axis.size, axes, 0)


def members(axes: Axes, rank: int) -> list[int]:
    """The group of `rank`, in order of position."""
    ranks = [rank]
    for stride, size in axes:
        ranks = [other + (step - other // stride % size) * stride for other in ranks for step in range(size)]
    return ranks


def _gathered(x: TensorType, group: Axes, axis: int) -> TensorType:
    return x.with_shape(dim * extent(group) if i == axis else dim for i, dim in enumerate(x.shape))


def _scattered(x: TensorType, group: Axes, axis: int, **_: Any) -> TensorType:
    require(x.shape[axis] % extent(group) == 0, "a collective", f"cannot cut axis {axis} evenly", x)
    return x.with_shape(dim // extent(group) if i == axis else dim for i, dim in enumerate(x.shape))


_COMBINE: dict[str, Any] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def _combined(parts: Sequence[NDArray], combine: str) -> NDArray:
    return functools.reduce(_COMBINE[combine], parts)


def _exchanged(parts: Sequence[NDArray], split_axis: int, concat_axis: int) -> list[NDArray]:
    pieces = [np.split(part, len(parts), split_axis) for part in parts]
    return [np.concatenate(received, concat_axis) for received in zip(*pieces)]


# What each does: the members' operands, and the parameters but `group` -> the members' results.
REFERENCES: dict[Primitive, Callable[..., Sequence[NDArray]]] = {}


def _collective(name: str, infer: Callable[..., TensorType], reference: Callable[..., Any]) -> Primitive:
    primitive = Primitive(name, infer)
    REFERENCES[primitive] = reference
    return primitive


all_reduce = _collective(
    "all_reduce",
    lambda x, group, combine: x,
    lambda parts, combine: [_combined(parts, combine)] * len(parts),
)
all_gather = _collective(
    "all_gather", _gathered, lambda parts, axis: [np.concatenate(parts, axis)] * len(parts)
)
reduce_scatter = _collective(
    "reduce_scatter",
    _scattered,
    lambda parts, axis, combine: np.split(_combined(parts, combine), len(parts), axis),
)
all_to_all = _collective(
    "all_to_all",
    lambda x, group, split_axis, concat_axis: _gathered(_scattered(x, group, split_axis), group, concat_axis),
    _exchanged,
)
