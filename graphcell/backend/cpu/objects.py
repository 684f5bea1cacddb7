"""LLVM IR in, object code out, on several threads where there is much of it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from graphcell.backend.cpu.target import Target
from graphcell.backend.llvm.functions import Function, module_text
from graphcell.backend.locking import compiler_lock

_MOST_THREADS = 4  # more would only wait for the one that writes the IR
_QUEUED_PER_THREAD = 4


@dataclass(frozen=True)
class ObjectCode:
    content: bytes
    exports: tuple[str, ...]
    from_python: tuple[str, ...] = ()  # the functions of Python's C interface that it calls


def object_code(functions: Sequence[Function], target: Target) -> ObjectCode:
    with compiler_lock:
        return _Module(functions, target).finish()


def object_codes(functions: Iterable[Function], target: Target) -> list[ObjectCode]:
    """One for each function. Other threads compile while this one takes the next of the `functions`."""
    is_exiting = not threading.main_thread().is_alive()  # a pool then takes no work
    if target.threads == 1 or is_exiting or _unlocked_emit() is None:
        return [object_code([function], target) for function in functions]

    def finish_oldest() -> ObjectCode:
        module, jobs = pending.popleft()
        wait(jobs)
        return module.finish()

    count, codes = min(target.threads, _MOST_THREADS), []
    pending: deque[tuple[_Module, list[Future[None]]]] = deque()
    with compiler_lock, ThreadPoolExecutor(count, "graphcell-llvm") as pool:
        for function in functions:
            module = _Module([function], target)
            try:
                pending.append((module, [pool.submit(module.emit_unlocked)]))
            except RuntimeError:  # no thread could start
                pool.shutdown()
                pending.append((module, []))
            if len(pending) > _QUEUED_PER_THREAD * count:
                codes.append(finish_oldest())
        return codes + [finish_oldest() for _ in range(len(pending))]


class _Module:
    """Functions on their way through LLVM, in a context of their own."""

    def __init__(self, functions: Sequence[Function], target: Target) -> None:
        from llvmlite import binding

        self._exports = tuple(function.name for function in functions)
        declared = {name for function in functions for name in function.declarations}
        self._from_python = tuple(sorted(name for name in declared if name.startswith("Py")))
        self._target, self._buffer, self._error = target, None, ctypes.c_char_p()
        # A context frees its modules, so the garbage collector must not get to choose which goes first.
        held = contextlib.ExitStack()
        self._close = weakref.finalize(self, held.close)
        self._close.atexit = False
        context = held.enter_context(binding.create_context())
        self._module = held.enter_context(binding.parse_assembly(module_text(functions), context))
        self._module.triple, self._module.data_layout = target.triple, _data_layout(target)
        self._module.verify()

    def emit_unlocked(self) -> None:
        """Nearly all of LLVM's time. Modules that share no context and no machine may do this at once.

        It is one call into LLVM, since after each a thread waits milliseconds for the GIL.
        """
        with _machine(self._target) as machine:
            self._buffer = _unlocked_emit()(machine, self._module, 1, ctypes.byref(self._error))

    def finish(self) -> ObjectCode:
        if self._error:
            raise RuntimeError(f"LLVM could not compile {', '.join(self._exports)}: {self._error.value!r}")
        if self._buffer:
            content = _take(self._buffer)
        else:
            with _machine(self._target) as machine:
                content = machine.emit_object(self._module)
        self._close()
        return ObjectCode(content, self._exports, self._from_python)


@functools.cache
def _unlocked_emit() -> Any:
    """What `emit_object` calls, without the lock that llvmlite takes around every call.

    That is private to llvmlite. This is None for a release in which it looks different.
    """
    from llvmlite.binding import ffi

    with contextlib.suppress(AttributeError):
        emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
        known = ffi.LLVMTargetMachineRef, ffi.LLVMModuleRef, ctypes.c_int, ctypes.POINTER(ctypes.c_char_p)
        if (*emit.argtypes, emit.restype) == (*known, ffi.LLVMMemoryBufferRef):
            return emit
    return None


def _take(buffer: Any) -> bytes:
    from llvmlite.binding.ffi import lib

    content = ctypes.string_at(lib.LLVMPY_GetBufferStart(buffer), lib.LLVMPY_GetBufferSize(buffer))
    lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return content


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
