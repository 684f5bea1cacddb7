"""Compiles kernels to machine code, each distinct one once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphcell.backend.attention.kernel import Attention
from graphcell.backend.cpu import jit
from graphcell.backend.cpu.attention_kernels import emit_attention
from graphcell.backend.cpu.contraction_kernels import emit_contraction
from graphcell.backend.cpu.convention import CpuKernel
from graphcell.backend.cpu.loop_kernels import emit_loops, emit_scatter
from graphcell.backend.cpu.target import Target
from graphcell.backend.loops.kernels import Contraction, Kernel, Loops, Scatter
from graphcell.backend.loops.listing import listing
from graphcell.backend.recent import Recent


@dataclass(frozen=True)
class CompiledKernel:
    address: int
    units: int
    scratch_bytes: int
    library: jit.Library  # keeps the code loaded


_compiled: Recent[CompiledKernel] = Recent(1024)


def emit_kernel(name: str, kernel: Kernel, target: Target) -> CpuKernel:
    code = CpuKernel(name, kernel, target)
    if isinstance(kernel, Loops):
        emit_loops(code, kernel)
    elif isinstance(kernel, Contraction):
        emit_contraction(code, kernel)
    elif isinstance(kernel, Attention):
        emit_attention(code, kernel)
    else:
        assert isinstance(kernel, Scatter)
        emit_scatter(code, kernel)
    return code


def compile_kernels(kernels: Sequence[Kernel], target: Target) -> list[CompiledKernel]:
    keys = [(listing(kernel), target) for kernel in kernels]
    with jit.lock:
        found = {key: compiled for key in keys if (compiled := _compiled.get(key))}
        missing = {key: kernel for key, kernel in zip(keys, kernels) if key not in found}
        codes = [emit_kernel(f"kernel{i}", kernel, target) for i, kernel in enumerate(missing.values())]
        if codes:
            library = jit.Library([code.function for code in codes], target)
        for key, code in zip(missing, codes):
            found[key] = CompiledKernel(library[code.function.name], code.units, code.scratch_bytes, library)
            _compiled.put(key, found[key])
    return [found[key] for key in keys]
