"""Object code in, machine code that is loaded in this process out."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from graphcell.backend.cpu.objects import ObjectCode, object_code
from graphcell.backend.cpu.target import Target
from graphcell.backend.llvm.functions import Function
from graphcell.backend.llvm.types import I64
from graphcell.backend.llvm.values import Value
from graphcell.backend.locking import compiler_lock

# A linker keeps a few kilobytes for each library that it has ever held, so it is replaced now and then.
_LIBRARIES_PER_LINKER = 64
_library_numbers = itertools.count()


def linked_address(function: Function, name: str) -> Value:
    """An address that differs between processes, so the code leaves it to `LoadedCode`."""
    function.declarations[name] = f"@{name} = external global i8"
    return function.address_of(name).to(I64)


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # The default linker maps code and its constants apart, and aborts if they land more than 2 GiB apart.
    return binding.create_lljit_compiler(use_jit_link=True)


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
        with compiler_lock:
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
        if compiler_lock.acquire(blocking=False):  # its holder may be waiting for this very thread
            try:
                _unload()
            finally:
                compiler_lock.release()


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
