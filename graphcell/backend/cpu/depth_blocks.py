"""One block of a contraction's depth, and the ways to loop over it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphcell.backend.cpu.convention import CpuKernel
from graphcell.backend.cpu.tiling import Right, Tiling, count
from graphcell.backend.llvm.evaluation import SCALAR, Lanes, Point
from graphcell.backend.llvm.values import Value
from graphcell.backend.loops.expressions import Expr, loads
from graphcell.backend.loops.indices import Index
from graphcell.backend.loops.kernels import Contraction

ROUND = 16  # steps of the depth between two prefetches
_LONG_WORK = 1 << 22
_MOST_UNROLLED_PRODUCTS = 96


class Step(NamedTuple):
    """Something's place in the part being worked on, and in the whole contraction."""

    local: Index
    whole: Index


@dataclass(frozen=True)
class DepthBlock:
    code: CpuKernel
    kernel: Contraction
    tiling: Tiling
    batch: Index
    number: Index
    outside: Index  # the position in the parts of the depth outside the one that is cut
    first: Index  # in the part that is cut

    @property
    def is_long(self) -> bool:
        """Whether the kernel is worth the longer code of unrolling and prefetching."""
        return self.kernel.work >= _LONG_WORK

    def is_first(self) -> Value:
        return self.code.value(self.number) == 0

    def is_last(self) -> Value:
        return self.code.value(self.number) == self.number.high

    def at(self, row: Index, column: Index, k: Index, lanes: Lanes = SCALAR) -> Point:
        return self.code.at(dict(zip(self.kernel.axes, (self.batch, row, column, k))), lanes)

    def prefetch(self, operand: Expr, row: Index, column: Index, k: Index) -> None:
        for load in loads([operand]) if self.is_long else ():
            if load.index.stride(self.kernel.depth) is not None:  # otherwise the address is costly
                self.at(row, column, k).prefetch(load.buffer, load.index)

    def strides(self, stride: int) -> Iterator[Step]:
        """One flat loop over the block. Its last stride may reach past the end."""
        cut, *inner = self.tiling.depth_parts[self.tiling.depth_level :]
        inside, most = math.prod(inner), self.tiling.block_depth
        left = self.code.remaining(self.first * inside, cut * inside, most)
        stop = None if left is None else (left + (stride - 1)).binary("udiv", stride)
        for k in self.code.range(count(most, stride), stop):
            yield Step(k * stride, (self.outside * cut + self.first) * inside + k * stride)

    def steps(
        self, operands: Sequence[Expr], products: int = 0, each_round: Callable[[Step], None] | None = None
    ) -> Iterator[Step]:
        """Loops in which the operands' addresses need no division. A dot product steps by whole vectors.

        A body of few `products` is unrolled. A long flat loop calls `each_round` every `ROUND` steps.
        """
        code, tiling, depth = self.code, self.tiling, self.kernel.depth
        cut, *inner = tiling.depth_parts[tiling.depth_level :]
        is_dot = tiling.right is Right.DOT
        whole_rounds = math.gcd(tiling.block_depth, cut * math.prod(inner)) % ROUND == 0
        if any(load.index.stride(depth) is None for load in loads(operands)):
            for local, position in code.steps(self.first, tiling.depth_step, cut):
                yield from self._nested(inner, Step(local, self.outside * cut + position), products)
        elif each_round and self.is_long and whole_rounds and not is_dot:
            yield from self._rounds(each_round, unrolled=4 if products <= 12 else 2)
        else:
            for local, k in self.strides(tiling.width if is_dot else 1):
                yield Step(local, code.assumed(k, depth.extent))

    def _rounds(self, each_round: Callable[[Step], None], unrolled: int) -> Iterator[Step]:
        for local, k in self.strides(ROUND):
            start = self.code.assumed(k // ROUND, self.kernel.depth.extent // ROUND) * ROUND
            each_round(Step(local, start))
            for group in self.code.range(ROUND // unrolled):
                for i in range(unrolled):
                    yield Step(local + group * unrolled + i, start + group * unrolled + i)

    def _nested(self, parts: Sequence[int], outer: Step, products: int) -> Iterator[Step]:
        if not parts:
            yield outer
            return
        extent, *rest = parts
        positions: Iterator[Index | int] = self.code.range(extent)
        if not rest and self.tiling.right is Right.DOT:
            positions = iter([0])  # the lanes cover the innermost part
        elif not rest and extent <= 7 and 0 < extent * products <= _MOST_UNROLLED_PRODUCTS:
            positions = iter(range(extent))
        for i in positions:
            yield from self._nested(rest, Step(outer.local * extent + i, outer.whole * extent + i), products)


def depth_blocks(code: CpuKernel, kernel: Contraction, tiling: Tiling, batch: Index) -> Iterator[DepthBlock]:
    blocks = count(tiling.depth_parts[tiling.depth_level], tiling.depth_step)
    for outside in code.range(math.prod(tiling.depth_parts[: tiling.depth_level])):
        for i in code.range(blocks):
            yield DepthBlock(
                code, kernel, tiling, batch, outside * blocks + i, outside, i * tiling.depth_step
            )
