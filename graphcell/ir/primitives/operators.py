"""What a graph records of the public operators, of which a sharding strategy speaks."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from graphcell.ir.factors import Factors, aligned, named
from graphcell.ir.origin import Origin
from graphcell.ir.primitive import Primitive, partials
from graphcell.ir.types import TensorType

Strategy = tuple[tuple[int, ...], ...]  # for each tensor, the number of slices of each dimension
EVERY_DEVICE = -1  # as a count at the boundary of a sharded Cell


@dataclass(frozen=True, eq=False, repr=False)
class Application:
    """One use of an operator. It is the `operator` in the origin of each node that it makes."""

    name: str
    origin: Origin
    operands: tuple[TensorType, ...]  # its tensors, but for scalars
    scalars: int = 0  # how many other arguments it has: a strategy may give each an empty tuple
    in_strategy: Strategy | None = None
    out_strategy: Strategy | None = None
    describes_result: bool = False  # its `in_strategy` is that of its result
    whole_axes: tuple[int, ...] = ()  # of its operands, whatever its primitives allow
    boundary: int = 0  # 1 at the start of a sharded Cell, and -1 at its end

    def __repr__(self) -> str:
        return self.name


class _Recording(threading.local):
    enabled = False


recording = _Recording()


@contextmanager
def recording_operators() -> Iterator[None]:
    """Make the graphs that are traced meanwhile carry their operators. They must then be partitioned."""
    previous, recording.enabled = recording.enabled, True
    try:
        yield
    finally:
        recording.enabled = previous


# Returns its operand, which enters or `leaves` an application. The indices count its operands, then its
# results; a value that it writes into an operand leaves under that operand's index.
port: Primitive = Primitive(
    "port",
    lambda x, application, index, leaves: x,
    lambda x, **_: x,
    partials(lambda g, out, x, leaves, **which: port(g, leaves=not leaves, **which)),
    factors=lambda x, **_: aligned(x.shape, 1, 1, True),
)


def _opaque_factors(
    *operands: TensorType, results: Sequence[TensorType], split: Sequence[int | None], **_: Any
) -> Factors:
    """Each operand may be split along its `split` axis. A result follows, or else is a partial sum."""
    sizes = [(axis, type.shape[axis]) for axis, type in zip(split, operands) if axis is not None]

    def follows(result: TensorType) -> int | None:
        same = [axis for axis, size in sizes if result.shape[axis : axis + 1] == (size,)]
        return next(
            iter(same + [i for i, dim in enumerate(result.shape) if dim in dict(sizes).values()]), None
        )

    chosen = [*split, *map(follows, results)]
    names = [
        ["split" if axis == chosen[i] else (i, axis) for axis in range(type.ndim)]
        for i, type in enumerate((*operands, *results))
    ]
    reason = "more than one axis of an input, since nothing is known of what it computes"
    return named(
        [type.shape for type in operands],
        names[: len(operands)],
        [(row, type.shape) for row, type in zip(names[len(operands) :], results)],
        whole={name: reason for row in names for name in row if name != "split"},
        reduced=["split"] if sizes and None in chosen[len(operands) :] else [],
    )


def _run_opaque(*arrays: Any, kernel: Callable[..., Any], **_: Any) -> Any:
    return kernel(*arrays)


# A user's own primitive, known only by the types of its `results`.
opaque = Primitive(
    "opaque", lambda *types, results, **_: results, _run_opaque, factors=_opaque_factors, multiple=True
)
