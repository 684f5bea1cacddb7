"""What a contraction's tiles prefetch while they compute, so that memory and arithmetic overlap.

The tiles of a strip share the fetching of the next strip's rows, and the tiles of a block that of the next
block's columns. Each tile also fetches what its own epilogue touches. All of it is spread over the rounds of
the depth, because a burst of requests would stall the loads that feed the tile.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphcell.backend.cpu.convention import LINE_BYTES
from graphcell.backend.cpu.depth_blocks import DepthBlock, Step
from graphcell.backend.cpu.tiling import looks_ahead
from graphcell.backend.llvm.evaluation import Point
from graphcell.backend.llvm.types import I64
from graphcell.backend.llvm.values import Value, where
from graphcell.backend.loops.expressions import Expr, loads
from graphcell.backend.loops.indices import ZERO, Index, flatten
from graphcell.integers import ceil_div


class Work(NamedTuple):
    """One block of the depth, in one unit of work."""

    block: DepthBlock
    down: Index
    across: Index

    def later(self, steps: Value | int, units: Sequence[int]) -> Work:
        """A thread takes consecutive units, so this is nearly always what it does that many blocks later."""
        block, code = self.block, self.block.code
        extents = (*units, block.tiling.depth_blocks)
        rest = code.value(flatten((block.batch, self.down, self.across, block.number), extents)) + steps
        counters = []
        for extent in reversed(extents):
            counters.append(code.counter(rest.binary("urem", extent), extent))
            rest = rest.binary("udiv", extent)
        number, across, down, batch = counters
        return Work(DepthBlock(code, block.kernel, block.tiling, batch, number), down, across)


class Lookahead:
    """Of one strip."""

    def __init__(self, work: Work, strip: Step, units: Sequence[int]) -> None:
        self.block, self.strip = work.block, strip
        code, kernel, tiling = work.block.code, work.block.kernel, work.block.tiling
        self.code, self.kernel, self.tiling = code, kernel, tiling
        strips, following = ceil_div(kernel.row.extent, tiling.strip_rows), code.value(strip.whole) + 1
        is_last = (following == strips) | (code.value(strip.local) == tiling.strips - 1)
        self.next_block = work.later(1, units)
        self.next_strips_block, down, _ = work.later(is_last.to(I64), units)
        self.next_strip = code.counter(where(is_last, code.value(down * tiling.strips), following), strips)

    def fetch(self, tile: Step, panel: Step, k: Index, steps: int) -> None:
        """`k` is the place in the block of a round of `steps`."""
        kernel, tiling = self.kernel, self.tiling
        rows, first_row = self.next_strips_block, self.next_strip * tiling.strip_rows
        self._share(
            kernel.left,
            lambda i, step: rows.at(first_row + i, ZERO, rows.start + k + step),
            (tiling.strip_rows, steps),
            tiling.tiles_per_strip * tiling.panels,
            panel.local * tiling.tiles_per_strip + tile.local,
        )
        if looks_ahead(kernel, tiling):
            columns, _, across = self.next_block
            first_column = (across * tiling.panels + panel.local) * tiling.columns
            self._share(
                kernel.right,
                lambda j, step: columns.at(ZERO, first_column + j, columns.start + k + step),
                (tiling.columns, steps),
                tiling.tiles_per_strip * tiling.strips,
                self.strip.local * tiling.tiles_per_strip + tile.local,
            )
        self._for_epilogue(tile.whole * tiling.rows, panel.whole * tiling.columns, k // steps, steps)

    def _share(
        self,
        operand: Expr,
        at: Callable[[Index, Index], Point],
        patch: tuple[int, int],
        tiles: int,
        tile: Index,
    ) -> None:
        """One tile's part of a patch of an operand: so many positions along an axis, by so many steps."""
        extent, steps = patch
        for load in loads([operand]):
            stride, line = load.index.stride(self.kernel.depth), LINE_BYTES // load.dtype.itemsize
            if stride is None or 8 * load.buffer.nbytes <= self.code.target.cache_bytes:
                continue  # the address would be costly, or the data is probably near
            shared, in_lines = (extent, steps) if stride == 1 else (steps, extent)
            each = ceil_div(shared, tiles)
            first = tile % ceil_div(shared, each) * each
            for major in range(each):
                for minor in range(0, in_lines, line):
                    place = first + major, ZERO + minor
                    at(*(place if stride == 1 else place[::-1])).prefetch(load.buffer, load.index)

    def _for_epilogue(self, first_row: Index, first_column: Index, turn: Index, steps: int) -> None:
        code, kernel, tiling = self.code, self.kernel, self.tiling
        streams = [
            (buffer, index)
            for buffer, index in kernel.accesses
            if index.stride(kernel.row) != 0 and index.stride(kernel.column) == 1
            if 8 * buffer.nbytes > code.target.cache_bytes
        ]
        line = LINE_BYTES // kernel.left.dtype.itemsize
        if not streams or tiling.columns < line:
            return
        per_row, rounds = ceil_div(tiling.columns, line), tiling.block_depth // steps
        each = 1 if rounds >= tiling.rows * per_row else ceil_div(tiling.rows, rounds) * per_row
        if per_row % 2 == 0 and each == per_row and rounds >= 2 * tiling.rows:
            each //= 2
        with code.function.if_(
            (code.value(turn) < ceil_div(tiling.rows * per_row, each)) & self.block.is_last()
        ):
            for number in (turn * each + i for i in range(each)):
                point = self.block.at(
                    first_row + number // per_row, first_column + number % per_row * line, ZERO
                )
                for buffer, index in streams:
                    point.prefetch(buffer, index)
