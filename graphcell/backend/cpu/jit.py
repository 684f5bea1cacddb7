"""LLVM IR in, machine code loaded in this process out."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from graphcell.backend.cpu.target import Target
from graphcell.backend.llvm.functions import Function, module_text
from graphcell.backend.llvm.types import I64
from graphcell.backend.llvm.values import Value

# A linker keeps a few kilobytes for each library that it has ever held, so it is replaced now and then.
_LIBRARIES_PER_LINKER = 64
_MOST_THREADS = 4  # more would only wait for the one that writes the IR
_library_numbers = itertools.count()

# Held around every use of LLVM and across a fork, so that no child inherits LLVM in the middle of a call.
# A fork takes locks in the reverse order of their registration, and whoever holds this one needs that of
# ThreadPoolExecutor. So that class must have been imported by now.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


@dataclass(frozen=True)
class ObjectCode:
    content: bytes
    exports: tuple[str, ...]
    from_python: tuple[str, ...]  # the functions of Python's C interface that it calls


def identity(target: Target) -> str:
    """The same in every process that has this target."""
    return repr(vars(target) | {"features": sorted(target.features)})


def linked_address(function: Function, name: str) -> Value:
    """An address that differs between processes, so the code leaves it to `LoadedCode`."""
    function.declarations[name] = f"@{name} = external global i8"
    return function.address_of(name).to(I64)


# ---------------------------------------------------------------- compiling


_idle_machines: defaultdict[Target, list[Any]] = defaultdict(list)


@contextlib.contextmanager
def _machine(target: Target) -> Iterator[Any]:
    """One that no other thread is using."""
    idle = _idle_machines[target]
    try:
        machine = idle.pop()
    except IndexError:
        machine = _new_machine(target)
    yield machine
    idle.append(machine)


@functools.cache
def _data_layout(target: Target) -> str:
    """The first thing that compiling for a target needs."""
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    with _machine(target) as machine:
        return str(machine.target_data)


def _new_machine(target: Target) -> Any:
    from llvmlite import binding

    features = ",".join(f"+{feature}" for feature in sorted(target.features))
    if target.is_x86:  # a virtual machine may hide some of what its processor's name implies
        implied = ("avx", "avx2", "fma", "avx512f")
        features += "".join(f",-{feature}" for feature in implied if feature not in target.features)
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small"
    )


class _Module:
    """Functions on their way through LLVM, in a context of their own."""

    def __init__(self, functions: Sequence[Function], target: Target) -> None:
        from llvmlite import binding

        self._exports = tuple(function.name for function in functions)
        declared = {name for function in functions for name in function.declarations}
        self._from_python = tuple(sorted(name for name in declared if name.startswith("Py")))
        self._target, self._content, self._error = target, None, binding.ffi.OutputString()
        self._module = binding.parse_assembly(module_text(functions), binding.create_context())
        self._module.triple, self._module.data_layout = target.triple, _data_layout(target)
        self._module.verify()

    def emit(self) -> None:
        """Nearly all of LLVM's time. Modules that share no context and no machine may do this at once."""
        from llvmlite.binding import ffi

        locked = ffi.lib.LLVMPY_TargetMachineEmitToMemory  # llvmlite takes one lock around every call
        with _machine(self._target) as machine:
            self._content = getattr(locked, "_cfn", locked)(machine, self._module, 1, self._error)

    def finish(self) -> ObjectCode:
        from llvmlite.binding import ffi

        if self._content is None:  # no other thread has done it
            self.emit()
        context = self._module._context
        self._module.close()
        context.close()
        if not self._content:
            raise RuntimeError(f"LLVM could not compile {', '.join(self._exports)}: {self._error}")
        start, size = (
            ffi.lib.LLVMPY_GetBufferStart(self._content),
            ffi.lib.LLVMPY_GetBufferSize(self._content),
        )
        content = ctypes.string_at(start, size)
        ffi.lib.LLVMPY_DisposeMemoryBuffer(self._content)
        return ObjectCode(content, self._exports, self._from_python)


def object_code(functions: Sequence[Function], target: Target) -> ObjectCode:
    with lock:
        return _Module(functions, target).finish()


def object_codes(functions: Iterable[Function], target: Target) -> list[ObjectCode]:
    """One for each function. Other threads compile while this one takes the next of the `functions`."""
    if target.threads == 1 or not threading.main_thread().is_alive():  # a pool takes no work during exit
        return [object_code([function], target) for function in functions]

    def finish_oldest() -> ObjectCode:
        module, jobs = pending.popleft()
        wait(jobs)
        return module.finish()

    count, codes = min(target.threads, _MOST_THREADS), []
    pending: deque[tuple[_Module, list[Any]]] = deque()
    with lock, ThreadPoolExecutor(count, "graphcell-llvm") as pool:
        for function in functions:
            module = _Module([function], target)
            try:
                pending.append((module, [pool.submit(module.emit)]))
            except RuntimeError:  # no thread could start
                pool.shutdown()
                pending.append((module, []))
            if len(pending) > 4 * count:
                codes.append(finish_oldest())
        return codes + [finish_oldest() for _ in range(len(pending))]


# ---------------------------------------------------------------- loading


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.create_lljit_compiler()


class LoadedCode:
    """Machine code that stays loaded for as long as this object lives."""

    def __init__(
        self, codes: Sequence[ObjectCode], addresses: Mapping[str, int] = MappingProxyType({})
    ) -> None:
        """`addresses` has those that the code asked for with `linked_address`."""
        from llvmlite import binding

        builder = binding.JITLibraryBuilder().add_current_process()
        for code in codes:
            builder.add_object_img(code.content)
            for name in code.exports:
                builder.export_symbol(name)
            for name in code.from_python:
                builder.import_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
        for name, address in addresses.items():
            builder.import_symbol(name, address)
        with lock:
            _unload()
            self._number = number = next(_library_numbers)
            linker = _linker(number // _LIBRARIES_PER_LINKER)
            _loaded[number] = builder.link(linker, f"library{number}"), linker

    def __getitem__(self, name: str) -> int:
        """The address of a function."""
        return _loaded[self._number][0][name]

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing() or not hasattr(self, "_number"):
            return
        _unused.append(self._number)
        if lock.acquire(blocking=False):  # its holder may be waiting for this very thread
            try:
                _unload()
            finally:
                lock.release()


class Library(LoadedCode):
    """Functions, compiled and loaded."""

    def __init__(self, functions: Sequence[Function], target: Target) -> None:
        super().__init__([object_code(functions, target)])


def _unload() -> None:
    while _unused:
        with contextlib.suppress(KeyError):  # it never linked
            tracker, _linker_of_it = _loaded.pop(_unused.pop())
            tracker.close()


# Each library's tracker and linker. The garbage collector may finalise objects in any order; from here it
# cannot reach a linker before that linker's libraries.
_loaded: dict[int, tuple[Any, Any]] = {}
_unused: list[int] = []
