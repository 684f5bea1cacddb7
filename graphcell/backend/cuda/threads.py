"""What the code for one GPU thread is written with: its position, shared memory, barriers and shuffles.

A kernel takes the address of each buffer. Its grid and its blocks have one dimension.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from graphcell.backend.arena import ALIGNMENT
from graphcell.backend.llvm import numbers
from graphcell.backend.llvm.evaluation import SCALAR, KernelBody, Lanes, Point
from graphcell.backend.llvm.functions import Function
from graphcell.backend.llvm.numbers import Number
from graphcell.backend.llvm.pointers import Pointer
from graphcell.backend.llvm.types import I32, I64, U32, U64, Type
from graphcell.backend.llvm.values import Value
from graphcell.backend.loops.expressions import Buffer, Expr, Guard, Load, indices_of, lookups_in, walk
from graphcell.backend.loops.indices import ZERO, Axis, Index, unflatten
from graphcell.backend.loops.kernels import Store

WARP = 32
VECTOR = 4  # elements that one thread loads at once
MOST_THREADS, MOST_BLOCKS, MOST_SHARED_BYTES = 1024, 2**31 - 1, 48 << 10
_WIDEST_ACCESS = 16  # bytes
_GLOBAL, _SHARED = Type("pointer", 1), Type("pointer", 3)

THREAD_ID, BLOCK_ID = "llvm.nvvm.read.ptx.sreg.tid.x", "llvm.nvvm.read.ptx.sreg.ctaid.x"
BARRIER, SHUFFLE = "llvm.nvvm.barrier.cta.sync.aligned.all", "llvm.nvvm.shfl.sync.idx.i32"


class GpuKernel(KernelBody):
    def __init__(self, name: str, reads: Sequence[Buffer], writes: Sequence[Buffer]) -> None:
        buffers = [*reads, *writes]
        function = Function(name, [_GLOBAL] * len(buffers))
        function.converts_halves = True
        pointers = {
            buffer: Pointer(address, numbers.memory_type(buffer.dtype), invariant=buffer in reads)
            for buffer, address in zip(buffers, function.arguments)
        }
        super().__init__(function, pointers)
        self.blocks = self.threads = 1
        self._sizes = [buffer.nbytes for buffer in buffers]
        self._shared: dict[str, int] = {}  # bytes, by name

    def grid(self, extents: Sequence[int], threads: int) -> tuple[tuple[Index, ...], Index]:
        """One block for each point of `extents`. Gives this block's point, and this thread's number in it."""
        self.blocks, self.threads = math.prod(extents), threads
        if self.blocks > MOST_BLOCKS:
            raise MemoryError(f"a kernel needs {self.blocks} blocks, and a GPU starts at most {MOST_BLOCKS}")
        block = self.counter(self.function.call(BLOCK_ID, result=I32), self.blocks)
        thread = self.counter(self.function.call(THREAD_ID, result=I32), threads)
        return unflatten(block, tuple(extents)), thread

    def shared(self, element: Type, count: int) -> Pointer:
        name = f"@{self.function.name}_shared{len(self._shared)}"
        self._shared[name] = count * element.bits // 8
        return Pointer(Value(self.function, _SHARED, name), element)

    def barrier(self) -> None:
        """Every thread of the block must come here."""
        self.function.call(BARRIER, self.function.constant(I32, 0))

    def shuffle(self, x: Number, source: Value) -> Number:
        """`x` as thread `source` of this warp has it. Every thread of the warp must come here."""
        everyone, last = self.function.constant(I32, -1), self.function.constant(I32, WARP - 1)
        lane = source.to(I32) & last

        def word(bits: Value) -> Value:
            return self.function.call(SHUFFLE, everyone, bits.to(U32), lane, last, result=U32)

        def part(value: Value) -> Value:
            bits = value.unsigned()
            moved = (
                word(bits) if bits.type.bits <= 32 else word(bits).to(U64) | word(bits >> 32).to(U64) << 32
            )
            return moved.to(bits.type).reinterpret(value.type)

        return numbers.each_part(part, x)

    def below(self, *limits: tuple[Index, int]) -> Value | None:
        """Whether each index is below its extent; None if they always are."""
        holds = None
        for index, extent in limits:
            if index.high >= extent:
                test = self.value(index) < extent
                holds = test if holds is None else holds & test
        return holds

    def only_if(self, condition: Value | None) -> AbstractContextManager[None]:
        return nullcontext() if condition is None else self.function.if_(condition)

    def at(self, bindings: Mapping[Axis, Index], lanes: Lanes = SCALAR) -> Point:
        return _GpuPoint(self, bindings, lanes)

    def text(self) -> str:
        """The kernel and its shared memory in LLVM IR. Each parameter says how large its buffer is."""
        parameters = ", ".join(
            f"{_GLOBAL} align {ALIGNMENT} dereferenceable({size}) {argument.name}"
            for argument, size in zip(self.function.arguments, self._sizes)
        )
        # Knowing the block's size, ptxas uses no more registers than a launch can have.
        header = (
            f'define ptx_kernel void @{self.function.name}({parameters}) "nvvm.maxntid"="{self.threads}" {{'
        )
        shared = [
            f"{name} = internal addrspace(3) global [{size} x i8] undef, align {_WIDEST_ACCESS}"
            for name, size in self._shared.items()
        ]
        return "\n".join([*shared, header, self.function.definition().partition("\n")[2]])


@dataclass(frozen=True, eq=False)
class _AlignedPointer(Pointer):
    """The address of a whole vector, which one instruction can load or store."""

    width: int = 1

    @property
    def _align(self) -> str:
        return f"align {min(self.width * self.element.bits // 8, _WIDEST_ACCESS)}"


class _GpuPoint(Point):
    def _terms(self, index: Index, type: Type) -> tuple[Value | None, Value | None]:
        """A GPU's registers have 32 bits, so wider arithmetic is used only where an index needs it."""
        narrow = I32 if index.span() < 2**31 else I64
        sums: list[Value | None] = [None, None]
        terms = [(self._atom(atom), factor) for atom, factor in index.terms.items()]
        for value, factor in sorted(terms, key=lambda term: term[0].depth):
            term, before = value.to(narrow) * factor, sums[value.lanes > 1]
            sums[value.lanes > 1] = term if before is None else before + term
        uniform, varying = sums
        return None if uniform is None else uniform.to(I64), None if varying is None else varying.to(type)

    def address(self, pointer: Pointer, index: Index) -> Pointer:
        found = super().address(pointer, index)
        if not _is_whole_vector(index, self.lanes):
            return found
        return _AlignedPointer(found.address, found.element, found.invariant, self.lanes.width)


def _is_whole_vector(index: Index, lanes: Lanes) -> bool:
    start = index - lanes.position
    multiples = (start.offset, *start.terms.values())
    return index.stride(lanes.axis) == 1 and all(number % lanes.width == 0 for number in multiples)


def lanes_along(
    axis: Axis, roots: Iterable[Expr], stores: Iterable[Store] = (), width: int = VECTOR
) -> Lanes:
    """Vectors, if each access is then to one element or to one aligned vector. Otherwise scalars."""
    if width == 1 or axis.extent % width:
        return SCALAR
    lanes = Lanes(width, width)
    binding = {axis: Axis("vector", axis.extent // width).position * width + lanes.position}

    def is_uniform(index: Index) -> bool:
        return index.substitute(binding).stride(lanes.axis) == 0

    def fits(access: Load | Store) -> bool:
        looked_up = [index for expr in walk(lookups_in(access.index)) for index in indices_of(expr)]
        if not all(map(is_uniform, looked_up)):
            return False
        is_whole = _is_whole_vector(access.index.substitute(binding), lanes)
        return is_uniform(access.index) or (is_whole and access.buffer.dtype.kind != "complex")

    exprs = walk(roots)
    if any(isinstance(expr, Guard) for expr in exprs):
        return SCALAR
    accesses: list[Load | Store] = [*[expr for expr in exprs if isinstance(expr, Load)], *stores]
    return lanes if all(map(fits, accesses)) else SCALAR


def is_closer_along(axis: Axis, other: Axis, accesses: Iterable[Load | Store]) -> bool:
    """Whether neighbouring threads should differ in `axis`, and not in `other`, to touch the same lines."""

    def step(index: Index, along: Axis) -> int:
        origin = {atom: ZERO for atom in index.atoms() if isinstance(atom, Axis)}
        return abs(index.substitute(origin | {along: ZERO + 1}).offset - index.substitute(origin).offset)

    steps = [(step(access.index, axis), step(access.index, other)) for access in accesses]
    return sum(1 if mine <= theirs else -1 for mine, theirs in steps if mine and theirs) >= 0
