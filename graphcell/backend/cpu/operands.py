"""How a tile gets the two operands of a contraction: where they lie, or from a packed copy in scratch memory.

A tile that sticks out past the edge repeats the last row or column.
"""

from __future__ import annotations

from graphcell.backend.cpu.convention import CpuKernel
from graphcell.backend.cpu.depth_blocks import DepthBlock, Step
from graphcell.backend.cpu.tiling import Right, Tiling, count
from graphcell.backend.cpu.transposition import transposed
from graphcell.backend.llvm.evaluation import Lanes, power_of_two_above
from graphcell.backend.llvm.values import Value
from graphcell.backend.loops.indices import ZERO, Index
from graphcell.backend.loops.kernels import Contraction


class LeftOperand:
    """Packed, it holds for each tile of a strip and each step of the depth the tile's rows side by side."""

    def __init__(self, code: CpuKernel, kernel: Contraction, tiling: Tiling) -> None:
        self.code, self.tiling, self.expr, self.extent = code, tiling, kernel.left, kernel.row.extent
        self.pitch = power_of_two_above(tiling.rows)
        size = tiling.tiles_per_strip * tiling.block_depth * self.pitch
        self.packed = code.scratch(kernel.left.dtype, size * tiling.packs_left)

    def _place(self, tile: Index, k: Step) -> Index:
        return (tile * self.tiling.block_depth + k.local) * self.pitch

    def pack(self, block: DepthBlock, first_row: Index) -> None:
        for k in block.steps([self.expr]):
            for tile in range(self.tiling.tiles_per_strip):
                row = self.code.clamped(first_row + tile * self.tiling.rows, self.extent)
                lanes = self.code.lanes_below(row, self.extent, self.pitch)
                line = block.at(row + lanes.position, ZERO, k.whole, lanes).real(self.expr)
                self.packed.store(self._place(ZERO + tile, k), line.splat(self.pitch))

    def rows(self, tile: Step) -> list[Index]:
        height = self.tiling.rows
        return [self.code.clamped(tile.whole * height + i, self.extent) for i in range(height)]

    def element(self, block: DepthBlock, tile: Step, row: Step, k: Step) -> Value:
        if self.tiling.packs_left:
            return self.packed.load(self._place(tile.local, k) + row.local)
        lanes = Lanes(self.tiling.width, self.tiling.width)
        along = k.whole + lanes.position if self.tiling.right is Right.DOT else k.whole
        return block.at(row.whole, ZERO, along, lanes).real(self.expr)


class RightOperand:
    """Packed, it holds for each panel and each step of the depth the tile's columns side by side."""

    def __init__(self, code: CpuKernel, kernel: Contraction, tiling: Tiling) -> None:
        self.code, self.tiling, self.expr, self.extent = code, tiling, kernel.right, kernel.column.extent
        self.panel_depth = count(tiling.block_depth, tiling.width) * tiling.width
        size = tiling.panels * self.panel_depth * tiling.columns
        self.packed = code.scratch(kernel.left.dtype, size * tiling.packs_right)

    def _place(self, panel: Step, local_k: Index) -> Index:
        return (panel.local * self.panel_depth + local_k) * self.tiling.columns

    def columns(self, panel: Step) -> list[Index]:
        """The first column of each of the tile's vectors. In a dot product, a vector has only one."""
        width = 1 if self.tiling.right is Right.DOT else self.tiling.width
        vectors, in_all = self.tiling.columns // width, count(self.extent, width)
        return [self.code.clamped(panel.whole * vectors + i, in_all) * width for i in range(vectors)]

    def pack(self, block: DepthBlock, panel: Step) -> None:
        if self.tiling.right is Right.TRANSPOSED:
            return self._pack_transposed(block, panel)
        width, columns = self.tiling.width, self.columns(panel)
        for k in block.steps([self.expr]):
            for i, column in enumerate(columns):
                lanes = self.code.lanes_below(column, self.extent, width)
                line = block.at(ZERO, column + lanes.position, k.whole, lanes).real(self.expr)
                self.packed.store(self._place(panel, k.local) + i * width, line.splat(width))

    def _pack_transposed(self, block: DepthBlock, panel: Step) -> None:
        code, width = self.code, self.tiling.width
        for vector in code.range(self.tiling.columns // width):
            first = panel.whole * self.tiling.columns + vector * width
            columns = [code.clamped(first + i, self.extent) for i in range(width)]
            for k in block.strides(width):
                lanes = code.lanes_below(k.whole, block.kernel.depth.extent, width)
                square = [block.at(ZERO, j, k.whole + lanes.position, lanes).real(self.expr) for j in columns]
                for i, line in enumerate(transposed(square)):
                    self.packed.store(self._place(panel, k.local + i) + vector * width, line)

    def vectors(self, block: DepthBlock, panel: Step, columns: list[Index], k: Step) -> list[Value]:
        width = self.tiling.width
        if self.tiling.packs_right:
            return [
                self.packed.load(self._place(panel, k.local) + i * width, width) for i in range(len(columns))
            ]
        lanes = Lanes(width, width)
        across, along = (ZERO, lanes.position) if self.tiling.right is Right.DOT else (lanes.position, ZERO)
        return [block.at(ZERO, j + across, k.whole + along, lanes).real(self.expr) for j in columns]
