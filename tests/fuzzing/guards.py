"""Gives each intermediate buffer memory of its own, full of NaNs, so that an access past its end is caught.

On the CPU that memory touches an unmapped page. The CUDA emulator checks the bounds of every allocation.
"""

import math
import os
from dataclasses import replace

import numpy as np

from graphcell.backend import executable
from graphcell.backend.arena import aligned, plan_memory
from graphcell.backend.cpu import assembly, codegen, compilation
from graphcell.backend.cpu.convention import CpuKernel
from graphcell.backend.cuda import executable as gpu_executable
from graphcell.backend.llvm.numbers import memory_type
from graphcell.backend.llvm.pointers import Pointer
from graphcell.backend.recent import Recent
from graphcell.ir import dtypes
from graphcell.ir.graph import replay, trace
from tests.backend.oracle import fenced


def _without_an_arena(schedule):
    plan = plan_memory(schedule)
    for buffer in plan.offsets:
        if buffer.size and buffer.dtype.kind != "stack":  # a constant is the kind of buffer that lies apart
            schedule.constants[buffer] = fenced(poisoned((buffer.size,), buffer.dtype))
    return replace(plan, offsets={b: at for b, at in plan.offsets.items() if b not in schedule.constants})


def poisoned(shape, dtype):
    array = np.empty(shape, dtype.numpy)
    array.reshape(-1).view(np.uint8)[...] = 1 if dtype.kind == "bool" else 0xFF
    return array


def guard_intermediates(monkeypatch):
    monkeypatch.setattr(executable, "fingerprint", lambda graph: None)  # such a program is for no cache
    monkeypatch.setattr(gpu_executable, "_compiled", Recent(0))
    for module in (compilation, gpu_executable):
        monkeypatch.setattr(module, "plan_memory", _without_an_arena)


def guard_scratch(monkeypatch):
    """The same for each part of a CPU kernel's scratch memory. Threads would share it, so one does all."""
    kept = []

    def reserve(code, buffer):
        kept.append(fenced(poisoned((aligned(buffer.nbytes),), dtypes.uint8)))
        address = code.function.as_value(kept[-1].ctypes.data)
        code.pointers[buffer] = Pointer.to(address, memory_type(buffer.dtype))
        return code.pointers[buffer]

    monkeypatch.setattr(CpuKernel, "reserve", reserve)
    monkeypatch.setattr(assembly, "PARALLEL_WORK", math.inf)
    monkeypatch.setattr(codegen, "cache_key", lambda kernel: os.urandom(16).hex())  # it holds addresses
    monkeypatch.setenv("GRAPHCELL_CACHE_SIZE", "0")


def with_results_as_arguments(graph, arrays, updates):
    """The same graph, arrays and updates, but each result goes into an argument, which has a fence."""
    returned = [position for position in range(len(graph.outputs)) if position not in updates]
    types = [graph.outputs[position].type for position in returned]
    wider = trace(lambda *inputs: replay(graph, inputs[: len(arrays)]), [*graph.input_types, *types])
    more = {position: len(arrays) + k for k, position in enumerate(returned)}
    return wider, [*arrays, *[poisoned(type.shape, type.dtype) for type in types]], updates | more
