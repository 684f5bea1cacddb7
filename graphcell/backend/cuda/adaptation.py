"""Rewrites a schedule's launches into those that suit a GPU, before their buffers are given memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from graphcell.backend.cuda.cublas import Gemm, describe
from graphcell.backend.cuda.row_kernels import too_long_for_registers
from graphcell.backend.loops.expressions import Apply, Buffer, Constant, Expr, Load, Position
from graphcell.backend.loops.indices import ZERO, Axis, flatten
from graphcell.backend.loops.kernels import Contraction, Kernel, Loops, Scatter, Stage, Store
from graphcell.backend.schedule import Branch, Launch, Loop, Schedule, Step
from graphcell.ir import dtypes
from graphcell.ir.graph import Node
from graphcell.ir.primitives import elementwise
from graphcell.ir.primitives.contractions import matmul

_FEW_UPDATES = 16  # one thread makes these in order about as fast as many would
LIBRARY_WORK = 1 << 26  # multiplications below which a fused epilogue is worth more than cuBLAS


@dataclass(frozen=True, eq=False)
class Pointwise(Kernel):
    """A map over several axes."""

    over: tuple[Axis, ...]
    stores: tuple[Store, ...]
    private: frozenset[Buffer] = frozenset()

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.over

    def may_overwrite(self, read: Buffer, written: Buffer) -> bool:
        return Loops(self.over[0], self.over[-1], (Stage(self.stores),)).may_overwrite(read, written)


class UnorderedScatter(Scatter):
    """Its updates may be made in any order, or at once."""


@dataclass(frozen=True, eq=False)
class LibraryProduct(Contraction):
    """A contraction that only stores its product, and that cuBLAS can compute as `gemm`."""

    gemm: Gemm | None = None


def adapt(schedule: Schedule, nodes: Sequence[Node], library_takes: Callable[[Gemm], bool]) -> Schedule:
    """`nodes` are the graph's, by site."""

    def kernels(launch: Launch) -> Sequence[Kernel]:
        kernel = launch.kernel
        if isinstance(kernel, Loops):
            return [replace(kernel, private=kernel.private - too_long_for_registers(kernel))]
        if isinstance(kernel, Scatter):
            return _in_parallel(kernel)
        assert isinstance(kernel, Contraction)
        node, work = nodes[launch.site], kernel.product.buffer.size * kernel.depth.extent
        if node.primitive is matmul and work >= LIBRARY_WORK:
            return _for_library(kernel, node.outputs[0].dtype.itemsize == 2, library_takes)
        return [kernel]

    def adapted(steps: Sequence[Step]) -> list[Step]:
        result: list[Step] = []
        for step in steps:
            if isinstance(step, Launch):
                result += [Launch(kernel, step.site) for kernel in kernels(step)]
            elif isinstance(step, Branch):
                result.append(Branch(step.flag, adapted(step.then), adapted(step.otherwise)))
            elif isinstance(step, Loop):
                result.append(Loop(adapted(step.test), step.flag, adapted(step.body)))
            else:
                result.append(step)
        return result

    return replace(schedule, steps=adapted(schedule.steps))


def _in_parallel(kernel: Scatter) -> list[Kernel]:
    before, update, after = kernel.axes
    store = kernel.store
    has_atomics = store.buffer.dtype.itemsize >= 4
    if update.extent <= _FEW_UPDATES or (store.reducer is not None and not has_atomics):
        return [kernel]
    if store.reducer is not None:
        return [UnorderedScatter(before, update, after, kernel.valid, store)]
    # The last update of each element has to win, so first find which one that is.
    slot = store.index.substitute({before: ZERO, after: ZERO}) // after.extent
    winners, number = Buffer(dtypes.int64, slot.high + 1), Position(update.position)
    slots = Axis("i", winners.size)
    vote = Store(winners, slot, number, elementwise.maximum)
    has_won = Apply(dtypes.bool_, elementwise.eq, (Load(winners, slot), number))
    return [
        Pointwise((slots,), (Store(winners, slots.position, Constant(dtypes.int64, -1)),)),
        UnorderedScatter(Axis(before.name, 1), update, Axis(after.name, 1), kernel.valid, vote),
        UnorderedScatter(
            before, update, after, Apply(dtypes.bool_, elementwise.and_, (kernel.valid, has_won)), store
        ),
    ]


def _for_library(kernel: Contraction, is_half: bool, library_takes: Callable[[Gemm], bool]) -> list[Kernel]:
    """The bare product, between a map that widens a 16-bit factor and one that runs the epilogue."""
    batch, row, column, depth = kernel.axes
    before: list[Kernel] = []
    right: Expr = kernel.right
    if not isinstance(right, Load):
        axes = batch, depth, column
        index = flatten(tuple(axis.position for axis in axes), tuple(axis.extent for axis in axes))
        widened = Load(Buffer(right.dtype, index.high + 1), index)
        before, right = [Pointwise(axes, (Store(widened.buffer, index, right),))], widened
    gemm = describe(replace(kernel, right=right), is_half)
    if gemm is None or not library_takes(gemm):
        return [kernel]
    product = kernel.product
    is_bare = [store.index for store in kernel.stores] == [product.index]
    target = kernel.stores[0].buffer if is_bare else product.buffer
    own = Load(Buffer(product.dtype, product.buffer.size), product.index)
    only_store = Stage((Store(target, product.index, own),))
    bare = LibraryProduct(
        batch, row, column, depth, kernel.left, right, own, only_store, frozenset({own.buffer}), gemm
    )
    after = Pointwise((batch, row, column), kernel.stores, kernel.private - {product.buffer})
    return [*before, bare] if is_bare else [*before, bare, after]
