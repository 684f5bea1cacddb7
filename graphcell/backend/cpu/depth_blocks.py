"""One block of a contraction's depth, and the ways to loop over it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphcell.backend.cpu.convention import CpuKernel
from graphcell.backend.cpu.tiling import ROUND, Right, Tiling
from graphcell.backend.llvm.evaluation import SCALAR, Lanes, Point
from graphcell.backend.llvm.values import Value
from graphcell.backend.loops.expressions import Expr, loads
from graphcell.backend.loops.indices import Index
from graphcell.backend.loops.kernels import Contraction
from graphcell.integers import ceil_div

_LONG_WORK = 1 << 22
_MOST_UNROLLED_PRODUCTS = 96


class Step(NamedTuple):
    """Something's place in the part being worked on, and in the whole contraction."""

    local: Index
    whole: Index


# Called before each round of steps, with the first one's place in the block and their number.
EachRound = Callable[[Index, int], None]


@dataclass(frozen=True)
class DepthBlock:
    code: CpuKernel
    kernel: Contraction
    tiling: Tiling
    batch: Index
    number: Index

    @property
    def is_long(self) -> bool:
        """Whether the kernel is worth the longer code of unrolling and prefetching."""
        return self.kernel.work >= _LONG_WORK

    def is_first(self) -> Value:
        return self.code.value(self.number) == 0

    def is_last(self) -> Value:
        return self.code.value(self.number) == self.tiling.depth_blocks - 1

    def at(self, row: Index, column: Index, k: Index, lanes: Lanes = SCALAR) -> Point:
        return self.code.at(dict(zip(self.kernel.axes, (self.batch, row, column, k))), lanes)

    def _place(self) -> tuple[Index, Index]:
        """The position in the parts of the depth outside the one that is cut, and the first in that one."""
        cuts = ceil_div(self.tiling.depth_parts[self.tiling.depth_level], self.tiling.depth_step)
        return self.number // cuts, self.number % cuts * self.tiling.depth_step

    @property
    def start(self) -> Index:
        (outside, first), (cut, *inner) = self._place(), self.tiling.depth_parts[self.tiling.depth_level :]
        return (outside * cut + first) * math.prod(inner)

    def strides(self, stride: int) -> Iterator[Step]:
        """One flat loop over the block. Its last stride may reach past the end."""
        cut, *inner = self.tiling.depth_parts[self.tiling.depth_level :]
        inside, most = math.prod(inner), self.tiling.block_depth
        left = self.code.remaining(self._place()[1] * inside, cut * inside, most)
        stop = None if left is None else (left + (stride - 1)).binary("udiv", stride)
        for k in self.code.range(ceil_div(most, stride), stop):
            yield Step(k * stride, self.start + k * stride)

    def steps(
        self, operands: Sequence[Expr], products: int = 0, each_round: EachRound | None = None
    ) -> Iterator[Step]:
        """Loops in which the operands' addresses need no division. A dot product steps by whole vectors.

        A body of few `products` is unrolled.
        """
        code, tiling, depth = self.code, self.tiling, self.kernel.depth
        cut, *inner = tiling.depth_parts[tiling.depth_level :]
        each_round = each_round if self.is_long else None
        is_flat = all(load.index.stride(depth) is not None for load in loads(operands))
        if not is_flat and inner:
            outside, first = self._place()
            for local, position in code.steps(first, tiling.depth_step, cut):
                yield from self._nested(inner, Step(local, outside * cut + position), products, each_round)
            return
        size = self._round(math.gcd(tiling.block_depth, cut * math.prod(inner)), each_round)
        for local, k in self.strides(size):
            start = Step(local, k if not is_flat else code.assumed(k // size, depth.extent // size) * size)
            yield from self._in_round(start, size, products, each_round)

    def _round(self, extent: int, each_round: EachRound | None) -> int:
        """A number of steps that divides `extent`."""
        if self.tiling.right is Right.DOT:
            return self.tiling.width
        return next(size for size in range(ROUND, 0, -1) if extent % size == 0) if each_round else 1

    def _in_round(
        self, start: Step, size: int, products: int, each_round: EachRound | None
    ) -> Iterator[Step]:
        if self.tiling.right is Right.DOT:  # the lanes cover the round
            if each_round:
                each_round(start.local, size)
            yield start
            return
        if each_round and size >= ROUND // 4:
            each_round(start.local, size)
        unrolled = math.gcd(size, 4 if products <= 12 else 2) if self.is_long else 1
        for group in self.code.range(size // unrolled):
            for i in range(unrolled):
                yield Step(start.local + group * unrolled + i, start.whole + group * unrolled + i)

    def _nested(
        self, parts: Sequence[int], outer: Step, products: int, each_round: EachRound | None
    ) -> Iterator[Step]:
        extent, *rest = parts
        first = Step(outer.local * extent, outer.whole * extent)
        if each_round and self.tiling.right is not Right.DOT and math.prod(parts) <= ROUND:
            each_round(outer.local * math.prod(parts), math.prod(parts))
            each_round = None
        if rest:
            for i in self.code.range(extent):
                yield from self._nested(rest, Step(first.local + i, first.whole + i), products, each_round)
        elif (
            self.tiling.right is not Right.DOT
            and extent <= 7
            and 0 < extent * products <= _MOST_UNROLLED_PRODUCTS
        ):
            yield from (Step(first.local + i, first.whole + i) for i in range(extent))
        else:
            size = self._round(extent, each_round)
            for i in self.code.range(extent // size):
                start = Step(first.local + i * size, first.whole + i * size)
                yield from self._in_round(start, size, products, each_round)
