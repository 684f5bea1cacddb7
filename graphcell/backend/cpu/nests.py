"""Chooses the loops for a `Loops` kernel: how its axes split, their order, and which fills vectors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from graphcell.backend.cpu.convention import PARALLEL_WORK, CpuKernel
from graphcell.backend.cpu.target import Target
from graphcell.backend.llvm.evaluation import SCALAR, Lanes, power_of_two_above
from graphcell.backend.loops.expressions import Apply, Expr, Load, cost, indices_of, lookups_in, walk
from graphcell.backend.loops.indices import ZERO, Axis, Index, flatten, split_extents
from graphcell.backend.loops.kernels import Kernel, Loops, Store
from graphcell.integers import ceil_div

_UNIT_WORK = 1 << 14  # additions: enough to hide the cost of starting a unit
_WORTH_TRANSPOSING = 1 << 14  # elements; below that, gathering costs less than compiling the shuffles
_WORTH_INTERLEAVING = 1 << 18
_LONG_CHAINS = ("exp", "tanh", "sigmoid", "erf", "log", "sin", "cos", "sqrt")
_LIGHT = 18  # additions
_ACCUMULATORS = (1, 2, 4)  # independent vectors of partial results hide the latency of an addition

Positions = dict[Axis, Index]


@dataclass(frozen=True)
class Nest:
    """The kernel's axes as nested parts, outermost first. `vector` is one of the parts, or None."""

    outer: tuple[Axis, ...]
    inner: tuple[Axis, ...]
    vector: Axis | None = None
    width: int = 1
    is_contiguous: bool = False  # no access along `vector` gathers or scatters
    # An outer part along which the accesses that `vector` scatters are contiguous, as in a transposition.
    partner: Axis | None = None
    crosswise: tuple[Load, ...] = ()  # the loads worth transposing in registers

    def widened_for(self, kernel: Loops, stores: Sequence[Store]) -> Nest:
        """This nest with several registers to a vector, if `stores` would wait for their own results."""
        if self.vector is None or not self.is_contiguous:
            return self
        exprs = walk(store.value for store in stores)
        vectors, rest = divmod(self.vector.extent, self.width)
        if any(store.reducer for store in stores) and cost(exprs) < _LIGHT:
            # Lanes of partial results have to be added up in the end, which a short row does not repay.
            affordable = vectors // 4 if self.vector in self.inner else vectors
            registers = max(count for count in _ACCUMULATORS if count <= max(affordable, 1))
        else:
            registers = 1 if rest else math.gcd(interleaving(kernel, exprs), vectors)
        return replace(self, width=self.width * registers)


def interleaving(kernel: Kernel, exprs: Sequence[Expr]) -> int:
    """How many registers to take through `exprs` side by side, since a core overlaps long chains poorly."""
    chains = sum(isinstance(expr, Apply) and expr.primitive.name in _LONG_CHAINS for expr in exprs)
    return (4 if chains == 1 else 2) if 0 < chains <= 6 and kernel.work >= _WORTH_INTERLEAVING else 1


def join(parts: Sequence[Axis], positions: Positions) -> Index:
    return flatten(tuple(positions[part] for part in parts), tuple(part.extent for part in parts))


def choose_nest(kernel: Loops, target: Target) -> Nest:
    chooser = _Chooser(kernel, target, shortest=1)
    if 1 < chooser.outer[-1].extent < chooser.lanes // 2 and kernel.outer.extent >= _WORTH_TRANSPOSING:
        # Gathering one operand may cost less than short vectors for all.
        chooser = min(chooser, _Chooser(kernel, target, shortest=4 * chooser.lanes), key=lambda c: c.time)
    vector = chooser.vector
    if vector is None:
        return Nest(chooser.outer, chooser.inner)
    nest = Nest(chooser.outer, chooser.inner, vector, chooser.width(vector), chooser.is_contiguous(vector))
    if vector in nest.inner:
        return nest
    nest = chooser.with_partner(nest, vector)
    return nest if nest.partner else nest.widened_for(kernel, kernel.stores)


class _Chooser:
    def __init__(self, kernel: Loops, target: Target, shortest: int) -> None:
        """No innermost part is split off that is shorter than `shortest`."""
        self.kernel = kernel
        written = [store.index for store in kernel.stores if store.buffer not in kernel.private]
        every = [index for expr in kernel.expressions for index in indices_of(expr)] + written
        self.outer, self.inner = splits = [
            tuple(Axis(f"{axis.name}{k}", n) for k, n in enumerate(split_extents(axis, every, shortest)))
            for axis in kernel.axes
        ]
        self.whole = {a: join(parts, {p: p.position for p in parts}) for a, parts in zip(kernel.axes, splits)}
        own = {store.buffer for store in kernel.stores}
        self.read = {
            load: load.index.substitute(self.whole) for load in kernel.loads if load.buffer not in own
        }
        self.written = [index.substitute(self.whole) for index in written]
        sizes = [buffer.dtype.itemsize for buffer in kernel.arguments if buffer.dtype.kind != "bool"]
        self.lanes, self.arithmetic = target.lanes(min(sizes, default=4)), cost(kernel.expressions) + 2
        in_order = any(store.running for store in kernel.stores)
        candidates = [part for part in (*self.outer, *(() if in_order else self.inner)) if part.extent > 1]
        self.vector = min([*reversed(candidates), None], key=self.time_per_point)
        self.time = self.time_per_point(self.vector)

    def stride(self, index: Index, part: Axis) -> int | None:
        looked_up = [i.substitute(self.whole) for expr in walk(lookups_in(index)) for i in indices_of(expr)]
        return None if any(part in i.atoms() for i in looked_up) else index.stride(part)

    def time_per_point(self, part: Axis | None) -> float:
        """Roughly, if `part` fills the vectors."""
        if part is None:
            return self.arithmetic
        width = min(self.lanes, power_of_two_above(part.extent))
        loading = sum(_load_time(self.stride(index, part), width) for index in self.read.values())
        storing = sum(0 if self.stride(index, part) in (0, 1) else 2 * width for index in self.written)
        across_lanes = 8 * len(self.kernel.stages) / self.kernel.inner.extent if part in self.inner else 0
        per_vector = self.arithmetic + loading + storing
        return per_vector * ceil_div(part.extent, width) / part.extent + across_lanes

    def is_contiguous(self, part: Axis) -> bool:
        return all(self.stride(index, part) in (0, 1) for index in (*self.read.values(), *self.written))

    def width(self, vector: Axis) -> int:
        return min(self.lanes, power_of_two_above(vector.extent))

    def with_partner(self, nest: Nest, vector: Axis) -> Nest:
        def is_crosswise(index: Index, part: Axis) -> bool:
            return abs(self.stride(index, vector) or 0) >= self.lanes and self.stride(index, part) == 1

        accesses = [*self.read.values(), *self.written]
        partner = next((part for part in self.outer if any(is_crosswise(i, part) for i in accesses)), None)
        is_large_map = self.kernel.inner.extent == 1 and self.kernel.outer.extent >= _WORTH_TRANSPOSING
        if partner is None or not is_large_map or 2 * min(partner.extent, vector.extent) <= self.lanes:
            return replace(nest, partner=partner)
        loads = [
            load
            for load, index in self.read.items()
            if is_crosswise(index, partner)
            and index.within(load.buffer.size)
            and load.dtype.kind != "complex"
        ]
        return replace(nest, partner=partner, crosswise=tuple(loads[:2]))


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
    per_point = kernel.work / (kernel.outer.extent * kernel.inner.extent)
    most = _UNIT_WORK / per_point if kernel.work >= PARALLEL_WORK else math.inf
    points, pieces, per_piece = kernel.inner.extent, 1, 1
    if vector is not None:
        count = ceil_div(vector.extent, nest.width)
        per_piece = 1 if nest.partner else int(max(1, min(count, most / (points * nest.width))))
        pieces, points = ceil_div(count, per_piece), points * per_piece * nest.width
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
