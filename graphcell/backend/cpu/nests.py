"""Chooses the loops for a `Loops` kernel: how its axes split, their order, and which fills vectors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from graphcell.backend.cpu.convention import PARALLEL_WORK, CpuKernel
from graphcell.backend.cpu.target import Target
from graphcell.backend.llvm.evaluation import SCALAR, Lanes, power_of_two_above
from graphcell.backend.loops.expressions import cost, indices_of, lookups_in, walk
from graphcell.backend.loops.indices import ZERO, Axis, Index, Lookup, flatten, split_extents
from graphcell.backend.loops.kernels import Loops

_UNIT_POINTS = 2048  # enough to hide the cost of starting a unit
_ACCUMULATORS = 4  # independent vectors of partial results hide the latency of an addition

Positions = dict[Axis, Index]


@dataclass(frozen=True)
class Nest:
    """The kernel's axes as nested parts, outermost first. `vector` is one of the parts, or None."""

    outer: tuple[Axis, ...]
    inner: tuple[Axis, ...]
    vector: Axis | None = None
    width: int = 1
    # An outer part along which the accesses that `vector` scatters are contiguous, as in a transposition.
    partner: Axis | None = None


def join(parts: Sequence[Axis], positions: Positions) -> Index:
    return flatten(tuple(positions[part] for part in parts), tuple(part.extent for part in parts))


def choose_nest(kernel: Loops, target: Target) -> Nest:
    own = {store.buffer for store in kernel.stores}
    read = [load.index for load in kernel.loads if load.buffer not in own]
    written = [store.index for store in kernel.stores if store.buffer not in kernel.private]
    every = [index for expr in kernel.expressions for index in indices_of(expr)] + written
    outer, inner = (
        tuple(Axis(f"{axis.name}{k}", extent) for k, extent in enumerate(split_extents(axis, every)))
        for axis in kernel.axes
    )
    whole = {
        axis: join(parts, {p: p.position for p in parts}) for axis, parts in zip(kernel.axes, (outer, inner))
    }
    read, written = ([index.substitute(whole) for index in indices] for indices in (read, written))
    sizes = [buffer.dtype.itemsize for buffer in kernel.arguments if buffer.dtype.kind != "bool"]
    lanes, arithmetic = target.lanes(min(sizes, default=4)), cost(kernel.expressions) + 2

    def stride(index: Index, part: Axis) -> int | None:
        looked_up = [i.substitute(whole) for e in walk(lookups_in(index)) for i in indices_of(e)]
        return None if any(part in i.atoms() for i in looked_up) else index.stride(part)

    def time_per_point(part: Axis | None) -> float:
        if part is None:
            return arithmetic
        width = min(lanes, power_of_two_above(part.extent))
        loading = sum(_load_time(stride(index, part), width) for index in read)
        storing = sum(0 if stride(index, part) in (0, 1) else 2 * width for index in written)
        finishing = 8 * len(kernel.stages) / math.prod(p.extent for p in inner) if part in inner else 0
        return (arithmetic + loading + storing) * math.ceil(part.extent / width) / part.extent + finishing

    in_order = any(store.running for store in kernel.stores)
    candidates = [part for part in (*outer, *(() if in_order else inner)) if part.extent > 1]
    vector = min([*reversed(candidates), None], key=time_per_point)
    if vector is None:
        return Nest(outer, inner)
    enough = _ACCUMULATORS * lanes * (4 if vector in inner else 1)
    if (
        kernel.inner.extent > 1
        and vector.extent >= enough
        and arithmetic <= 24
        and time_per_point(vector) < 32 / lanes
    ):
        lanes *= _ACCUMULATORS
    far = [index for index in read + written if abs(index.stride(vector) or 0) >= lanes]
    partners = [p for p in outer if p != vector and any(i.stride(p) == 1 for i in far if not _looks_up(i))]
    nest = Nest(outer, inner, vector, min(lanes, power_of_two_above(vector.extent)))
    return replace(nest, partner=partners[0]) if partners and vector in outer else nest


def _looks_up(index: Index) -> bool:
    return any(isinstance(atom, Lookup) for atom in index.atoms())


def _load_time(stride: int | None, width: int) -> int:
    if stride in (0, 1):
        return 0
    return 2 * abs(stride) if stride is not None and -1 <= stride <= 4 else width + 4 * (stride is None)


def vectors(
    code: CpuKernel, extent: int, width: int, piece: Index, per_piece: int
) -> Iterator[tuple[Index, Lanes]]:
    """A loop over one piece of `per_piece` vectors. Its body is emitted again for a last, partial vector."""
    full, rest = divmod(extent, width)
    first, lanes = piece * per_piece, Lanes(width, width)
    if full:
        for _, vector in code.steps(first, per_piece, full):
            yield vector * width + lanes.position, lanes
    if rest:
        lanes = Lanes(width, rest)
        if not piece.terms:
            yield lanes.position + full * width, lanes
            return
        with code.function.if_(code.value(piece) == piece.high):
            yield lanes.position + full * width, lanes


def serial(code: CpuKernel, parts: Sequence[Axis]) -> Iterator[Positions]:
    if not parts:
        yield {}
        return
    for position in code.range(parts[0].extent):
        for rest in serial(code, parts[1:]):
            yield {parts[0]: position, **rest}


def outer_points(code: CpuKernel, nest: Nest, kernel: Loops) -> Iterator[tuple[Index, Lanes]]:
    """The loops over the outer axis. The outermost ones are shared among threads."""
    vector = nest.vector if nest.vector in nest.outer else None
    shared = sorted((part for part in nest.outer if part != vector), key=lambda part: part == nest.partner)
    most = _UNIT_POINTS if kernel.work >= PARALLEL_WORK else math.inf
    points, pieces, per_piece = kernel.inner.extent, 1, 1
    if vector is not None:
        count = -(-vector.extent // nest.width)
        per_piece = 1 if nest.partner else int(max(1, min(count, most / (points * nest.width))))
        pieces, points = -(-count // per_piece), points * per_piece * nest.width
    private: list[Axis] = []
    while shared and (points * shared[-1].extent <= 4 * most or shared[-1] == nest.partner):
        points *= shared[-1].extent
        private.insert(0, shared.pop())
    for *counters, piece in code.parallel([*[part.extent for part in shared], pieces]):
        for positions in serial(code, private):
            positions.update(zip(shared, counters))
            if vector is None:
                yield join(nest.outer, positions), SCALAR
                continue
            for position, lanes in vectors(code, vector.extent, nest.width, piece, per_piece):
                yield join(nest.outer, positions | {vector: position}), lanes


def inner_points(code: CpuKernel, nest: Nest, outer_lanes: Lanes) -> Iterator[tuple[Index, Lanes]]:
    vector = nest.vector if nest.vector in nest.inner else None
    for positions in serial(code, [part for part in nest.inner if part != vector]):
        if vector is None:
            yield join(nest.inner, positions), outer_lanes
            continue
        for position, lanes in vectors(code, vector.extent, nest.width, ZERO, vector.extent):
            yield join(nest.inner, positions | {vector: position}), lanes
