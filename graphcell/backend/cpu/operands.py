"""How a tile gets the two operands of a contraction: where they lie, or from a packed copy in scratch memory.

A tile that sticks out past the edge repeats the last row or column.
"""

from __future__ import annotations

from graphcell.backend.cpu.convention import LINE_BYTES, CpuKernel
from graphcell.backend.cpu.depth_blocks import DepthBlock, Step
from graphcell.backend.cpu.tiling import Right, Tiling
from graphcell.backend.cpu.transposition import transposed
from graphcell.backend.llvm.evaluation import Lanes
from graphcell.backend.llvm.values import Value
from graphcell.backend.loops.expressions import Load
from graphcell.backend.loops.indices import ZERO, Index
from graphcell.backend.loops.kernels import Contraction
from graphcell.integers import ceil_div, round_up

_STREAM_LEAD = 768  # elements, which a tile's streams divide among them


class LeftOperand:
    """Packed, it holds for each step of the depth a strip's rows side by side."""

    def __init__(self, code: CpuKernel, kernel: Contraction, tiling: Tiling) -> None:
        self.code, self.tiling, self.expr, self.extent = code, tiling, kernel.left, kernel.row.extent
        self.width = code.target.lanes(kernel.left.dtype.itemsize)
        self.pitch = round_up(tiling.strip_rows, self.width)
        self.packed = code.scratch(kernel.left.dtype, tiling.block_depth * self.pitch * tiling.packs_left)

    def pack(self, block: DepthBlock, first_row: Index) -> None:
        for k in block.steps([self.expr]):
            for i in range(0, self.pitch, self.width):
                row = self.code.clamped(first_row + i, self.extent)
                lanes = self.code.lanes_below(row, self.extent, self.width)
                line = block.at(row + lanes.position, ZERO, k.whole, lanes).real(self.expr)
                self.packed.store(k.local * self.pitch + i, line.splat(self.width))

    def rows(self, tile: Step) -> list[Index]:
        height = self.tiling.rows
        return [self.code.clamped(tile.whole * height + i, self.extent) for i in range(height)]

    def element(self, block: DepthBlock, tile: Step, row: Step, k: Step) -> Value:
        if self.tiling.packs_left:
            return self.packed.load(k.local * self.pitch + tile.local * self.tiling.rows + row.local)
        lanes = Lanes(self.tiling.width, self.tiling.width)
        along = k.whole + lanes.position if self.tiling.right is Right.DOT else k.whole
        return block.at(row.whole, ZERO, along, lanes).real(self.expr)


class RightOperand:
    """Packed, it holds for each panel and each step of the depth the tile's columns side by side."""

    def __init__(self, code: CpuKernel, kernel: Contraction, tiling: Tiling) -> None:
        self.code, self.tiling, self.expr, self.extent = code, tiling, kernel.right, kernel.column.extent
        self.panel_depth = round_up(tiling.block_depth, tiling.width)
        size = tiling.panels * self.panel_depth * tiling.columns
        self.packed = code.scratch(kernel.left.dtype, size * tiling.packs_right)

    def _place(self, panel: Step, local_k: Index) -> Index:
        return (panel.local * self.panel_depth + local_k) * self.tiling.columns

    def columns(self, panel: Step) -> list[Index]:
        """The first column of each of the tile's vectors. In a dot product, a vector has only one."""
        if self.tiling.spreads_columns:
            first = (panel.whole - panel.local) * self.tiling.columns + panel.local
            return [
                self.code.clamped(first + i * self.tiling.panels, self.extent)
                for i in range(self.tiling.columns)
            ]
        width = 1 if self.tiling.right is Right.DOT else self.tiling.width
        vectors, in_all = self.tiling.columns // width, ceil_div(self.extent, width)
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
        points = [block.at(ZERO, j + across, k.whole + along, lanes) for j in columns]
        if self.tiling.streams and isinstance(self.expr, Load):
            per_line = LINE_BYTES // (width * self.expr.dtype.itemsize) if along is ZERO else 1
            lead = max(_STREAM_LEAD // len(points[::per_line]), _STREAM_LEAD // 6)
            for point in points[::per_line]:
                point.prefetch(self.expr.buffer, self.expr.index + lead, near=True)
        return [point.real(self.expr) for point in points]
