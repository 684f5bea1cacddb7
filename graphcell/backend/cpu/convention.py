"""How a compiled kernel is called: kernel(slots, operands, begin, end, scratch).

Argument k is at the address `slots[operands[k]]`. The kernel's work is cut into independent units, and a
call does those in [begin, end). `scratch` belongs to the calling thread.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphcell.backend.arena import aligned
from graphcell.backend.cpu.target import Target
from graphcell.backend.llvm.evaluation import KernelBody
from graphcell.backend.llvm.functions import Function
from graphcell.backend.llvm.numbers import memory_type
from graphcell.backend.llvm.pointers import Pointer
from graphcell.backend.llvm.types import I64, POINTER, U8, Type
from graphcell.backend.llvm.values import Value
from graphcell.backend.loops.expressions import Buffer
from graphcell.backend.loops.indices import Index
from graphcell.backend.loops.kernels import Kernel, Repetition
from graphcell.ir.dtypes import DType

# Below this much work, in additions, waking other threads costs more than it saves.
PARALLEL_WORK = 1 << 17
LINE_BYTES = 64


@dataclass(frozen=True)
class Scratch:
    """An array in the calling thread's own memory, read and written in whole vectors."""

    code: KernelBody
    pointer: Pointer

    @property
    def element(self) -> Type:
        return self.pointer.element

    def load(self, start: Index, lanes: int = 1) -> Value:
        return self.code.at({}).address(self.pointer, start).load(lanes)

    def store(self, start: Index, value: Value) -> None:
        self.code.at({}).address(self.pointer, start).store(value)


class CpuKernel(KernelBody):
    def __init__(self, name: str, kernel: Kernel, target: Target) -> None:
        function = Function(name, [POINTER, POINTER, I64, I64, POINTER])
        slots, operands, self._begin, self._end, self._scratch = function.arguments
        function.converts_halves = "f16c" in target.features or target.triple.startswith(("aarch64", "arm64"))
        function.features = target.features | (set() if target.cpu.startswith("znver") else {"slow-sqrt"})
        pointers, unchanging = {}, 0 if isinstance(kernel, Repetition) else len(kernel.reads)
        for k, buffer in enumerate(kernel.arguments):
            address = Pointer(slots, I64)[Pointer(operands, I64)[k]].to(POINTER)
            pointers[buffer] = Pointer(address, memory_type(buffer.dtype), invariant=k < unchanging)
        super().__init__(function, pointers)
        self.target = target
        self.units = 1
        self._is_serial = isinstance(kernel, Repetition)
        self.scratch_bytes = 0

    def reserve(self, buffer: Buffer) -> Pointer:
        """Place a buffer in the scratch memory."""
        self.pointers[buffer] = (Pointer(self._scratch, U8) + self.scratch_bytes).of(
            memory_type(buffer.dtype)
        )
        self.scratch_bytes += aligned(buffer.nbytes)
        return self.pointers[buffer]

    def scratch(self, dtype: DType, size: int) -> Scratch:
        return Scratch(self, self.reserve(Buffer(dtype, size)))

    def parallel(self, extents: Sequence[int]) -> Iterator[list[Index]]:
        """The outermost loops: each of their points is one unit."""
        units = math.prod(extents)
        self.units = 1 if self._is_serial else units
        for unit in self.function.range(*((self._begin, self._end) if self.units > 1 else (0, units))):
            counters, inside = [], units
            for extent in extents:
                outermost, inside = inside == units, inside // extent
                value = unit.binary("udiv", inside) if inside > 1 else unit
                counters.append(self.counter(value if outermost else value.binary("urem", extent), extent))
            yield counters
