"""Compiles kernels to PTX, each distinct one once for the process."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphcell.backend.cuda.adaptation import UnorderedScatter
from graphcell.backend.cuda.contraction_kernels import emit_contraction
from graphcell.backend.cuda.map_kernels import emit_map, emit_ordered_scatter, emit_unordered_scatter
from graphcell.backend.cuda.row_kernels import emit_rows
from graphcell.backend.cuda.threads import GpuKernel
from graphcell.backend.locking import compiler_lock
from graphcell.backend.loops.kernels import Contraction, Kernel, Loops, Scatter
from graphcell.backend.loops.listing import cache_key, kind_of

# The driver compiles PTX for any later architecture, and these kernels need nothing newer.
OLDEST_CAPABILITY = (7, 0)
IR_PREFIX = "// ir: "
_TRIPLE = "nvptx64-nvidia-cuda"


@dataclass(frozen=True)
class CompiledKernel:
    name: str
    blocks: int
    threads: int
    image: bytes  # of the module that has it


_compiled: dict[str, CompiledKernel] = {}


def emit_kernel(name: str, kernel: Kernel) -> GpuKernel:
    code = GpuKernel(name, kernel.reads, kernel.writes)
    if isinstance(kernel, Contraction):
        emit_contraction(code, kernel)
    elif isinstance(kernel, UnorderedScatter):
        emit_unordered_scatter(code, kernel)
    elif isinstance(kernel, Scatter):
        emit_ordered_scatter(code, kernel)
    elif isinstance(kernel, Loops) and any(stage.sweeps for stage in kernel.stages):
        emit_rows(code, kernel)
    else:
        emit_map(code, kernel)
    return code


def compile_kernels(kernels: Sequence[Kernel]) -> list[CompiledKernel]:
    names = [f"{kind_of(k)}_{hashlib.sha256(cache_key(k).encode()).hexdigest()[:24]}" for k in kernels]
    with compiler_lock:
        missing = {name: kernel for name, kernel in zip(names, kernels) if name not in _compiled}
        codes = {name: emit_kernel(name, kernel) for name, kernel in missing.items()}
        if codes:
            image = module_image(list(codes.values()))
            _compiled.update({n: CompiledKernel(n, c.blocks, c.threads, image) for n, c in codes.items()})
    return [_compiled[name] for name in names]


@functools.cache
def _machine() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    architecture = "sm_{}{}".format(*OLDEST_CAPABILITY)
    return binding.Target.from_triple(_TRIPLE).create_target_machine(architecture, "+ptx70", opt=2)


@functools.cache
def _passes() -> Any:
    """One for the process, because llvmlite never frees it. These passes save a kernel some registers."""
    from llvmlite import binding

    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes


def module_image(codes: Sequence[GpuKernel]) -> bytes:
    """PTX, followed by the LLVM IR that it came from as comments."""
    from llvmlite import binding

    declarations = {text for code in codes for text in code.function.declarations.values()}
    source = "\n".join([*sorted(declarations), *[code.text() for code in codes]])
    with compiler_lock, binding.create_context() as context:
        machine = _machine()
        layout = f'target datalayout = "{machine.target_data}"\ntarget triple = "{_TRIPLE}"\n'
        with binding.parse_assembly(layout + source, context) as module:
            module.verify()
            # A builder keeps pointers into the run that it served, so it cannot serve another.
            with binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(2)) as builder:
                _passes().run(module, builder)
            ptx = machine.emit_assembly(module)
    return (ptx + "".join(f"{IR_PREFIX}{line}\n" for line in source.splitlines())).encode()
