"""Code for reductions, row kernels such as softmax, and scans: a group of threads for each row.

Every thread must reach every barrier. So a thread past the end repeats the last row or element, and what it
computes is neither combined nor stored.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from graphcell.backend.cuda.threads import WARP, GpuKernel, is_closer_along, lanes_along
from graphcell.backend.llvm import numbers, scalar_math
from graphcell.backend.llvm.evaluation import SCALAR, Lanes, Point, combine, combine_lanes, power_of_two_above
from graphcell.backend.llvm.numbers import Number
from graphcell.backend.llvm.pointers import Pointer
from graphcell.backend.llvm.stores import Total
from graphcell.backend.llvm.types import BOOL, U8, Type
from graphcell.backend.llvm.values import Value
from graphcell.backend.loops.expressions import Buffer, Load, loads
from graphcell.backend.loops.indices import ZERO, Index
from graphcell.backend.loops.kernels import Loops, Stage, Store
from graphcell.integers import ceil_div

_THREADS, _LARGEST_GROUP = 128, 256
_HELD_STEPS = 4  # vectors of a row that one thread can keep in registers
_ENOUGH_ROWS = 1 << 15  # to fill a GPU with one thread for each


@dataclass(frozen=True)
class _Layout:
    """A block takes `rows` rows, each with `group` threads, which take `steps` vectors each."""

    rows: int
    group: int
    steps: int
    lanes: Lanes
    spacing: int  # between the numbers of a group's threads


def _choose_layout(kernel: Loops) -> _Layout:
    outer, inner = kernel.outer.extent, kernel.inner.extent
    is_scan = any(store.running for store in kernel.stores)
    every: list[Load | Store] = [*kernel.loads, *kernel.stores]
    accesses = [access for access in every if access.buffer not in kernel.private]
    if outer > 1 and not is_closer_along(kernel.inner, kernel.outer, accesses):
        group = 1 if is_scan or outer >= _ENOUGH_ROWS else min(power_of_two_above(ceil_div(inner, 8)), 8)
        rows = max(min(power_of_two_above(outer), max(_THREADS // group, WARP)), WARP // group)
        return _Layout(rows, group, ceil_div(inner, group), SCALAR, spacing=rows)
    swept = [store for stage in kernel.stages if stage.sweeps for store in stage.stores]
    lanes = SCALAR if is_scan else lanes_along(kernel.inner, [store.value for store in swept], swept)
    vectors = inner // lanes.width
    wanted = max(min(vectors, WARP), ceil_div(vectors, _HELD_STEPS))
    group = min(power_of_two_above(wanted), _LARGEST_GROUP)
    rows = max(min(power_of_two_above(outer), _THREADS // group), WARP // group, 1)
    return _Layout(rows, group, ceil_div(vectors, group), lanes, spacing=1)


def _handed_on(kernel: Loops) -> set[Buffer]:
    """What one sweep computes and a later one reads."""
    found: set[Buffer] = set()
    swept: set[Buffer] = set()
    for stage in (stage for stage in kernel.stages if stage.sweeps):
        found |= swept & {load.buffer for load in loads(store.value for store in stage.stores)}
        swept |= {store.buffer for store in stage.stores if store.reducer is None}
    return found


def too_long_for_registers(kernel: Loops) -> set[Buffer]:
    """The rows that must go through memory from one sweep to the next."""
    rows = _handed_on(kernel)
    return rows if rows and _choose_layout(kernel).steps > _HELD_STEPS else set()


def _term(total: Total, value: Number, valid: Value | None) -> Number:
    """`value` where it is `valid`, and elsewhere what leaves the total as it is."""
    return value if valid is None else scalar_math.where(valid, value, total.start)


def emit_rows(code: GpuKernel, kernel: Loops) -> None:
    _Emitter(code, kernel).emit()


class _Emitter:
    def __init__(self, code: GpuKernel, kernel: Loops) -> None:
        self.code, self.kernel = code, kernel
        self.layout = layout = _choose_layout(kernel)
        threads, outer = layout.rows * layout.group, kernel.outer.extent
        (block,), self.thread = code.grid([ceil_div(outer, layout.rows)], threads)
        self.member = self.thread // layout.spacing % layout.group
        row = self.thread // layout.group if layout.spacing == 1 else self.thread % layout.rows
        self.row = block * layout.rows + row
        self.once = code.at({kernel.outer: code.clamped(self.row, outer)})
        is_held = bool(_handed_on(kernel)) and layout.steps <= _HELD_STEPS
        self.held: list[dict[Buffer, Number]] | None = [{} for _ in range(layout.steps)] if is_held else None
        self._exchanges: dict[tuple[Type, int], Pointer] = {}

    def emit(self) -> None:
        code, kernel, once = self.code, self.kernel, self.once
        results: dict[Store, Number] = {}  # one for each row
        for stage in kernel.stages:
            if stage.sweeps:
                results |= self.sweep(stage)
            for store in stage.stores:
                if not stage.sweeps:
                    results[store] = once.evaluate(store.value)
                if store in results:
                    once.held[store.buffer] = results[store]
        stored = [store for store in results if store.buffer not in kernel.private]
        in_place = any(kernel.may_overwrite(read, store.buffer) for store in stored for read in kernel.reads)
        if self.layout.group > 1 and in_place:
            code.barrier()  # the whole group has read what its first thread may now overwrite
        with code.only_if(code.below((self.row, kernel.outer.extent), (self.member, 1))):
            for store in stored:
                once.store(store.buffer, store.index, results[store])

    def steps(self) -> Iterator[tuple[Index, dict[Buffer, Number]]]:
        if self.held is None:
            yield from ((step, {}) for step in self.code.range(self.layout.steps))
        else:
            yield from ((ZERO + step, held) for step, held in enumerate(self.held))

    def sweep(self, stage: Stage) -> dict[Store, Number]:
        code, kernel, lanes = self.code, self.kernel, self.layout.lanes
        vectors = kernel.inner.extent // lanes.width
        totals = {store: Total(code.function, store, lanes.width) for store in stage.stores if store.reducer}
        for step, held in self.steps():
            vector = step * self.layout.group + self.member
            position = code.clamped(vector, vectors) * lanes.width + lanes.position
            point = code.at({**self.once.bindings, kernel.inner: position}, lanes)
            point.held = self.once.held | held
            values = self.evaluate(stage, point, totals, code.below((vector, vectors)))
            held.update({store.buffer: value for store, value in values.items()})
            with code.only_if(code.below((self.row, kernel.outer.extent), (vector, vectors))):
                for store, value in values.items():
                    if store.buffer not in kernel.private:
                        point.store(store.buffer, store.index, value)
        return {store: self.across_group(total) for store, total in totals.items() if not store.running}

    def evaluate(
        self, stage: Stage, point: Point, totals: dict[Store, Total], valid: Value | None
    ) -> dict[Store, Number]:
        """Adds to the totals, and gives the values that this point has to store."""
        values = {}
        for store in stage.stores:
            value = point.evaluate(store.value)
            if store.reducer is None:
                values[store] = point.held[store.buffer] = value
            elif store.running:
                values[store] = self.scan(totals[store], _term(totals[store], value, valid))
            else:
                totals[store].add(_term(totals[store], value, valid))
        return values

    # ---------------------------------------------------------------- among the threads of a group

    def across_group(self, total: Total) -> Number:
        """Every thread of the group gets the result."""
        code, layout, reducer = self.code, self.layout, total.reducer
        value, thread = combine_lanes(reducer, total.value), code.value(self.thread)
        span, distance = layout.spacing * layout.group, layout.spacing
        while distance < min(span, WARP):
            value = combine(reducer, value, code.shuffle(value, thread ^ distance))
            distance *= 2
        if distance >= span:
            return value
        first = self.thread // span * span + self.thread % distance
        value, *others = self.exchange(value, [first + offset for offset in range(0, span, distance)])
        for other in others:
            value = combine(reducer, value, other)
        return value

    def scan(self, total: Total, value: Number) -> Number:
        """`total` combined with the values up to this thread's. Then `total` takes in the whole group's."""
        code, group, reducer = self.code, self.layout.group, total.reducer
        thread, member, in_warp = code.value(self.thread), code.value(self.member), min(group, WARP)
        for distance in (1 << power for power in range(in_warp.bit_length() - 1)):
            earlier = code.shuffle(value, thread - distance)
            value = combine(reducer, _term(total, earlier, (member & (in_warp - 1)) >= distance), value)
        before = total.value
        if group <= WARP:
            total.add(code.shuffle(value, thread | (group - 1)) if group > 1 else value)
            return combine(reducer, before, value)
        ends = range(WARP - 1, group, WARP)
        of_warps = self.exchange(value, [self.thread // group * group + end for end in ends])
        for end, part in zip(ends, of_warps):
            before = combine(reducer, before, _term(total, part, member > end))
            total.add(part)
        return combine(reducer, before, value)

    def exchange(self, value: Number, sources: list[Index]) -> list[Number]:
        """`value` as each of these threads of the block has it."""
        code, parts = self.code, numbers.parts(value)
        type = U8 if parts[0].type == BOOL else parts[0].type
        for k, part in enumerate(parts):
            if (type, k) not in self._exchanges:
                self._exchanges[type, k] = code.shared(type, code.threads)
            self._exchanges[type, k][code.value(self.thread)] = part.to(type)
        code.barrier()
        found = [
            numbers.from_parts(
                [self._exchanges[type, k][code.value(source)].to(part.type) for k, part in enumerate(parts)]
            )
            for source in sources
        ]
        code.barrier()
        return found
