"""Compiles kernels to machine code, each distinct one once."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

from graphcell.backend import disk_cache
from graphcell.backend.attention.kernel import Attention
from graphcell.backend.cpu.attention_kernels import emit_attention
from graphcell.backend.cpu.contraction_kernels import emit_contraction
from graphcell.backend.cpu.convention import CpuKernel
from graphcell.backend.cpu.image import KernelCode
from graphcell.backend.cpu.loading import loaded_code
from graphcell.backend.cpu.loop_kernels import emit_loops, emit_repetition, emit_scatter
from graphcell.backend.cpu.objects import object_codes
from graphcell.backend.cpu.target import Target
from graphcell.backend.llvm.functions import Function
from graphcell.backend.locking import compiler_lock
from graphcell.backend.loops.kernels import Contraction, Kernel, Loops, Repetition, Scatter
from graphcell.backend.loops.listing import cache_key


def emit_kernel(name: str, kernel: Kernel, target: Target) -> CpuKernel:
    code = CpuKernel(name, kernel, target)
    if isinstance(kernel, Loops):
        emit_loops(code, kernel)
    elif isinstance(kernel, Contraction):
        emit_contraction(code, kernel)
    elif isinstance(kernel, Repetition):
        emit_repetition(code, kernel)
    elif isinstance(kernel, Attention):
        emit_attention(code, kernel)
    else:
        assert isinstance(kernel, Scatter)
        emit_scatter(code, kernel)
    return code


def compile_kernels(kernels: Sequence[Kernel], target: Target) -> list[KernelCode]:
    setting = target.identity
    names = [f"k{hashlib.sha256((setting + cache_key(kernel)).encode()).hexdigest()}" for kernel in kernels]
    with compiler_lock:
        found: dict[str, Any] = {name: loaded_code(name) or disk_cache.load(name) for name in set(names)}
        missing = {name: kernel for name, kernel in zip(names, kernels) if found[name] is None}
        sizes = []

        def emitted() -> Iterator[Function]:
            for name, kernel in missing.items():
                code = emit_kernel(name, kernel, target)
                sizes.append((code.units, code.scratch_bytes))
                yield code.function

        for name, code, size in zip(missing, object_codes(emitted(), target), sizes):
            found[name] = KernelCode(name, code, *size)
            disk_cache.store(name, found[name])
    return [found[name] for name in names]
