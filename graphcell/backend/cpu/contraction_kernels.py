"""Code for contractions: a tile of sums in registers, over operands that are packed where that pays.

One unit of work is a block of rows and columns. Its packed columns stay in the second-level cache while
strips of rows pass over them, and each strip's sums go through the epilogue while they are still near.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from graphcell.backend.cpu.convention import CpuKernel
from graphcell.backend.cpu.depth_blocks import DepthBlock, Step
from graphcell.backend.cpu.lookahead import Lookahead, Work
from graphcell.backend.cpu.nests import interleaving
from graphcell.backend.cpu.operands import LeftOperand, RightOperand
from graphcell.backend.cpu.tiling import Right, choose_tiling
from graphcell.backend.llvm.stores import run_stores
from graphcell.backend.llvm.values import Value, joined, multiply_add
from graphcell.backend.loops.indices import ZERO, Index
from graphcell.backend.loops.kernels import Contraction
from graphcell.integers import ceil_div, round_up


def emit_contraction(code: CpuKernel, kernel: Contraction) -> None:
    _Emitter(code, kernel).emit()


class _Emitter:
    def __init__(self, code: CpuKernel, kernel: Contraction) -> None:
        self.code, self.kernel = code, kernel
        self.tiling = tiling = choose_tiling(kernel, code.target)
        self.left, self.right = LeftOperand(code, kernel, tiling), RightOperand(code, kernel, tiling)
        self.strip_rows = tiling.strip_rows
        self.unit_columns = tiling.panels * tiling.columns
        self.one_block = tiling.block_depth >= kernel.depth.extent  # then one strip's sums are enough
        strips = 1 if self.one_block else tiling.strips
        self.sums = code.scratch(kernel.left.dtype, strips * self.strip_rows * self.unit_columns)

    def emit(self) -> None:
        code, kernel, tiling = self.code, self.kernel, self.tiling
        tiles, strips = ceil_div(kernel.row.extent, tiling.rows), ceil_div(kernel.row.extent, self.strip_rows)
        panels = ceil_div(kernel.column.extent, tiling.columns)
        if tiling.spreads_columns:  # every tile of a unit holds some of its first columns
            panels = round_up(panels, tiling.panels)
        units = [kernel.batch.extent, ceil_div(strips, tiling.strips), ceil_div(panels, tiling.panels)]
        for batch, down, across in code.parallel(units):
            for number in code.range(tiling.depth_blocks):
                block = DepthBlock(code, kernel, tiling, batch, number)
                if tiling.packs_right:
                    for panel in self.members(across, tiling.panels, panels):
                        self.right.pack(block, panel)
                for strip in self.members(down, tiling.strips, strips):
                    if tiling.packs_left:
                        self.left.pack(block, strip.whole * self.strip_rows)
                    ahead = Lookahead(Work(block, down, across), strip, units)
                    for tile, panel in self.tiles(
                        (strip.whole, tiling.tiles_per_strip, tiles), (across, tiling.panels, panels)
                    ):
                        self.add_to_sums(block, strip, tile, panel, self.multiply(block, tile, panel, ahead))
                    with code.function.if_(block.is_last()):
                        self.epilogue(block, strip, across)

    def members(self, group: Index, size: int, in_all: int) -> Iterator[Step]:
        """A loop over one group of `size` things. The last group may have fewer."""
        return (Step(*pair) for pair in self.code.steps(group * size, size, in_all))

    def tiles(
        self, down: tuple[Index, int, int], across: tuple[Index, int, int]
    ) -> Iterator[tuple[Step, Step]]:
        """Of a strip. Along its rows suits the epilogue's memory, and down them keeps a panel near."""
        if self.one_block:
            return ((tile, panel) for tile in self.members(*down) for panel in self.members(*across))
        return ((tile, panel) for panel in self.members(*across) for tile in self.members(*down))

    def multiply(self, block: DepthBlock, tile: Step, panel: Step, ahead: Lookahead) -> list[list[Value]]:
        function, kernel, tiling = self.code.function, self.kernel, self.tiling
        rows, columns = self.left.rows(tile), self.right.columns(panel)
        zero = function.constant(self.sums.element.times(tiling.width), 0)
        totals = [[function.variable(zero) for _ in columns] for _ in rows]
        unpacked = [kernel.left] * (not tiling.packs_left) + [kernel.right] * (not tiling.packs_right)
        for k in block.steps(unpacked, len(rows) * len(columns), functools.partial(ahead.fetch, tile, panel)):
            rights = self.right.vectors(block, panel, columns, k)
            for i, row in enumerate(rows):
                left = self.left.element(block, tile, Step(ZERO + i, row), k)
                for total, right in zip(totals[i], rights):
                    total.value = multiply_add(left, right, total.value)
        values = [[total.value for total in row] for row in totals]
        return [[lane_sums(row)] for row in values] if tiling.right is Right.DOT else values

    def row_of_sums(self, strip: Step, row: Index) -> Index:
        return (row if self.one_block else strip.local * self.strip_rows + row) * self.unit_columns

    def add_to_sums(
        self, block: DepthBlock, strip: Step, tile: Step, panel: Step, rows: list[list[Value]]
    ) -> None:
        function, tiling = self.code.function, self.tiling
        totals = []
        for i, vectors in enumerate(rows):
            start = self.row_of_sums(strip, tile.local * tiling.rows + i)
            if tiling.spreads_columns:
                (dots,), start = vectors, start + panel.local
                totals += [(start + j * tiling.panels, dots.lane(j)) for j in range(tiling.columns)]
            else:
                start += panel.local * tiling.columns
                totals += [(start + j * vector.lanes, vector) for j, vector in enumerate(vectors)]
        if not self.one_block:
            variables = [(place, function.variable(total)) for place, total in totals]
            with function.if_(~block.is_first()):
                for place, variable in variables:
                    variable.value += self.sums.load(place, totals[0][1].lanes)
            totals = [(place, variable.value) for place, variable in variables]
        for place, total in totals:
            self.sums.store(place, total)

    def epilogue(self, block: DepthBlock, strip: Step, across: Index) -> None:
        kernel, width, columns = self.kernel, self.tiling.width, self.kernel.column.extent
        if columns % width == 0:
            registers = interleaving(kernel, kernel.expressions)
            width *= math.gcd(registers, self.unit_columns // width, columns // width)
        for row in self.members(strip.whole, self.strip_rows, kernel.row.extent):
            for vector in self.members(across, self.unit_columns // width, ceil_div(columns, width)):
                lanes = self.code.lanes_below(vector.whole * width, columns, width)
                point = block.at(row.whole, vector.whole * width + lanes.position, ZERO, lanes)
                place = self.row_of_sums(strip, row.local) + vector.local * width
                point.held[kernel.product.buffer] = self.sums.load(place, width)
                run_stores(point, kernel.stores, kernel.private)


def lane_sums(vectors: list[Value]) -> Value:
    """One vector, whose lane k is the sum of the lanes of vectors[k]. Their number is a power of two."""
    wanted, total = len(vectors), joined(vectors)
    while total.lanes > wanted:
        total = total.shuffle(range(0, total.lanes, 2)) + total.shuffle(range(1, total.lanes, 2))
    return total
