"""Maps that read along one axis and write along another. Squares are transposed in registers on the way."""

from __future__ import annotations

from collections.abc import Iterator

from graphcell.backend.cpu.convention import CpuKernel
from graphcell.backend.cpu.nests import Nest, join
from graphcell.backend.llvm import x86
from graphcell.backend.llvm.evaluation import Lanes, Point
from graphcell.backend.llvm.values import Value
from graphcell.backend.loops.expressions import Buffer
from graphcell.backend.loops.indices import Index
from graphcell.backend.loops.kernels import Loops
from graphcell.integers import ceil_div

_SQUARES = 2  # side by side, so that stores fill whole cache lines however they are aligned
_LEAD = 4  # squares, for prefetching


def transposed(square: list[Value]) -> list[Value]:
    size, rows, block = len(square), [row.splat(len(square)) for row in square], 1
    if size == x86.register_lanes(rows[0]) == 16:
        return _transposed_in_a_loop(rows)
    while block < size:  # each round swaps the off-diagonal blocks of one size between two rows
        low = [size + k - block if k & block else k for k in range(size)]
        high = [size + k if k & block else k + block for k in range(size)]
        for i in (i for i in range(size) if not i & block):
            a, b = rows[i], rows[i + block]
            rows[i], rows[i + block] = a.shuffle(low, b), a.shuffle(high, b)
        block *= 2
    return rows


def _transposed_in_a_loop(square: list[Value]) -> list[Value]:
    """Equal rounds interleave the two halves, which compiles sooner. Any shuffle must be one instruction."""
    function, size = square[0].function, len(square)
    rows, half = [function.variable(row) for row in square], size // 2
    for _ in function.range(0, half.bit_length()):
        before = [row.value for row in rows]
        for i, row in enumerate(rows):
            picks = [i % 2 * half + k // 2 + k % 2 * size for k in range(size)]
            row.value = before[i // 2].shuffle(picks, before[i // 2 + half])
    return [row.value for row in rows]


def transposing_points(code: CpuKernel, nest: Nest, kernel: Loops) -> Iterator[Point]:
    """The loops of such a map. Each point comes with the values of `nest.crosswise`."""
    across, along, width = nest.vector, nest.partner, nest.width
    assert across is not None and along is not None
    others, whole = [part for part in nest.outer if part not in (across, along)], Lanes(width, width)
    squares = {load: Buffer(load.dtype, _SQUARES * width * width) for load in nest.crosswise}
    for buffer in squares.values():
        code.reserve(buffer)
    vectors = ceil_div(across.extent, width)

    for *counters, piece in code.parallel([*[part.extent for part in others], ceil_div(vectors, _SQUARES)]):

        def at(i: Index, j: Index, lanes: Lanes, counters: list[Index] = counters) -> Point:
            positions = {**dict(zip(others, counters)), across: i, along: j}
            return code.at({kernel.outer: join(nest.outer, positions)}, lanes)

        for band in code.range(ceil_div(along.extent, width)):
            lanes, scratch = code.lanes_below(band * width, along.extent, width), code.at({}, whole)
            for slot, vector in code.steps(piece * _SQUARES, _SQUARES, vectors):
                rows = [code.clamped(vector * width + k, across.extent) for k in range(width)]
                for load, buffer in squares.items():
                    lines = [at(row, band * width + lanes.position, lanes).real(load) for row in rows]
                    for k, line in enumerate(transposed(lines)):
                        scratch.store(buffer, (slot * width + k) * width + whole.position, line)
                    for row in rows:
                        at(row, (band + _LEAD) * width, lanes).prefetch(load.buffer, load.index)
            for line_number, column in code.steps(band * width, width, along.extent):
                for slot, vector in code.steps(piece * _SQUARES, _SQUARES, vectors):
                    lanes = code.lanes_below(vector * width, across.extent, width)
                    point = at(vector * width + lanes.position, column, lanes)
                    for load, buffer in squares.items():
                        start = (slot * width + line_number) * width
                        point.provide(load, scratch.load(buffer, start + whole.position))
                    yield point
