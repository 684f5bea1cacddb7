"""Primitives that the devices of a group run together. They appear in per-device graphs.

Ranks are points of a grid. A `group` names some of its axes, and each device communicates with those
that differ from it only along them. A user's group lists its `Ranks` instead.

Collectives are effects: no pass drops, merges or reorders one, so ranks whose graphs differ stay in step.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphcell.context import _parallel
from graphcell.ir import dtypes
from graphcell.ir.origin import calling_line
from graphcell.ir.primitive import Primitive, contents, partials
from graphcell.ir.primitives import messages
from graphcell.ir.primitives.elementwise import cast, conjugate, eq, masked, select
from graphcell.ir.primitives.sources import full_like, iota
from graphcell.ir.primitives.typing_rules import require
from graphcell.ir.primitives.views import broadcast_to, reshaped
from graphcell.ir.types import TensorType
from graphcell.ir.values import Array, NDArray, Value


class Axis(NamedTuple):
    """Rank r has the coordinate r // stride % size on it."""

    stride: int
    size: int


Axes = tuple[Axis, ...]  # most significant first


@dataclass(frozen=True)
class Ranks:
    members: tuple[int, ...]


Group = Axes | Ranks


def extent(group: Group) -> int:
    return len(group.members) if isinstance(group, Ranks) else math.prod([axis.size for axis in group])


def position(axes: Axes, rank: int) -> int:
    """The place of `rank` in its group."""
    return functools.reduce(lambda place, axis: place * axis.size + rank // axis.stride % axis.size, axes, 0)


def members(group: Group, rank: int) -> list[int]:
    """The group of `rank`, in order of position."""
    if isinstance(group, Ranks):
        return list(group.members)
    ranks = [rank]
    for stride, size in group:
        ranks = [other + (step - other // stride % size) * stride for other in ranks for step in range(size)]
    return ranks


def _gathered(x: TensorType, group: Group, axis: int) -> TensorType:
    return x.with_shape(dim * extent(group) if i == axis else dim for i, dim in enumerate(x.shape))


def _scattered(x: TensorType, group: Group, axis: int, **_: Any) -> TensorType:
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


def _collective(
    name: str, infer: Callable[..., TensorType], reference: Callable[..., Any], gradient: Callable[..., Value]
) -> Primitive:
    """In a job, it decomposes into the function of the same name in `messages`."""

    def decompose(x: Value, group: Group, **params: Any) -> Value:
        if extent(group) == 1:
            return x
        communicator = messages.connection.communicator
        if communicator is not None:
            return getattr(messages, name)(x, members(group, communicator.rank), **params)
        # Eager code stands for all the ranks, which is right for as long as they hold the same values.
        if primitive in (reduce_scatter, all_to_all):
            raise RuntimeError(
                f"A single process can simulate {name} among {_parallel.device_num} ranks only in compiled "
                f"code. Compile the call, or start a job.\n  {calling_line()}"
            )
        with np.errstate(all="ignore"):
            result = reference([contents(x)] * extent(group), **params)[0]
        return Array(np.array(result), infer(x.type, group, **params))

    primitive = Primitive(name, infer, gradient=partials(gradient), decompose=decompose, effect=True)
    REFERENCES[primitive] = reference
    return primitive


def _share(total: Value, x: Value, group: Group, combine: str, result: Callable[[], Value]) -> Value:
    """This member's gradient, from the `total` of the members' cotangents of the combined `result`."""
    if combine == "sum":
        return total
    if combine != "prod":
        return masked(eq(x, result()), total)
    is_zero = eq(x, full_like(x, 0))
    factor, own_zeros = select(is_zero, full_like(x, 1), x), cast(is_zero, dtypes.int32)
    others_are_nonzero = eq(all_reduce(own_zeros, group=group, combine="sum"), own_zeros)
    others = all_reduce(factor, group=group, combine="prod") / factor
    return masked(others_are_nonzero, total * conjugate(others))


def _all_reduce_gradient(g: Value, out: Value, x: Value, group: Group, combine: str) -> Value:
    return _share(all_reduce(g, group=group, combine="sum"), x, group, combine, lambda: out)


def _reduce_scatter_gradient(g: Value, out: Value, x: Value, group: Group, axis: int, combine: str) -> Value:
    gather = functools.partial(all_gather, group=group, axis=axis)
    return _share(gather(g), x, group, combine, lambda: gather(out))


def _broadcast_gradient(g: Value, out: Value, x: Value, group: Group, root: int) -> Value:
    # The simulator gives every rank the same graph, so a rank has to be told its position.
    places = iota(type=TensorType(dtypes.int32, (extent(group),), x.type.place), axis=0)
    place = reshaped(reduce_scatter(places, group=group, axis=0, combine="max"), ())
    total = all_reduce(g, group=group, combine="sum")
    return masked(broadcast_to(eq(place, full_like(place, root)), x.shape), total)


all_reduce: Primitive = _collective(
    "all_reduce",
    lambda x, group, combine: x,
    lambda parts, combine: [_combined(parts, combine)] * len(parts),
    _all_reduce_gradient,
)
all_gather: Primitive = _collective(
    "all_gather",
    _gathered,
    lambda parts, axis: [np.concatenate(parts, axis)] * len(parts),
    lambda g, out, x, group, axis: reduce_scatter(g, group=group, axis=axis, combine="sum"),
)
reduce_scatter: Primitive = _collective(
    "reduce_scatter",
    _scattered,
    lambda parts, axis, combine: np.split(_combined(parts, combine), len(parts), axis),
    _reduce_scatter_gradient,
)
all_to_all: Primitive = _collective(
    "all_to_all",
    lambda x, group, split_axis, concat_axis: _gathered(_scattered(x, group, split_axis), group, concat_axis),
    _exchanged,
    lambda g, out, x, group, split_axis, concat_axis: all_to_all(
        g, group=group, split_axis=concat_axis, concat_axis=split_axis
    ),
)
broadcast_from: Primitive = _collective(
    "broadcast_from",
    lambda x, group, root: x,
    lambda parts, root: [parts[root]] * len(parts),
    _broadcast_gradient,
)
