"""Compiles a graph to something that Python can call, and that runs on one GPU."""

from __future__ import annotations

import functools
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcell.backend.arena import plan_memory
from graphcell.backend.cuda import arrays
from graphcell.backend.cuda.adaptation import LibraryProduct, adapt
from graphcell.backend.cuda.cublas import Gemm, cublas, describe
from graphcell.backend.cuda.device import Device
from graphcell.backend.cuda.driver import CudaError
from graphcell.backend.cuda.program import Program, Stopped
from graphcell.backend.executable import CheckFailed, Executable, KernelReport, require_valid
from graphcell.backend.fingerprints import fingerprint
from graphcell.backend.loops.kernels import Contraction
from graphcell.backend.loops.listing import summary
from graphcell.backend.lowering.graphs import lower
from graphcell.backend.preparation import expand, require_addressable
from graphcell.backend.recent import Recent
from graphcell.backend.schedule import Launch, Schedule, walk
from graphcell.ir.dtypes import DType
from graphcell.ir.graph import Graph, Node, trace
from graphcell.ir.origin import Origin
from graphcell.ir.primitives.contractions import matmul
from graphcell.ir.types import TensorType
from graphcell.ir.values import Array, NDArray

_LANES = 8  # elements in one 32-byte sector of memory


@dataclass(frozen=True)
class _Compiled:
    """What equal graphs share."""

    program: Program
    kernels: tuple[tuple[str, int], ...]  # the summary and the site of each
    arena_bytes: int


_compiled: Recent[_Compiled] = Recent(64 << 20)  # bytes, roughly
_lock = threading.RLock()  # not LLVM's, which a thread that holds a device may wait for


def compile_for_gpu(graph: Graph, updates: Mapping[int, int], gpu: Device) -> Executable:
    """As `compile_graph`, but `run` takes `Array`s as well as NumPy's, and gives `Array`s."""
    require_valid(graph, updates)
    graph = expand(graph)
    may_use_library = os.environ.get("GRAPHCELL_CUBLAS") != "0"
    structure = fingerprint(graph) or object()  # a graph without one is equal to no other
    nodes, key = list(graph.walk()), (structure, frozenset(updates.items()), gpu, may_use_library)
    with _lock:
        compiled = _compiled.get(key)
        if compiled is None:
            require_addressable(graph)
            schedule = lower(graph, updates, _LANES, on_gpu=True)
            schedule = adapt(schedule, nodes, lambda gemm: may_use_library and _library_takes(gpu, gemm))
            compiled = _load(schedule, gpu)
            constants = sum(buffer.nbytes for buffer in schedule.constants)
            _compiled.put(key, compiled, weight=constants + (8 << 10) * (1 + len(compiled.kernels)))
    returned = [type for position, type in enumerate(graph.output_types) if position not in updates]
    effects = {site: node for site, node in enumerate(nodes) if node.primitive.effect}
    run = _callable(compiled.program, graph.input_types, returned, list(updates.values()), effects)
    reports = [
        KernelReport(text, nodes[site].origin if nodes else Origin()) for text, site in compiled.kernels
    ]
    return Executable(run, tuple(reports), compiled.arena_bytes)


def _load(schedule: Schedule, gpu: Device) -> _Compiled:
    plan = plan_memory(schedule)
    launches = [step for step in walk(schedule.steps) if isinstance(step, Launch)]
    library = cublas(gpu) if any(isinstance(step.kernel, LibraryProduct) for step in launches) else None
    with gpu:
        program = Program(schedule, plan, gpu, library)
    return _Compiled(program, tuple((summary(step.kernel), step.site) for step in launches), plan.nbytes)


def _callable(
    program: Program,
    expected: Sequence[TensorType],
    returned: Sequence[TensorType],
    updated: Sequence[int],
    effects: Mapping[int, Node],
) -> Callable[..., Any]:
    gpu, forms = program.device, [(type.dtype.numpy, type.shape) for type in expected]

    def run(*arguments: Array | NDArray) -> tuple[Array, ...]:
        given = [(x.dtype if isinstance(x, np.ndarray) else x.dtype.numpy, x.shape) for x in arguments]
        if given != forms:
            raise TypeError(f"this compiled graph takes {list(expected)}, got {given}")
        inputs = [arrays.resident(gpu, argument) for argument in arguments]
        try:
            with gpu:
                outputs, logs = program.run(inputs)
        except Stopped as stop:
            raise CheckFailed(effects[stop.site]) from None
        for position in updated:
            arrays.write_back(inputs[position], arguments[position])
        for site, logged in logs:
            node = effects[site]
            node.params["emit"](*[flat.reshape(var.shape).copy() for flat, var in zip(logged, node.inputs)])
        return tuple(map(arrays.placed, outputs, returned))

    return run


# ---------------------------------------------------------------- trusting cuBLAS


def _library_takes(gpu: Device, gemm: Gemm) -> bool:
    layout = gemm.left.transposed, gemm.right.transposed
    return cublas(gpu) is not None and _library_agrees(gpu, gemm.dtype, gemm.is_half, *layout)


@functools.cache
def _library_agrees(gpu: Device, dtype: DType, is_half: bool, transpose_a: bool, transpose_b: bool) -> bool:
    """Multiplies small whole numbers both ways, so the results must be equal."""
    shapes = (2, 72, 40) if transpose_a else (2, 40, 72), (2, 56, 72) if transpose_b else (2, 72, 56)
    factors = [np.random.default_rng(0).integers(-8, 9, shape).astype(dtype.numpy) for shape in shapes]
    graph = trace(
        lambda a, b: [matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)],
        [TensorType(dtype, shape) for shape in shapes],
    )
    schedule, type, library = lower(graph, {}, _LANES, on_gpu=True), graph.outputs[0].type, cublas(gpu)
    (kernel,) = (step.kernel for step in schedule.steps if isinstance(step, Launch))
    assert isinstance(kernel, Contraction) and library is not None
    gemm, program = describe(kernel, is_half), _load(schedule, gpu).program
    assert gemm is not None
    operands = [arrays.copied_to(gpu, x) for x in (*factors, np.zeros(type.shape, dtype.numpy))]
    with gpu:
        (ours,), _ = program.run(operands[:2])
        try:
            library.multiply(gemm, *[storage.block.address for storage in operands])
        except CudaError as error:
            problem = str(error)
        else:
            if np.array_equal(ours.read(type), operands[2].read(type)):
                return True
            problem = "its result differs from that of graphcell's own kernel"
    warnings.warn(
        f"cuBLAS is not used for these {dtype.name} products: {problem}.", RuntimeWarning, stacklevel=1
    )
    return False
