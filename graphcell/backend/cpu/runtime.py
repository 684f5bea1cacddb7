"""Makes a program callable from Python, through native code that is generated once."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from graphcell.backend import disk_cache
from graphcell.backend.cpu import entry, machine, results
from graphcell.backend.cpu.linking import LoadedCode
from graphcell.backend.cpu.objects import object_code
from graphcell.backend.cpu.program import Program
from graphcell.backend.cpu.records import LINK_BYTES, Frame, Instance, Status, read_word
from graphcell.backend.cpu.target import Target
from graphcell.backend.cpu.threads import ThreadPool, new_pool
from graphcell.backend.llvm.functions import Function
from graphcell.backend.locking import compiler_lock
from graphcell.backend.measuring import KernelReport, Measurable
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray

_METH_FASTCALL = 0x80
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))
_keep_for_ever = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))


class Effects(Protocol):
    """The Python side of a program's checks and logs, by site."""

    def failure(self, site: int) -> Exception: ...
    def logged_types(self, site: int) -> Sequence[TensorType]: ...
    def emit(self, site: int, arrays: Sequence[NDArray]) -> None: ...


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def runtime_functions(target: Target) -> list[Function]:
    return [*ThreadPool(target).functions(), machine.execute(), *results.functions(), *entry.functions()]


@functools.cache
def _runtime(target: Target) -> tuple[int, results.Allocator]:
    """The address of the builtin's definition, and the allocator of its large results."""
    key = f"runtime {target.identity}"
    if (code := disk_cache.load(key)) is None:
        code = object_code(runtime_functions(target), target)
        disk_cache.store(key, code)
    allocator = results.Allocator()
    addresses = {"pool": new_pool(target), "allocator": id(allocator.capsule), **entry.addresses()}
    library = LoadedCode([code], addresses)
    allocator.bind(library)
    definition = _MethodDefinition(b"run", library["run"], _METH_FASTCALL, None)
    _keep_for_ever((library, definition, allocator))  # workers run this code until the process ends
    return ctypes.addressof(definition), allocator


def make_callable(
    program: Program, effects: Effects, kernels: Sequence[KernelReport]
) -> Callable[..., tuple[NDArray, ...]]:
    """The builtin alone keeps alive all that a call needs, and its memory is freed with it."""
    words = np.zeros(len(Instance), np.int64)
    words[Instance.PROGRAM] = program.address
    instance = words.view()
    with compiler_lock:
        method, allocator = _runtime(program.target)
    weakref.finalize(instance, _free_spare_memory, words, allocator).atexit = False
    return _new_builtin(
        method, (instance, functools.partial(_finish, program, effects), Measurable(words, kernels)), None
    )


def _free_spare_memory(instance: NDArray, allocator: results.Allocator) -> None:
    """Other executables soon replace the spare results that they lose here."""
    allocator.drop_spare()
    if frame := int(instance[Instance.SPARE_FRAME]):
        _free(results.allocation_of(frame))


def _finish(program: Program, effects: Effects, frame: int) -> None:
    status, detail = read_word(frame, Frame.STATUS), read_word(frame, Frame.DETAIL)
    if status == Status.CHECK_FAILED:
        raise effects.failure(detail)
    if status == Status.NO_MEMORY:
        raise MemoryError("a compiled loop ran out of memory for the values that it saves")
    if status == Status.BAD_ARGUMENT and detail < 0:
        raise TypeError(f"this compiled graph takes {len(program.input_types)} arrays")
    if status == Status.BAD_ARGUMENT:
        raise TypeError(
            f"argument {detail} of this compiled graph must be an aligned, C-contiguous NumPy array of "
            f"{program.input_types[detail]}, and writable if the graph updates it"
        )
    for site, arrays in reversed(_logged(effects, read_word(frame, Frame.LOG))):
        effects.emit(site, arrays)


def _logged(effects: Effects, link: int) -> list[tuple[int, list[Any]]]:
    """The entries of the log stack, newest first."""
    entries = []
    while link:
        site, link = read_word(link + LINK_BYTES), read_word(link)
        arrays = []
        for type in reversed(effects.logged_types(site)):
            arrays.append(np.empty(type.shape, type.dtype.numpy))
            ctypes.memmove(arrays[-1].ctypes.data, link + LINK_BYTES, type.nbytes)
            link = read_word(link)
        entries.append((site, arrays[::-1]))
    return entries
