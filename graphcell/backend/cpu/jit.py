"""LLVM IR in, machine code loaded in this process out."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from graphcell.backend.cpu.target import Target
from graphcell.backend.llvm.functions import Function, module_text

# A linker keeps a few kilobytes for each library that it has ever held, so it is replaced now and then.
_LIBRARIES_PER_LINKER = 64
_library_numbers = itertools.count()

# Held around every use of LLVM and across a fork, so that no child inherits LLVM in the middle of a call.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


@functools.cache
def _machine(target: Target) -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in sorted(target.features))
    if target.is_x86:  # a virtual machine may hide some of what its processor's name implies
        implied = ("avx", "avx2", "fma", "avx512f")
        features += "".join(f",-{feature}" for feature in implied if feature not in target.features)
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small"
    )


def object_code(functions: Sequence[Function], target: Target) -> bytes:
    from llvmlite import binding

    with lock:
        machine = _machine(target)
        with (
            binding.create_context() as context,
            binding.parse_assembly(module_text(functions), context) as module,
        ):
            module.triple, module.data_layout = target.triple, str(machine.target_data)
            module.verify()
            passes = binding.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.run(
                module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(1))
            )
            return machine.emit_object(module)


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    from llvmlite import binding

    return binding.create_lljit_compiler()


class Library:
    """Machine code that stays loaded for as long as this object lives."""

    def __init__(self, functions: Sequence[Function], target: Target) -> None:
        from llvmlite import binding

        builder = binding.JITLibraryBuilder().add_object_img(object_code(functions, target))
        builder.add_current_process()
        for function in functions:
            builder.export_symbol(function.name)
        for name in {
            name for function in functions for name in function.declarations if name.startswith("Py")
        }:
            builder.import_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
        with lock:
            number = next(_library_numbers)
            linker = _linker(number // _LIBRARIES_PER_LINKER)
            self._tracker = builder.link(linker, f"library{number}")
            _linkers[id(self)] = linker

    def __getitem__(self, name: str) -> int:
        """The address of a function."""
        return self._tracker[name]

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing() and id(self) in _linkers:
            with lock:
                self._tracker.close()
                del _linkers[id(self)]


# Each live library's linker. The garbage collector may finalise objects in any order; from here it cannot
# reach a linker before that linker's libraries.
_linkers: dict[int, Any] = {}
