"""Code for maps, reductions, row kernels, scans, scatters and tight loops."""

from __future__ import annotations

from collections.abc import Sequence

from graphcell.backend.cpu.convention import LINE_BYTES, CpuKernel
from graphcell.backend.cpu.nests import Nest, choose_nest, inner_points, outer_points, vectors
from graphcell.backend.cpu.transposition import transposing_points
from graphcell.backend.llvm.evaluation import Point, combine_lanes, power_of_two_above
from graphcell.backend.llvm.stores import Total, run_stores, run_update
from graphcell.backend.loops.expressions import Buffer, Load, cost, loads, walk
from graphcell.backend.loops.indices import ZERO
from graphcell.backend.loops.kernels import Choice, Loops, Repetition, Scatter, Stage
from graphcell.integers import ceil_div

_HARDWARE_STREAMS = 32  # that a core prefetches by itself
_STREAM_LEAD = 64  # elements
_SCATTER_PIECE = 16  # vectors


def emit_loops(code: CpuKernel, kernel: Loops) -> None:
    nest = choose_nest(kernel, code.target)
    if nest.crosswise:
        for point in transposing_points(code, nest, kernel):
            run_stores(point, kernel.stores, kernel.private)
        return
    rows, accesses = _row_buffers(code, kernel, nest), kernel.accesses
    has_many_streams = (
        len(accesses) > _HARDWARE_STREAMS and kernel.inner.extent == 1 and _exceeds_cache(code, kernel)
    )
    for outer, lanes in outer_points(code, nest, kernel):
        once = code.at({kernel.outer: outer}, lanes)
        if has_many_streams:
            ahead = code.at({kernel.outer: outer + _STREAM_LEAD}, lanes)
            for buffer, index in accesses:
                ahead.prefetch(buffer, index)
        for stage in kernel.stages:
            if stage.sweeps:
                _sweep(code, kernel, nest, stage, once, rows)
            else:
                run_stores(once, stage.stores, kernel.private)


def _row_buffers(code: CpuKernel, kernel: Loops, nest: Nest) -> dict[Buffer, Buffer]:
    """Scratch for one row of each private value that one sweep hands to a later one."""
    size = kernel.inner.extent * (nest.width if nest.vector in nest.outer else 1)
    rows, swept = {}, set()
    for stage in (stage for stage in kernel.stages if stage.sweeps):
        for load in loads(store.value for store in stage.stores):
            if load.buffer in swept and load.buffer not in rows:
                rows[load.buffer] = Buffer(load.dtype, size)
                code.reserve(rows[load.buffer])
        swept |= {store.buffer for store in stage.stores if store.reducer is None} & kernel.private
    return rows


def _sweep(
    code: CpuKernel, kernel: Loops, nest: Nest, stage: Stage, once: Point, rows: dict[Buffer, Buffer]
) -> None:
    nest = nest.widened_for(kernel, stage.stores) if nest.vector in nest.inner else nest
    plain = [store for store in stage.stores if store.reducer is None]
    totals = {store: Total(code.function, store, nest.width) for store in stage.stores if store.reducer}
    read = {load.buffer for load in loads(store.value for store in stage.stores)}
    needed = read - {store.buffer for store in plain}
    in_row = kernel.inner.position * once.lanes.width + once.lanes.position
    prefetches = nest.vector in nest.inner and stage is _prefetching_stage(code, kernel)
    for inner, lanes in inner_points(code, nest, once.lanes):
        point = code.at({**once.bindings, kernel.inner: inner}, lanes)
        if prefetches:
            _prefetch_next_row(code, kernel, point)
        point.held = once.held | {b: point.load(row, in_row) for b, row in rows.items() if b in needed}
        for store in stage.stores:
            if store.reducer is None:
                point.held[store.buffer] = point.evaluate(store.value)
            else:
                totals[store].add(point.evaluate(store.value), point)
        run_stores(point, plain, kernel.private)
        for store in stage.stores:
            if store.running:
                point.store(store.buffer, store.index, totals[store].value)
            elif store.buffer in rows:
                point.store(rows[store.buffer], in_row, point.held[store.buffer])
    for store, total in totals.items():
        if not store.running:
            across_lanes = nest.vector in nest.inner
            once.held[store.buffer] = (
                combine_lanes(total.reducer, total.value) if across_lanes else total.value
            )
            if store.buffer not in kernel.private:
                once.store(store.buffer, store.index, once.held[store.buffer])


def _exceeds_cache(code: CpuKernel, kernel: Loops) -> bool:
    return sum(buffer.nbytes for buffer in kernel.arguments) > 2 * code.target.cache_bytes


def _prefetching_stage(code: CpuKernel, kernel: Loops) -> Stage | None:
    """Of several sweeps over rows that come from memory, the one with the most arithmetic to hide that."""
    sweeps = [stage for stage in kernel.stages if stage.sweeps]
    if len(sweeps) < 2 or not _exceeds_cache(code, kernel):
        return None
    return max(sweeps, key=lambda stage: cost(walk(store.value for store in stage.stores)))


def _prefetch_next_row(code: CpuKernel, kernel: Loops, point: Point) -> None:
    for buffer, index in kernel.accesses:
        row_stride = index.stride(kernel.outer)
        if row_stride and index.stride(kernel.inner) == 1:
            for offset in range(0, point.lanes.count, LINE_BYTES // buffer.dtype.itemsize):
                point.prefetch(buffer, index + row_stride + offset)


def emit_scatter(code: CpuKernel, kernel: Scatter) -> None:
    store, extent = kernel.store, kernel.after.extent
    width = min(code.target.lanes(store.buffer.dtype.itemsize), power_of_two_above(extent))
    for before, piece in code.parallel([kernel.before.extent, ceil_div(extent, width * _SCATTER_PIECE)]):
        for update in code.range(kernel.update.extent):
            with code.function.if_(code.at({kernel.update: update}).real(kernel.valid)):
                for after, lanes in vectors(code, extent, width, piece, _SCATTER_PIECE):
                    run_update(code.at(dict(zip(kernel.axes, (before, update, after))), lanes), store)


def emit_repetition(code: CpuKernel, kernel: Repetition) -> None:
    function = code.function

    def run(parts: Sequence[Loops | Choice]) -> None:
        for part in parts:
            if isinstance(part, Loops):
                emit_loops(code, part)
                continue
            chosen = code.at({}).real(Load(part.flag, ZERO))
            with function.if_(chosen):
                run(part.then)
            with function.if_(~chosen):
                run(part.otherwise)

    for _ in function.range(0, kernel.TRIPS):
        run(kernel.parts)
        with function.if_(~code.at({}).real(Load(kernel.flag, ZERO))):
            function.return_()
