"""Lays a schedule out as an image: instructions, slots and the kernels' code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from graphcell.backend.arena import MemoryPlan, aligned
from graphcell.backend.cpu.codegen import compile_kernels
from graphcell.backend.cpu.convention import PARALLEL_WORK
from graphcell.backend.cpu.image import Image, KernelCode
from graphcell.backend.cpu.records import INSTRUCTION_WORDS, WORD, Frame, Opcode
from graphcell.backend.cpu.target import Target
from graphcell.backend.loops.costs import operations, traffic
from graphcell.backend.loops.expressions import Buffer
from graphcell.backend.loops.listing import summary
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
from graphcell.ir.primitives.messages import Route

_BRIEF_WORK = 1 << 12  # done sooner than the GIL could change hands


def assemble(schedule: Schedule, plan: MemoryPlan, target: Target) -> Image:
    launches = [step for step in walk(schedule.steps) if isinstance(step, Launch)]
    codes = compile_kernels([launch.kernel for launch in launches], target)
    assembler = _Assembler(schedule, plan, dict(zip(launches, codes)), target)
    assembler.steps(schedule.steps)
    assembler.add(Opcode.RETURN)
    slots, by_name = assembler.slots, {code.name: code for code in codes}
    arena_offset = aligned(WORD * (len(Frame) + len(slots)))
    return Image(
        code=np.array(assembler.code, np.int64).reshape(-1, INSTRUCTION_WORDS),
        kernels=[by_name[name] for name in assembler.distinct],
        operands=np.array(assembler.operands, np.int64),
        routes=assembler.routes,
        offsets=[
            WORD * Frame.LOG if buffer is assembler.log else arena_offset + plan.offsets.get(buffer, 0)
            for buffer in slots
        ],
        constants={slots[buffer]: array for buffer, array in assembler.constants.items() if buffer in slots},
        updated=frozenset(slots[buffer] for buffer in schedule.updated),
        arena_offset=arena_offset,
        arena_bytes=plan.nbytes,
        is_brief=assembler.work <= _BRIEF_WORK,
        launches=assembler.launches,
    )


class _Assembler:
    def __init__(
        self, schedule: Schedule, plan: MemoryPlan, kernels: Mapping[Launch, KernelCode], target: Target
    ) -> None:
        self.plan, self.kernels, self.threads = plan, kernels, target.threads
        self.constants = dict(schedule.constants)
        self.log = Buffer(dtypes.int64, 1)
        self.slots = {buffer: k for k, buffer in enumerate((*schedule.inputs, *schedule.outputs))}
        self.code: list[int] = []
        self.operands: list[int] = []
        self.distinct: dict[str, int] = {}  # numbers the kernels
        self.routes: list[tuple[Route, int]] = []
        self.launches: list[tuple[str, int, int, int]] = []
        self.work = 0

    def slot(self, buffer: Buffer) -> int:
        return self.slots.setdefault(self.plan.owner(buffer), len(self.slots))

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
                code, work = self.kernels[step], min(kernel.work, 1 << 40)
                shared = self.threads > 1 and code.units > 1 and work >= PARALLEL_WORK
                number = self.distinct.setdefault(code.name, len(self.distinct))
                self.add(
                    Opcode.SHARE if shared else Opcode.CALL, number, len(self.operands), code.units, work
                )
                self.operands += [self.slot(buffer) for buffer in kernel.arguments]
                self.launches.append((summary(kernel), step.site, operations(kernel), traffic(kernel)))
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
                self.add(Opcode.EXCHANGE, len(self.routes), self.slot(source), self.slot(target), site)
                self.routes.append((route, source.dtype.itemsize))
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
