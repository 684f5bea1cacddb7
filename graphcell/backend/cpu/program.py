"""Lays a schedule out as the tables that the runtime reads: instructions, slots and a signature."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphcell.backend.arena import MemoryPlan, aligned
from graphcell.backend.cpu.codegen import CompiledKernel, compile_kernels
from graphcell.backend.cpu.convention import PARALLEL_WORK
from graphcell.backend.cpu.records import INSTRUCTION_WORDS, WORD, Frame, Header, Opcode
from graphcell.backend.cpu.target import Target
from graphcell.backend.loops.expressions import Buffer
from graphcell.backend.schedule import (
    Branch,
    Check,
    Copy,
    Exchange,
    Launch,
    Log,
    Loop,
    Pop,
    Push,
    Schedule,
    Step,
    walk,
)
from graphcell.ir import dtypes
from graphcell.ir.primitives.messages import connected
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray

_CONTIGUOUS_AND_ALIGNED, _WRITABLE = 0x101, 0x400  # NumPy's flags
_BRIEF_WORK = 1 << 12  # done sooner than the GIL could change hands


class Program:
    """It holds no state of any call, so any number of executables and threads can share it."""

    def __init__(
        self,
        schedule: Schedule,
        plan: MemoryPlan,
        types: tuple[Sequence[TensorType], Sequence[TensorType]],
        target: Target,
    ) -> None:
        """`types` are those of the schedule's inputs and outputs."""
        self.target, self.input_types = target, tuple(types[0])
        launches = [step for step in walk(schedule.steps) if isinstance(step, Launch)]
        self._kernels = compile_kernels([launch.kernel for launch in launches], target)
        self._tables = tables = _Tables()
        assembler = _Assembler(schedule, plan, dict(zip(launches, self._kernels)), tables, target)
        assembler.steps(schedule.steps)
        assembler.add(Opcode.RETURN)

        signature = []
        for buffer, type in zip((*schedule.inputs, *schedule.outputs), (*types[0], *types[1])):
            flags = _CONTIGUOUS_AND_ALIGNED | _WRITABLE * (buffer in schedule.updated)
            signature += [id(type.dtype.numpy), flags, type.ndim, tables.add(type.shape)]
        arena_offset = aligned(WORD * (len(Frame) + len(assembler.slots)))
        scratch_bytes = max((kernel.scratch_bytes for kernel in self._kernels), default=0)
        header = {
            Header.INPUTS: len(schedule.inputs),
            Header.OUTPUTS: len(schedule.outputs),
            Header.SIGNATURE: tables.add(signature),
            Header.SLOTS: len(assembler.slots),
            Header.PLACES: tables.add(assembler.places(arena_offset)),
            Header.CODE: tables.add(assembler.code),
            Header.FRAME_BYTES: arena_offset + plan.nbytes + scratch_bytes * target.threads,
            Header.SCRATCH_OFFSET: arena_offset + plan.nbytes,
            Header.SCRATCH_BYTES: scratch_bytes,
            Header.RELEASES_GIL: assembler.work > _BRIEF_WORK,
        }
        self.address = tables.add([header[field] for field in Header])


class _Tables:
    """Keeps alive the arrays whose addresses the program holds."""

    def __init__(self) -> None:
        self._arrays: list[NDArray] = []

    def keep(self, array: NDArray) -> int:
        self._arrays.append(np.require(array, requirements=("C", "A")))
        return self._arrays[-1].ctypes.data

    def add(self, words: Sequence[int]) -> int:
        return self.keep(np.array(words, np.int64))


class _Assembler:
    def __init__(
        self,
        schedule: Schedule,
        plan: MemoryPlan,
        kernels: dict[Launch, CompiledKernel],
        tables: _Tables,
        target: Target,
    ) -> None:
        self.plan, self.kernels, self.tables, self.threads = plan, kernels, tables, target.threads
        self.constants = dict(schedule.constants)
        self.log = Buffer(dtypes.int64, 1)
        self.slots = {buffer: k for k, buffer in enumerate((*schedule.inputs, *schedule.outputs))}
        self.code: list[int] = []
        self.work = 0

    def slot(self, buffer: Buffer) -> int:
        return self.slots.setdefault(self.plan.owner(buffer), len(self.slots))

    def places(self, arena_offset: int) -> list[int]:
        def place(buffer: Buffer) -> tuple[int, int]:
            if buffer in self.constants:
                return self.tables.keep(self.constants[buffer]), 0
            if buffer is self.log:
                return WORD * Frame.LOG, 1
            return arena_offset + self.plan.offsets.get(buffer, 0), 1  # each call sets those of its arrays

        return [word for buffer in self.slots for word in place(buffer)]

    @property
    def here(self) -> int:
        return len(self.code) // INSTRUCTION_WORDS

    def add(self, *words: int) -> int:
        self.code += [*words, *[0] * (INSTRUCTION_WORDS - len(words))]
        return self.here - 1

    def land(self, jump: int) -> None:
        """Make an earlier jump come here."""
        self.code[jump * INSTRUCTION_WORDS + 1] = self.here

    def push(self, stack: Buffer, value: Buffer, result: Buffer) -> None:
        self.add(Opcode.PUSH, self.slot(stack), self.slot(value), self.slot(result), value.nbytes)

    def steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            self.step(step)

    def step(self, step: Step) -> None:
        match step:
            case Launch(kernel):
                compiled, work = self.kernels[step], min(kernel.work, 1 << 40)
                shared = self.threads > 1 and compiled.units > 1 and work >= PARALLEL_WORK
                operands = self.tables.add([self.slot(buffer) for buffer in kernel.arguments])
                self.add(
                    Opcode.SHARE if shared else Opcode.CALL, compiled.address, operands, compiled.units, work
                )
                self.work += work
            case Copy(source, target):
                if source.size and self.plan.owner(source) is not self.plan.owner(target):
                    self.add(Opcode.COPY, self.slot(source), self.slot(target), source.nbytes)
                    self.work += source.size
            case Branch(flag, then, otherwise):
                to_otherwise = self.add(Opcode.JUMP_UNLESS, 0, self.slot(flag))
                self.steps(then)
                to_end = self.add(Opcode.JUMP, 0)
                self.land(to_otherwise)
                self.steps(otherwise)
                self.land(to_end)
            case Loop(test, flag, body):
                to_test = self.add(Opcode.JUMP, 0)
                self.steps(body)
                self.land(to_test)
                self.steps(test)
                self.add(Opcode.REPEAT_IF, to_test + 1, self.slot(flag))
                self.work += _BRIEF_WORK + 1  # it takes the GIL back to look for signals
            case Check(flag, site):
                self.add(Opcode.CHECK, self.slot(flag), site)
            case Exchange(source, target, route, site):
                table = self.tables.keep(connected().table(route, source.dtype.itemsize))
                call = self.tables.add([connected().function, table])
                self.add(Opcode.EXCHANGE, call, self.slot(source), self.slot(target), site)
                self.work += _BRIEF_WORK + 1  # it may wait for long
            case Log(values, site):
                tag = Buffer(dtypes.int64, 1)
                self.constants[tag] = np.array([site], np.int64)
                for value in (*values, tag):
                    self.push(self.log, value, self.log)
            case Push(stack, value, result):
                self.push(stack, value, result)
            case Pop(stack, rest, top):
                self.add(Opcode.POP, self.slot(stack), self.slot(rest), self.slot(top), top.nbytes)
