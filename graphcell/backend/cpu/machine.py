"""Generates the function that runs a program's instructions.

A table costs a few nanoseconds a step and needs no LLVM, so only new kernels take time to compile.
"""

from __future__ import annotations

from graphcell.backend.cpu.records import INSTRUCTION_WORDS, LINK_BYTES, WORD, Frame, Header, Opcode, Status
from graphcell.backend.llvm.functions import Function
from graphcell.backend.llvm.pointers import Pointer
from graphcell.backend.llvm.types import I32, I64, U8
from graphcell.backend.llvm.values import Value, larger, where

_WORK_BETWEEN_POLLS = 1 << 27  # some tens of milliseconds
_WORK_OF_A_STEP = 32
_WORK_OF_AN_EXCHANGE = 1 << 20
_CHUNK_BYTES = 1 << 16


def execute() -> Function:
    """execute(program, frame) -> status"""
    return _Machine().function


class _Machine:
    def __init__(self) -> None:
        self.function = function = Function("execute", [I64, I64], I64)
        program, frame = function.arguments
        self.program, self.frame = Pointer.to(program), Pointer.to(frame)
        self.slots = frame + WORD * len(Frame)
        self.scratch = frame + self.program[Header.SCRATCH_OFFSET]
        self.code = self.program[Header.CODE]
        self.next = function.variable(self.code)
        self.work = function.variable(0)  # since the last look for a signal
        with function.while_(lambda: frame != 0):
            address = self.next.value
            instruction = Pointer.to(address)
            self.next.value = address + WORD * INSTRUCTION_WORDS
            for opcode in function.switch(instruction[0], list(Opcode)):
                operands = [instruction[k] for k in range(1, INSTRUCTION_WORDS)]
                getattr(self, f"do_{Opcode(opcode).name.lower()}")(*operands)

    def address(self, slot: Value) -> Value:
        return Pointer.to(self.slots)[slot]

    def is_set(self, flag: Value) -> Value:
        return Pointer.to(self.address(flag), U8)[0] != 0

    def copy(self, target: Value, source: Value, nbytes: Value) -> None:
        self.function.call("memcpy", target, source, nbytes, result=I64)
        self.work.value += nbytes

    def do_call(self, kernel: Value, operands: Value, units: Value, work: Value) -> None:
        self.function.call(kernel, self.slots, operands, 0, units, self.scratch)
        self.work.value += work

    def do_share(self, kernel: Value, operands: Value, units: Value, work: Value) -> None:
        scratch_bytes = self.program[Header.SCRATCH_BYTES]
        self.function.call("share", kernel, self.slots, operands, units, self.scratch, scratch_bytes)
        self.work.value += work

    def do_copy(self, source: Value, target: Value, nbytes: Value, _: Value) -> None:
        self.copy(self.address(target), self.address(source), nbytes)

    def do_jump(self, destination: Value, *_: Value) -> None:
        self.next.value = self.code + destination * (WORD * INSTRUCTION_WORDS)

    def do_jump_unless(self, destination: Value, flag: Value, *_: Value) -> None:
        with self.function.if_(~self.is_set(flag)):
            self.do_jump(destination)

    def do_repeat_if(self, destination: Value, flag: Value, *_: Value) -> None:
        function = self.function
        with function.if_(self.is_set(flag)):
            self.do_jump(destination)
            self.work.value += _WORK_OF_A_STEP
            with function.if_(self.work.value > _WORK_BETWEEN_POLLS):
                self.work.value = 0
                function.call("PyEval_RestoreThread", self.frame[Frame.THREAD_STATE])
                raised = function.call("PyErr_CheckSignals", result=I32) != 0
                self.frame[Frame.THREAD_STATE] = function.call("PyEval_SaveThread", result=I64)
                with function.if_(raised):
                    function.return_(Status.RAISED)

    def do_check(self, flag: Value, site: Value, *_: Value) -> None:
        with self.function.if_(~self.is_set(flag)):
            self.stop(site)

    def do_exchange(self, call: Value, source: Value, target: Value, site: Value) -> None:
        callee, table = Pointer.to(call)[0], Pointer.to(call)[1]
        failed = self.function.call(callee, table, self.address(source), self.address(target), result=I64)
        self.work.value += _WORK_OF_AN_EXCHANGE
        with self.function.if_(failed != 0):
            self.stop(site)

    def stop(self, site: Value) -> None:
        self.frame[Frame.DETAIL] = site
        self.function.return_(Status.CHECK_FAILED)

    def do_push(self, stack: Value, value: Value, result: Value, nbytes: Value) -> None:
        link = self.allocate((nbytes + (2 * LINK_BYTES - 1)) & -LINK_BYTES)
        Pointer.to(link)[0] = Pointer.to(self.address(stack))[0]
        self.copy(link + LINK_BYTES, self.address(value), nbytes)
        Pointer.to(self.address(result))[0] = link

    def allocate(self, nbytes: Value) -> Value:
        function, frame = self.function, self.frame
        with function.if_(frame[Frame.HEAP_NEXT] + nbytes > frame[Frame.HEAP_END]):
            size = larger(nbytes + LINK_BYTES, _CHUNK_BYTES)
            chunk = function.call("PyMem_RawMalloc", size, result=I64)
            with function.if_(chunk == 0):
                function.return_(Status.NO_MEMORY)
            Pointer.to(chunk)[0] = frame[Frame.CHUNK]
            frame[Frame.CHUNK] = chunk
            frame[Frame.HEAP_NEXT], frame[Frame.HEAP_END] = chunk + LINK_BYTES, chunk + size
        start = frame[Frame.HEAP_NEXT]
        frame[Frame.HEAP_NEXT] = start + nbytes
        return start

    def do_pop(self, stack: Value, rest: Value, top: Value, nbytes: Value) -> None:
        function, link = self.function, Pointer.to(self.address(stack))[0]
        with function.if_(link == 0):
            function.call("memset", self.address(top), function.constant(I32, 0), nbytes, result=I64)
        with function.if_(link != 0):
            self.copy(self.address(top), link + LINK_BYTES, nbytes)
        Pointer.to(self.address(rest))[0] = Pointer.to(where(link == 0, self.address(stack), link))[0]

    def do_return(self, *_: Value) -> None:
        self.function.return_(Status.DONE)
