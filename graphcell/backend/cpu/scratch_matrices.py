"""Matrices in a thread's scratch memory, and the register tile that multiplies them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from graphcell.backend.cpu.convention import Scratch
from graphcell.backend.llvm.values import Value, multiply_add
from graphcell.backend.loops.indices import ZERO, Index


@dataclass(frozen=True)
class Matrix:
    memory: Scratch
    row_stride: int
    column_stride: int = 1
    start: Index = ZERO

    def at(self, row: Index | int, column: Index | int) -> Matrix:
        """The part that starts at this element."""
        return replace(self, start=self.start + row * self.row_stride + column * self.column_stride)

    def transposed(self) -> Matrix:
        return replace(self, row_stride=self.column_stride, column_stride=self.row_stride)

    def load(self, lanes: int = 1) -> Value:
        return self.memory.load(self.start, lanes)

    def store(self, value: Value) -> None:
        self.memory.store(self.start, value)


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    width: int

    @property
    def columns(self) -> int:
        return self.vectors * self.width

    def multiply(
        self, left: Matrix, right: Matrix, result: Matrix, depth: int, stop: Value | None, adds: bool
    ) -> None:
        """One tile of `left @ right`, over `depth` steps or up to `stop`, into or onto `result`."""
        code, width = result.memory.code, self.width
        zero = code.function.constant(result.memory.element.times(width), 0)
        totals = {(i, j): code.function.variable(zero) for i in range(self.rows) for j in range(self.vectors)}
        for k in code.range(depth, stop):
            vectors = [right.at(k, j * width).load(width) for j in range(self.vectors)]
            for i in range(self.rows):
                factor = left.at(i, k).load()
                for j, vector in enumerate(vectors):
                    totals[i, j].value = multiply_add(factor, vector, totals[i, j].value)
        for (i, j), total in totals.items():
            place = result.at(i, j * width)
            place.store(total.value + place.load(width) if adds else total.value)
