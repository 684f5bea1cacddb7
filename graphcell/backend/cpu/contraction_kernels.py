"""Code for contractions: a tile of sums in registers, over operands that are packed where that pays.

One unit of work is a block of rows and columns:

    for each block of the depth:
        pack the right operand into panels, which stay in the second-level cache
        for each strip of rows:
            pack the left operand, if its rows are scattered
            for each tile of the strip, and each panel: add to the tile's sums
            after the last block: run the epilogue on the strip's sums

A tile that sticks out past the edge repeats the last row or column, and the epilogue skips those sums.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from graphcell.backend.cpu.convention import LINE_BYTES, CpuKernel
from graphcell.backend.cpu.loop_kernels import run_stores
from graphcell.backend.cpu.tiling import Right, choose_tiling, count
from graphcell.backend.cpu.transposition import transposed
from graphcell.backend.llvm.evaluation import SCALAR, Lanes, Point, power_of_two_above
from graphcell.backend.llvm.values import Value, multiply_add, where
from graphcell.backend.loops.expressions import Buffer, Expr, loads
from graphcell.backend.loops.indices import ZERO, Index
from graphcell.backend.loops.kernels import Contraction

_MOST_UNROLLED_PRODUCTS = 96
_LONG_WORK = 1 << 22
_ROUND = 16


class _DepthBlock(NamedTuple):
    number: Index
    outside: Index  # the position in the parts outside the one that is cut
    first: Index  # in the part that is cut


def emit_contraction(code: CpuKernel, kernel: Contraction) -> None:
    _Emitter(code, kernel).emit()


class _Emitter:
    def __init__(self, code: CpuKernel, kernel: Contraction) -> None:
        self.code, self.kernel = code, kernel
        self.tiling = tiling = choose_tiling(kernel, code.target)
        _, self.rows, self.columns, self.depth = (axis.extent for axis in kernel.axes)
        self.lanes = Lanes(tiling.width, tiling.width)
        self.batch = ZERO
        self.is_long = kernel.work >= _LONG_WORK  # worth the longer code of unrolling and prefetching
        self.one_block = tiling.block_depth >= self.depth
        self.strip_rows, self.unit_columns = (
            tiling.rows * tiling.tiles_per_strip,
            tiling.panels * tiling.columns,
        )
        self.panel_size = count(tiling.block_depth, tiling.width) * tiling.width * tiling.columns
        self.left_pitch = power_of_two_above(tiling.rows)
        sizes = (
            tiling.panels * self.panel_size * tiling.packs_right,
            tiling.tiles_per_strip * tiling.block_depth * self.left_pitch * tiling.packs_left,
            self.strip_rows * (1 if self.one_block else tiling.strips) * self.unit_columns,
        )
        self.packed_right, self.packed_left, self.sums = buffers = [
            Buffer(kernel.left.dtype, n) for n in sizes
        ]
        for buffer in buffers:
            code.reserve(buffer)

    def emit(self) -> None:
        code, tiling = self.code, self.tiling
        all_strips, all_panels = count(self.rows, self.strip_rows), count(self.columns, tiling.columns)
        units = [self.kernel.batch.extent, count(all_strips, tiling.strips), count(all_panels, tiling.panels)]
        for self.batch, down, across in code.parallel(units):
            for block in self.depth_blocks():
                if tiling.packs_right:
                    for slot, panel in code.steps(across * tiling.panels, tiling.panels, all_panels):
                        self.pack_right(block, slot * self.panel_size, panel * tiling.columns)
                for strip_slot, strip in code.steps(down * tiling.strips, tiling.strips, all_strips):
                    sums = ZERO if self.one_block else strip_slot * (self.strip_rows * self.unit_columns)
                    if tiling.packs_left:
                        self.pack_left(block, strip * self.strip_rows)
                    tiles = (
                        strip * tiling.tiles_per_strip,
                        tiling.tiles_per_strip,
                        count(self.rows, tiling.rows),
                    )
                    for tile in code.steps(*tiles):
                        for panel_at in code.steps(across * tiling.panels, tiling.panels, all_panels):
                            self.multiply(block, tile, panel_at, sums)
                    with code.function.if_(code.value(block.number) == block.number.high):
                        self.epilogue(sums, strip * self.strip_rows, across)

    def at(self, row: Index, column: Index, k: Index, lanes: Lanes = SCALAR) -> Point:
        return self.code.at(dict(zip(self.kernel.axes, (self.batch, row, column, k))), lanes)

    # ---------------------------------------------------------------- loops over the depth

    def depth_blocks(self) -> Iterator[_DepthBlock]:
        parts, level, step = self.tiling.depth_parts, self.tiling.depth_level, self.tiling.depth_step
        steps = count(parts[level], step)
        for outside in self.code.range(math.prod(parts[:level])):
            for number in self.code.range(steps):
                yield _DepthBlock(outside * steps + number, outside, number * step)

    def depth_run(self, block: _DepthBlock, stride: int) -> Iterator[tuple[Index, Index]]:
        """One flat loop over the block, in steps of `stride`: the position in the block, and in the depth."""
        parts, level = self.tiling.depth_parts, self.tiling.depth_level
        inside, most = math.prod(parts[level + 1 :]), self.tiling.block_depth
        left = self.code.remaining(block.first * inside, parts[level] * inside, most)
        stop = None if left is None else (left + (stride - 1)).binary("udiv", stride)
        for k in self.code.range(count(most, stride), stop):
            yield k * stride, (block.outside * parts[level] + block.first) * inside + k * stride

    def depth_points(
        self,
        block: _DepthBlock,
        operands: Sequence[Expr],
        body: int,
        now_and_then: Callable[[Index, Index], None] | None = None,
    ) -> Iterator[tuple[Index, Index]]:
        """Like `depth_run`, but nested as the operands need, and unrolled if `body` is small enough.

        A long flat loop calls `now_and_then(round, k)` before each round of `_ROUND` steps.
        """
        code, tiling = self.code, self.tiling
        cut, *inner = tiling.depth_parts[tiling.depth_level :]
        if any(load.index.stride(self.kernel.depth) is None for load in loads(operands)):
            for local, position in code.steps(block.first, tiling.depth_step, cut):
                yield from self.nested(inner, local, block.outside * cut + position, body)
            return
        is_dot, in_rounds = (
            tiling.right is Right.DOT,
            math.gcd(tiling.block_depth, cut * math.prod(inner)) % _ROUND == 0,
        )
        if is_dot or now_and_then is None or not in_rounds or not self.is_long:
            for local, k in self.depth_run(block, tiling.width if is_dot else 1):
                yield local, code.assumed(k, self.depth)
            return
        unrolled = 4 if body <= 12 else 2
        for local, k in self.depth_run(block, _ROUND):
            now_and_then(local // _ROUND, k)
            start = code.assumed(k // _ROUND, self.depth // _ROUND) * _ROUND
            for step in code.range(_ROUND // unrolled):
                yield from (
                    (local + step * unrolled + i, start + step * unrolled + i) for i in range(unrolled)
                )

    def nested(
        self, parts: Sequence[int], local: Index, k: Index, body: int
    ) -> Iterator[tuple[Index, Index]]:
        if not parts:
            yield local, k
            return
        extent, *rest = parts
        if not rest and self.tiling.right is Right.DOT:
            steps: Iterator[Index | int] = iter([0])  # the lanes cover the innermost part
        else:
            unrolled = not rest and extent <= 7 and extent * body <= _MOST_UNROLLED_PRODUCTS
            steps = iter(range(extent)) if unrolled else self.code.range(extent)
        for step in steps:
            yield from self.nested(rest, local * extent + step, k * extent + step, body)

    # ---------------------------------------------------------------- packing

    def pack_right(self, block: _DepthBlock, panel: Index, first_column: Index) -> None:
        """A panel holds, for each step of the depth, the tile's columns side by side."""
        code, width, pitch, right = self.code, self.tiling.width, self.tiling.columns, self.kernel.right
        packed = code.at({}, self.lanes)
        if self.tiling.right is Right.TRANSPOSED:
            for vector in code.range(pitch // width):
                columns = [
                    code.clamped(first_column + vector * width + i, self.columns) for i in range(width)
                ]
                for local, k in self.depth_run(block, width):
                    lanes = code.lanes_below(k, self.depth, width)
                    square = [self.at(ZERO, j, k + lanes.position, lanes).real(right) for j in columns]
                    for j in columns if self.is_long else ():
                        self.prefetch_operand(right, ZERO, j + width, k)
                    for i, line in enumerate(transposed(square)):
                        start = panel + (local + i) * pitch + vector * width
                        packed.store(self.packed_right, start + self.lanes.position, line)
            return
        for local, k in self.depth_points(block, [right], body=_MOST_UNROLLED_PRODUCTS):
            for offset in range(0, pitch, width):
                column = self.column_vector(first_column + offset)
                lanes = code.lanes_below(column, self.columns, width)
                line = self.at(ZERO, column + lanes.position, k, lanes).real(right)
                if self.is_long and self.tiling.right is Right.COPIED:
                    self.prefetch_operand(right, ZERO, column, k + _ROUND)
                packed.store(self.packed_right, panel + local * pitch + offset + self.lanes.position, line)

    def column_vector(self, column: Index) -> Index:
        """The start of a vector of columns, or of the last vector if it lies beyond that."""
        width = self.tiling.width
        return self.code.clamped(column // width, count(self.columns, width)) * width

    def pack_left(self, block: _DepthBlock, first_row: Index) -> None:
        """For each tile of the strip and each step of the depth, the tile's rows side by side."""
        code, pitch, whole = self.code, self.left_pitch, Lanes(self.left_pitch, self.left_pitch)
        for local, k in self.depth_points(block, [self.kernel.left], body=_MOST_UNROLLED_PRODUCTS):
            for tile in range(self.tiling.tiles_per_strip):
                row = code.clamped(first_row + tile * self.tiling.rows, self.rows)
                lanes = code.lanes_below(row, self.rows, pitch)
                line = self.at(row + lanes.position, ZERO, k, lanes).real(self.kernel.left)
                if self.is_long and tile % 2 == 0:
                    self.prefetch_operand(self.kernel.left, row, ZERO, k + _ROUND)
                start = (local + tile * self.tiling.block_depth) * pitch
                code.at({}, whole).store(self.packed_left, start + whole.position, line)

    # ---------------------------------------------------------------- the tile

    def multiply(
        self, block: _DepthBlock, tile: tuple[Index, Index], panel: tuple[Index, Index], sums: Index
    ) -> None:
        """`tile` and `panel` are each a slot in the unit, and a number in the whole product."""
        code, tiling, kernel = self.code, self.tiling, self.kernel
        is_dot = tiling.right is Right.DOT
        rows = [code.clamped(tile[1] * tiling.rows + i, self.rows) for i in range(tiling.rows)]
        offsets = range(0, tiling.columns, 1 if is_dot else tiling.width)
        starts = [panel[1] * tiling.columns + offset for offset in offsets]
        columns = [code.clamped(j, self.columns) if is_dot else self.column_vector(j) for j in starts]
        zero = code.function.constant(code.pointers[self.sums].element.times(tiling.width), 0)
        totals = [[code.function.variable(zero) for _ in columns] for _ in rows]
        unpacked = [kernel.left] * (not tiling.packs_left) + [kernel.right] * (not tiling.packs_right)

        prefetch = functools.partial(self.prefetch, block, tile[1] * tiling.rows, columns)
        for local, k in self.depth_points(block, unpacked, len(rows) * len(columns), prefetch):
            lane = self.lanes.position
            if tiling.packs_right:
                start = panel[0] * self.panel_size + local * tiling.columns + lane
                rights = [self.scratch(self.packed_right, start + offset, self.lanes) for offset in offsets]
            else:
                places = [(j, k + lane) if is_dot else (j + lane, k) for j in columns]
                rights = [self.at(ZERO, j, along, self.lanes).real(kernel.right) for j, along in places]
            for i, (row, row_totals) in enumerate(zip(rows, totals)):
                if tiling.packs_left:
                    left = self.scratch(
                        self.packed_left, (tile[0] * tiling.block_depth + local) * self.left_pitch + i
                    )
                else:
                    left = self.at(row, ZERO, k + lane if is_dot else k, self.lanes).real(kernel.left)
                for total, right in zip(row_totals, rights):
                    total.value = multiply_add(left, right, total.value)

        for i, row_totals in enumerate(totals):
            values = [total.value for total in row_totals]
            start = sums + (tile[0] * tiling.rows + i) * self.unit_columns + panel[0] * tiling.columns
            for offset, value in zip(offsets, [lane_sums(values)] if is_dot else values):
                self.add_to_sums(block, start + offset, value)

    def prefetch(self, block: _DepthBlock, row: Index, columns: list[Index], round: Index, k: Index) -> None:
        """While this tile computes, fetch some of the next one's rows, and of what its epilogue touches."""
        code, kernel, rows = self.code, self.kernel, self.tiling.rows
        if not self.tiling.packs_left:
            for i in range(rows):
                self.prefetch_operand(kernel.left, row + rows + i, ZERO, k)
        with code.function.if_((code.value(round) < rows) & (code.value(block.number) == block.number.high)):
            for buffer, index in kernel.accesses:
                if index.stride(kernel.row) != 0 and index.stride(kernel.column) == 1:
                    for column in columns[:: max(1, LINE_BYTES // code.target.vector_bytes)]:
                        self.at(row + round, column, ZERO).prefetch(buffer, index)

    def prefetch_operand(self, operand: Expr, row: Index, column: Index, k: Index) -> None:
        for load in loads([operand]):
            if load.index.stride(self.kernel.depth) is not None:  # otherwise the address is costly
                self.at(row, column, k).prefetch(load.buffer, load.index)

    def scratch(self, buffer: Buffer, index: Index, lanes: Lanes = SCALAR) -> Value:
        return self.code.at({}, lanes).address(self.code.pointers[buffer], index).load(lanes.width)

    def add_to_sums(self, block: _DepthBlock, start: Index, value: Value) -> None:
        target = self.code.at({}).address(self.code.pointers[self.sums], start)
        if not self.one_block:
            value = value + where(self.code.value(block.number) == 0, 0, target.load(value.lanes))
        target.store(value)

    def epilogue(self, sums: Index, first_row: Index, across: Index) -> None:
        code, kernel, width = self.code, self.kernel, self.tiling.width
        vectors = self.unit_columns // width
        for i, row in code.steps(first_row, self.strip_rows, self.rows):
            for j, vector in code.steps(across * vectors, vectors, count(self.columns, width)):
                lanes = code.lanes_below(vector * width, self.columns, width)
                point = self.at(row, vector * width + lanes.position, ZERO, lanes)
                start = sums + i * self.unit_columns + j * width
                point.held[kernel.product.buffer] = self.scratch(
                    self.sums, start + self.lanes.position, self.lanes
                )
                run_stores(point, kernel.stores, kernel.private)


def lane_sums(vectors: list[Value]) -> Value:
    """One vector, whose lane k is the sum of the lanes of vectors[k]. Their number is a power of two."""
    wanted, joined = len(vectors), vectors
    while len(joined) > 1:
        size = 2 * joined[0].lanes
        joined = [a.shuffle(range(size), b) for a, b in zip(joined[::2], joined[1::2])]
    (total,) = joined
    while total.lanes > wanted:
        total = total.shuffle(range(0, total.lanes, 2)) + total.shuffle(range(1, total.lanes, 2))
    return total
