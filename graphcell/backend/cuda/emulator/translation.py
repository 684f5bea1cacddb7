"""Compiles the LLVM IR of a GPU module for the host, changing only what a host lacks.

Thread numbers come from a record, barriers and shuffles suspend a coroutine, and each access is first
compared with the buffer or the shared array that its address was derived from.
"""

from __future__ import annotations

import ctypes
import functools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcell.backend.cpu.linking import Library, LoadedCode
from graphcell.backend.cpu.objects import ObjectCode
from graphcell.backend.cpu.target import host_target
from graphcell.backend.cuda.codegen import IR_PREFIX
from graphcell.backend.cuda.emulator import scheduler
from graphcell.backend.cuda.emulator.scheduler import Fault, Grid, Thread
from graphcell.backend.cuda.threads import BARRIER, BLOCK_ID, SHUFFLE, THREAD_ID
from graphcell.backend.locking import compiler_lock

_KERNEL = re.compile(
    r'define ptx_kernel void @(\w+)\((.*)\) "nvvm.maxntid"="(\d+)" \{\n((?s:.*?))\nret void\n\}'
)
_SHARED = re.compile(r"(@\w+) = internal addrspace\(3\) global \[(\d+) x i8\]")
_PARAMETER = re.compile(r"align (\d+) dereferenceable\((\d+)\)")
_DERIVED = re.compile(r"(%\w+) = getelementptr .*?, ptr addrspace\(\d\) ([%@]\w+)")
_ADDRESS = re.compile(r"ptr addrspace\(\d\) ([%@]\w+)")
_ELEMENT = re.compile(r"(?:load|store|atomicrmw \w+ [^,]*,) (?:<(\d+) x )?(float|double|i\d+)")
_COROUTINES = """
declare token @llvm.coro.id(i32, ptr, ptr, ptr)
declare i64 @llvm.coro.size.i64()
declare ptr @llvm.coro.begin(token, ptr)
declare i8 @llvm.coro.suspend(token, i1)
declare void @llvm.coro.end(ptr, i1, token)
declare void @llvm.coro.resume(ptr)
declare ptr @aligned_alloc(i64, i64)
define void @resume(ptr %coroutine) {
call void @llvm.coro.resume(ptr %coroutine)
ret void
}
"""
_HELPERS = """
declare ptr @checked(ptr, ptr, ptr, i64, i64, i64)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
"""
_PROBLEMS = {
    Fault.OUT_OF_BOUNDS: "goes out of bounds, to byte {offset} of a buffer",
    Fault.MISALIGNED: "makes a misaligned access, at byte {offset} of a buffer",
    Fault.DIVERGENT_BARRIER: "is not at the barrier at which the rest of its block is",
    Fault.DIVERGENT_SHUFFLE: "is not at the shuffle at which the rest of its warp is",
}


@dataclass(frozen=True)
class Signature:
    """What a launch of a kernel must keep to."""

    name: str
    parameters: list[tuple[int, int]]  # the alignment and the bytes that each address must have
    most_threads: int
    shared: dict[str, int]  # the bytes of each array in shared memory


@dataclass(frozen=True)
class HostKernel:
    signature: Signature
    lines: list[str]  # by site, from 1
    entries: tuple[int, ...]  # start, resume and poison

    def run(self, blocks: int, threads: int, addresses: list[int], reverse: bool) -> str | None:
        """What went wrong, if anything did."""
        arguments = np.array(addresses, np.int64)
        grid = np.zeros(len(Grid) + scheduler.DUMMY_WORDS, np.int64)
        grid[: Grid.FAULT] = *self.entries, blocks, threads, reverse, arguments.ctypes.data
        records = np.zeros(threads * len(Thread), np.int64)
        _run_grid()(grid.ctypes.data, records.ctypes.data)
        fault, block, thread, site, offset = map(int, grid[Grid.FAULT : len(Grid)])
        if not fault:
            return None
        problem = _PROBLEMS[Fault(fault)].format(offset=offset)
        return f"thread {thread} of block {block} of {self.signature.name} {problem}: {self.lines[site - 1]}"


def _source(image: bytes) -> str:
    lines = image.decode().splitlines()
    return "\n".join(line.removeprefix(IR_PREFIX) for line in lines if line.startswith(IR_PREFIX))


def signatures(image: bytes) -> list[Signature]:
    source = _source(image)
    shared = _SHARED.findall(source)
    return [
        Signature(
            name,
            [(int(alignment), int(size)) for alignment, size in _PARAMETER.findall(parameters)],
            int(most_threads),
            {array: int(size) for array, size in shared if array.startswith(f"@{name}_shared")},
        )
        for name, parameters, most_threads, _ in _KERNEL.findall(source)
    ]


def translate(image: bytes) -> dict[str, HostKernel]:
    source = _source(image)
    bodies = {name: body for name, _, _, body in _KERNEL.findall(source)}
    kernels = [_Translation(signature, bodies[signature.name]) for signature in signatures(image)]
    suspends = any(kernel.suspends for kernel in kernels)
    declarations = [line for line in source.splitlines() if line.startswith("declare") and "nvvm" not in line]
    text = [_HELPERS, _COROUTINES if suspends else "", *declarations, *[kernel.text() for kernel in kernels]]
    names = [f"{kernel.name}{suffix}" for kernel in kernels for suffix in ("", "_poison")]
    library = _link("\n".join(text), [*names, "resume"] if suspends else names, suspends)
    resume = library["resume"] if suspends else 0
    return {
        k.name: HostKernel(k.signature, k.lines, (library[k.name], resume, library[f"{k.name}_poison"]))
        for k in kernels
    }


class _Translation:
    def __init__(self, signature: Signature, body: str) -> None:
        self.signature, self.name, self.shared = signature, signature.name, signature.shared
        self.lines = body.splitlines()
        self.suspends = BARRIER in body or SHUFFLE in body
        self._parameters = {f"%a{k}": size for k, (_, size) in enumerate(signature.parameters)}
        self._sizes = self.shared | self._parameters
        self._parents = dict(_DERIVED.findall(body))

    def text(self) -> str:
        body = [new for site, line in enumerate(self.lines, 1) for new in self._line(site, line)]
        allocations = [line for line in body if " = alloca " in line]
        lines = [
            *[f"{a} = internal global [{n} x i8] zeroinitializer, align 16" for a, n in self.shared.items()],
            f"define {'ptr' if self.suspends else 'void'} @{self.name}(ptr %thread) "
            + ("presplitcoroutine {" if self.suspends else "{"),
            *allocations,
            *[f"%{field.name} = getelementptr i64, ptr %thread, i64 {field.value}" for field in Thread],
            *self._begin_coroutine() * self.suspends,
            *self._arguments(),
            *[line for line in body if " = alloca " not in line],
            *(self._end_coroutine() if self.suspends else ["ret void"]),
            f"}}\ndefine void @{self.name}_poison() {{",
            *[
                f"call void @llvm.memset.p0.i64(ptr {a}, i8 -1, i64 {n}, i1 0)"
                for a, n in self.shared.items()
            ],
            "ret void\n}",
        ]
        return re.sub(r' addrspace\(\d\)| syncscope\("\w+"\)', "", "\n".join(lines))

    def _arguments(self) -> list[str]:
        lines = [
            "%grid = load ptr, ptr %GRID",
            f"%table = getelementptr i64, ptr %grid, i64 {Grid.ARGUMENTS.value}",
            "%arguments = load ptr, ptr %table",
        ]
        for k, name in enumerate(self._parameters):
            lines += [
                f"{name}.at = getelementptr i64, ptr %arguments, i64 {k}",
                f"{name} = load ptr, ptr {name}.at",
            ]
        return lines

    @staticmethod
    def _begin_coroutine() -> list[str]:
        return [
            "%id = call token @llvm.coro.id(i32 64, ptr null, ptr null, ptr null)",
            "%size = call i64 @llvm.coro.size.i64()",
            "%padded = add i64 %size, 63",
            "%rounded = and i64 %padded, -64",
            "%frame = call ptr @aligned_alloc(i64 64, i64 %rounded)",  # the scheduler frees it
            "%coroutine = call ptr @llvm.coro.begin(token %id, ptr %frame)",
            "store ptr %coroutine, ptr %COROUTINE",
        ]

    @staticmethod
    def _end_coroutine() -> list[str]:
        end = "call void @llvm.coro.end(ptr %coroutine, i1 false, token none)"
        return ["br label %suspend", "suspend:", end, "ret ptr %coroutine"]

    def _line(self, site: int, line: str) -> list[str]:
        result = line.partition(" = ")[0]
        if THREAD_ID in line or BLOCK_ID in line:
            field = Thread.NUMBER if THREAD_ID in line else Thread.BLOCK
            return [f"%wide{site} = load i64, ptr %{field.name}", f"{result} = trunc i64 %wide{site} to i32"]
        if BARRIER in line:
            return self._wait(site, site)
        if SHUFFLE in line:
            _, value, source, _ = line[line.index("(") + 1 : -1].split(", ")
            sending = [f"store {value}, ptr %SENT", f"store {source}, ptr %SOURCE"]
            return [*sending, *self._wait(site, -site), f"{result} = load i32, ptr %RECEIVED"]
        address = None if "getelementptr" in line else _ADDRESS.search(line)
        return [line] if address is None else self._access(site, line, address)

    @staticmethod
    def _wait(site: int, code: int) -> list[str]:
        return [
            f"store i64 {code}, ptr %WAIT",
            f"%why{site} = call i8 @llvm.coro.suspend(token none, i1 false)",
            f"switch i8 %why{site}, label %suspend [i8 0, label %after{site}]",
            f"after{site}:",
        ]

    def _access(self, site: int, line: str, address: re.Match[str]) -> list[str]:
        element = _ELEMENT.search(line)
        assert element is not None, f"the emulator cannot check {line}"
        bits = {"float": 32, "double": 64}.get(element[2]) or int(element[2][1:])
        base = address[1]
        while base in self._parents:
            base = self._parents[base]
        room = max(self._sizes[base] - int(element[1] or 1) * bits // 8 + 1, 0)
        limits = f"ptr {base}, i64 {room}, i64 {line.rpartition('align ')[2]}, i64 {site}"
        return [
            f"%safe{site} = call ptr @checked(ptr %thread, ptr {address[1]}, {limits})",
            f"{line[: address.start()]}ptr %safe{site}{line[address.end() :]}",
        ]


# ---------------------------------------------------------------- LLVM

_libraries: list[LoadedCode] = []  # like a driver's modules, they stay loaded


@functools.cache
def _machine() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(host_target().triple)
    cpu, features = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    return target.create_target_machine(cpu, features, opt=0, reloc="pic", codemodel="small")


def _link(text: str, names: list[str], suspends: bool) -> LoadedCode:
    from llvmlite import binding

    with compiler_lock, binding.create_context() as context:
        machine = _machine()
        layout = f'target datalayout = "{machine.target_data}"\ntarget triple = "{machine.triple}"\n'
        with binding.parse_assembly(layout + text, context) as module:
            module.verify()
            if suspends:  # the default pipelines are the only way to LLVM's coroutine passes
                passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(0))
                passes.getModulePassManager().run(module, passes)
            code = ObjectCode(machine.emit_object(module), tuple(names))
        _libraries.append(LoadedCode([code], {"checked": _runtime()["checked"]}))
        return _libraries[-1]


@functools.cache
def _runtime() -> Library:
    return Library([scheduler.checked(), scheduler.run_grid()], host_target())


@functools.cache
def _run_grid() -> Any:
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(_runtime()["run_grid"])
