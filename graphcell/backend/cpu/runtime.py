"""Makes a program callable from Python, through native code that is generated once for the process."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from graphcell.backend.cpu import entry, jit, machine
from graphcell.backend.cpu.program import Program
from graphcell.backend.cpu.records import LINK_BYTES, Frame, Instance, Status, read_word
from graphcell.backend.cpu.target import Target
from graphcell.backend.cpu.threads import ThreadPool
from graphcell.backend.llvm.functions import Function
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
    return [*ThreadPool(target).functions(), machine.execute(), *entry.functions()]


@functools.cache
def _method(target: Target) -> int:
    library = jit.Library(runtime_functions(target), target)
    definition = _MethodDefinition(b"run", library["run"], _METH_FASTCALL, None)
    _keep_for_ever((library, definition))  # workers run this code until the process ends
    return ctypes.addressof(definition)


def make_callable(
    program: Program, effects: Effects, kernels: Sequence[KernelReport]
) -> Callable[..., tuple[NDArray, ...]]:
    """The builtin alone keeps alive all that a call needs, and its memory is freed with it."""
    words = np.zeros(len(Instance), np.int64)
    words[Instance.PROGRAM] = program.address
    instance = words.view()
    weakref.finalize(instance, _free_spare_frame, words).atexit = False
    with jit.lock:
        method = _method(program.target)
    return _new_builtin(
        method, (instance, functools.partial(_finish, program, effects), Measurable(words, kernels)), None
    )


def _free_spare_frame(instance: NDArray) -> None:
    if frame := int(instance[Instance.SPARE_FRAME]):
        _free(read_word(frame, Frame.ALLOCATION))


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
