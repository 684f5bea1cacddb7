"""Code for matrix products and convolutions, tiled in shared memory and then in registers.

A block of 16 x 16 threads computes one tile of the result. For each slab of the depth it copies both
operands to shared memory, through whatever view they are, so a convolution needs no code of its own. The
next slab is on its way to registers while this one is multiplied.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphcell.backend.cuda.threads import VECTOR, GpuKernel, is_closer_along, lanes_along
from graphcell.backend.llvm.evaluation import SCALAR, Lanes, power_of_two_above
from graphcell.backend.llvm.functions import Variable
from graphcell.backend.llvm.numbers import register_type
from graphcell.backend.llvm.stores import run_stores
from graphcell.backend.llvm.values import Value, multiply_add, where
from graphcell.backend.loops.expressions import Expr, loads
from graphcell.backend.loops.indices import ZERO, Axis, Index
from graphcell.backend.loops.kernels import Contraction
from graphcell.integers import ceil_div

_SIDE = 16
_THREADS = _SIDE * _SIDE
_SLAB = 16
_ENOUGH_BLOCKS = 128  # about one for each multiprocessor of a large GPU


def _choose_tile(kernel: Contraction) -> list[int]:
    """Rows and columns for each thread: as many as fit its registers, while there are blocks enough."""
    extents = kernel.row.extent, kernel.column.extent
    most = 8 if kernel.product.dtype.itemsize == 4 else 4
    tile = [min(most, power_of_two_above(ceil_div(extent, _SIDE))) for extent in extents]

    def blocks() -> int:
        rows, columns = (ceil_div(extent, _SIDE * size) for extent, size in zip(extents, tile))
        return kernel.batch.extent * rows * columns

    while max(tile) > 2 and blocks() < _ENOUGH_BLOCKS:
        tile[tile[1] > tile[0]] //= 2
    return tile


class _Operand:
    """One factor's way from global memory to the registers of the threads that multiply it.

    In shared memory a slab is [depth, free], where `free` is the row or the column.
    """

    def __init__(
        self, code: GpuKernel, kernel: Contraction, factor: Expr, free: Axis, per_thread: int
    ) -> None:
        self.code, self.kernel, self.factor, self.free = code, kernel, factor, free
        self.tile = _SIDE * per_thread
        self.pitch = self.tile + VECTOR  # the padding spreads a column over the banks
        self.memory = code.shared(register_type(factor.dtype), _SLAB * self.pitch)
        self.along_depth = is_closer_along(kernel.depth, free, loads([factor]))
        fetched = kernel.depth if self.along_depth else free
        self.lanes = lanes_along(fetched, [factor], width=min(per_thread, VECTOR))
        self.run = min(per_thread, VECTOR)  # adjacent elements that one thread multiplies
        self.runs = per_thread // self.run

    def places(self, thread: Index) -> Iterator[tuple[Index, Index]]:
        """The depth and the free position in the slab at which each of this thread's vectors starts."""
        width = self.lanes.width
        for first in range(0, _SLAB * self.tile // width, _THREADS):
            element = (thread + first) * width
            if self.along_depth:
                yield element % _SLAB, element // _SLAB
            else:
                yield element // self.tile, element % self.tile

    def fetch(self, thread: Index, batch: Index, tile: Index, slab: Index) -> list[Value]:
        code, depth = self.code, self.kernel.depth

        def position(start: Index, axis: Axis, is_fetched: bool) -> Index:
            lanes = self.lanes if is_fetched else SCALAR
            vector = code.clamped(start // lanes.width, axis.extent // lanes.width)
            return vector * lanes.width + lanes.position

        values = []
        for k, i in self.places(thread):
            bindings = {
                self.kernel.batch: batch,
                self.free: position(tile * self.tile + i, self.free, not self.along_depth),
                depth: position(slab * _SLAB + k, depth, self.along_depth),
            }
            values.append(code.at(bindings, self.lanes).real(self.factor).splat(self.lanes.width))
        return values

    def share(self, thread: Index, slab: Index, values: list[Value]) -> None:
        code = self.code
        for (k, i), value in zip(self.places(thread), values):
            inside = code.below((slab * _SLAB + k, self.kernel.depth.extent))
            value = value if inside is None else where(inside, value, 0)
            if self.along_depth:
                for lane in range(value.lanes):
                    self.memory[code.value((k + lane) * self.pitch + i)] = value.lane(lane)
            else:
                start = k * self.pitch + i + self.lanes.position
                code.at({}, self.lanes).address(self.memory, start).store(value)

    def start_of(self, run: Index, member: Index) -> Index:
        """In the tile. Neighbouring threads have neighbouring runs, so their reads do not collide."""
        return (run * _SIDE + member) * self.run

    def read(self, k: Index, member: Index) -> list[Value]:
        lanes = Lanes(self.run, self.run)
        starts = [k * self.pitch + self.start_of(ZERO + run, member) for run in range(self.runs)]
        return [
            self.code.at({}, lanes).address(self.memory, start + lanes.position).load(self.run)
            for start in starts
        ]


def emit_contraction(code: GpuKernel, kernel: Contraction) -> None:
    function, (rows, columns) = code.function, _choose_tile(kernel)
    left = _Operand(code, kernel, kernel.left, kernel.row, rows)
    right = _Operand(code, kernel, kernel.right, kernel.column, columns)
    tiles = [ceil_div(operand.free.extent, operand.tile) for operand in (left, right)]
    (batch, down, across), thread = code.grid([kernel.batch.extent, *tiles], _THREADS)
    y, x = thread // _SIDE, thread % _SIDE
    zero = function.constant(register_type(kernel.product.dtype).times(right.run), 0)
    totals = [function.variable(zero) for _ in range(rows * right.runs)]

    def fetch(slab: Index) -> list[list[Value]]:
        return [left.fetch(thread, batch, down, slab), right.fetch(thread, batch, across, slab)]

    slabs = ceil_div(kernel.depth.extent, _SLAB)
    fetched = [[function.variable(value) for value in values] for values in fetch(ZERO)]
    for slab in code.range(slabs):
        for operand, variables in zip((left, right), fetched):
            operand.share(thread, slab, [variable.value for variable in variables])
        code.barrier()
        for variables, values in zip(fetched, fetch(code.clamped(slab + 1, slabs)) if slabs > 1 else ()):
            for variable, value in zip(variables, values):
                variable.value = value
        for k in code.range(_SLAB):
            factors, runs = left.read(k, y), right.read(k, x)
            terms = [(a.lane(lane), b) for a in factors for lane in range(left.run) for b in runs]
            for total, (a, b) in zip(totals, terms):
                total.value = multiply_add(a, b, total.value)
        code.barrier()

    for number, sums in _one_by_one(code, totals):
        row = number // right.runs
        i = down * left.tile + left.start_of(row // left.run, y) + row % left.run
        j = across * right.tile + right.start_of(number % right.runs, x)
        _epilogue(code, kernel, (batch, i, j), sums)


def _one_by_one(code: GpuKernel, variables: list[Variable]) -> Iterator[tuple[Index, Value]]:
    """A loop over registers, which cannot be indexed: each trip takes the first and moves the rest up."""
    for number in code.range(len(variables)):
        yield number, variables[0].value
        for variable, following in zip(variables, variables[1:]):
            variable.value = following.value


def _epilogue(code: GpuKernel, kernel: Contraction, start: tuple[Index, Index, Index], sums: Value) -> None:
    batch, i, first = start
    stores, rows = kernel.stores, kernel.row.extent
    lanes = lanes_along(kernel.column, [store.value for store in stores], stores, sums.lanes)
    vectors = kernel.column.extent // lanes.width
    parts = [sums] if lanes.width > 1 else [sums.lane(lane) for lane in range(sums.lanes)]
    for offset, part in _one_by_one(code, list(map(code.function.variable, parts))):
        vector = first // lanes.width + offset
        with code.only_if(code.below((i, rows), (vector, vectors))):
            j = code.assumed(vector, vectors) * lanes.width + lanes.position
            point = code.at({kernel.batch: batch, kernel.row: code.assumed(i, rows), kernel.column: j}, lanes)
            point.held[kernel.product.buffer] = part
            run_stores(point, stores, kernel.private)
