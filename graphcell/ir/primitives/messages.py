"""How one rank takes part in a collective. All traffic is one primitive, `exchange`.

Sums are ordinary arithmetic in the order of the members. So every dtype works, and every rank gets the
same bits, whether it runs compiled or eagerly, on a CPU or on a GPU.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.primitive import Primitive
from graphcell.ir.primitives import elementwise
from graphcell.ir.primitives.views import reshaped, slice_axis, transpose
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray, Value

COMBINATIONS = ("sum", "prod", "max", "min")
FAREWELL = "its end"  # the subject of a rank's last exchange


class Piece(NamedTuple):
    """The elements of a buffer that go to one rank, or come from it."""

    peer: int
    start: int
    size: int


@dataclass(frozen=True)
class Route:
    """One rank's side of an exchange. A rank may be its own peer."""

    subject: str  # the same on both sides of each message, or the ranks are out of step
    sends: tuple[Piece, ...]
    receives: tuple[Piece, ...]  # together they fill the result
    is_data: bool = True  # and otherwise it only keeps the ranks in step, and its bytes are not counted

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.receives)


class Communicator(Protocol):
    """Moves bytes between the processes of a job."""

    rank: int
    size: int
    # Native code calls `function(table, source, target)`, with host addresses. It gives 0 on success.
    function: int

    @property
    def exchanges(self) -> int: ...
    @property
    def bytes_sent(self) -> int: ...
    def table(self, route: Route, itemsize: int) -> NDArray: ...
    def exchange(self, route: Route, source: NDArray, target: NDArray) -> None: ...
    def require_in_step(self, subject: str) -> None:
        """Raise `RuntimeError` if an exchange has failed."""


class _Connection:
    communicator: Communicator | None = None  # once the process has joined a job of several


connection = _Connection()


def connected() -> Communicator:
    assert connection.communicator is not None, "this process has joined no job"
    return connection.communicator


def _run_exchange(x: NDArray, route: Route, message: str) -> NDArray:
    received = np.empty(route.size, x.dtype)
    connected().exchange(route, np.ascontiguousarray(x), received)
    return received


def _exchange_type(x: TensorType, route: Route, message: str) -> TensorType:
    return x.with_shape((route.size,))


# If the ranks are out of step it stops a compiled graph, as a `check` with this `message` does.
exchange = Primitive("exchange", _exchange_type, _run_exchange, effect=True)


def pieces(peers: Sequence[int], counts: Sequence[int]) -> tuple[Piece, ...]:
    """One after the other."""
    return tuple(map(Piece, peers, itertools.accumulate(counts, initial=0), counts))


def gathering(subject: str, ranks: Sequence[int], counts: Sequence[int], is_data: bool = True) -> Route:
    """Each member gives all that it has, which is its entry of `counts`, to every member."""
    own = counts[ranks.index(connected().rank)]
    return Route(subject, tuple(Piece(rank, 0, own) for rank in ranks), pieces(ranks, counts), is_data)


def _send(x: Value, route: Route) -> Value:
    return exchange(x, route=route, message=route.subject)


def _subject(name: str, x: Value, ranks: Sequence[int], *settings: object) -> str:
    return (
        f"{name}({', '.join(map(str, (x.dtype.name + str(list(x.shape)), *settings)))}) among {list(ranks)}"
    )


def _merged(x: Value, ranks: Sequence[int], parts: Sequence[Piece], combine: str, subject: str) -> Value:
    """Each member gets its one of the `parts` of every member's `x`, and combines them."""
    place = ranks.index(connected().rank)
    own, sends = parts[place], (*parts[:place], *parts[place + 1 :])
    receives = pieces([piece.peer for piece in sends], [own.size] * len(sends))
    received = _send(x, Route(subject, sends, receives))
    terms = [slice_axis(received, 0, piece.start, piece.start + piece.size) for piece in receives]
    terms.insert(place, slice_axis(reshaped(x, (x.type.size,)), 0, own.start, own.start + own.size))
    adding, multiplying = ("maximum", "minimum") if x.dtype is dtypes.bool_ else ("add", "mul")
    name = {"sum": adding, "prod": multiplying, "max": "maximum", "min": "minimum"}[combine]
    wide = [elementwise.cast(term, dtypes.accumulator(x.dtype)) for term in terms]
    return elementwise.cast(functools.reduce(getattr(elementwise, name), wide), x.dtype)


def _cut(x: Value, axis: int, count: int) -> Value:
    """The slices of `x` along `axis`, under a new first axis."""
    split = reshaped(x, (*x.shape[:axis], count, x.shape[axis] // count, *x.shape[axis + 1 :]))
    return transpose(split, perm=(axis, *range(axis), *range(axis + 1, split.ndim)))


def _joined(flat: Value, shape: Sequence[int], axis: int) -> Value:
    """`shape` is that of the slices under their first axis."""
    count, *part = shape
    beside = transpose(
        reshaped(flat, tuple(shape)), perm=(*range(1, axis + 1), 0, *range(axis + 1, len(shape)))
    )
    return reshaped(beside, (*part[:axis], count * part[axis], *part[axis + 1 :]))


def all_reduce(x: Value, ranks: Sequence[int], combine: str) -> Value:
    subject, size, count = _subject("all_reduce", x, ranks, combine), x.type.size, len(ranks)
    if count <= 2:  # one round then sends no more than two would
        return reshaped(
            _merged(x, ranks, [Piece(rank, 0, size) for rank in ranks], combine, subject), x.shape
        )
    counts = [size // count + (place < size % count) for place in range(count)]
    own = _merged(x, ranks, pieces(ranks, counts), combine, subject)
    return reshaped(_send(own, gathering(subject, ranks, counts)), x.shape)


def all_gather(x: Value, ranks: Sequence[int], axis: int) -> Value:
    route = gathering(_subject("all_gather", x, ranks, axis), ranks, [x.type.size] * len(ranks))
    return _joined(_send(x, route), (len(ranks), *x.shape), axis)


def reduce_scatter(x: Value, ranks: Sequence[int], axis: int, combine: str) -> Value:
    slices, parts = _cut(x, axis, len(ranks)), pieces(ranks, [x.type.size // len(ranks)] * len(ranks))
    subject = _subject("reduce_scatter", x, ranks, axis, combine)
    return reshaped(_merged(slices, ranks, parts, combine, subject), slices.shape[1:])


def all_to_all(x: Value, ranks: Sequence[int], split_axis: int, concat_axis: int) -> Value:
    slices, parts = _cut(x, split_axis, len(ranks)), pieces(ranks, [x.type.size // len(ranks)] * len(ranks))
    route = Route(_subject("all_to_all", x, ranks, split_axis, concat_axis), parts, parts)
    return _joined(_send(slices, route), slices.shape, concat_axis)


def broadcast_from(x: Value, ranks: Sequence[int], root: int) -> Value:
    counts = [x.type.size * (place == root) for place in range(len(ranks))]
    return reshaped(_send(x, gathering(_subject("broadcast", x, ranks, root), ranks, counts)), x.shape)


def votes(flag: Value) -> Value:
    """Every rank's value of a scalar."""
    everyone = range(connected().size)
    return _send(flag, gathering("the result of a check", everyone, [1] * len(everyone), is_data=False))
