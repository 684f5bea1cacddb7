"""The emulator is strict where a GPU is. These kernels are written by hand, most with a fault."""

import os
import subprocess
import sys

import numpy as np
import pytest

from graphcell.backend.cuda import codegen
from graphcell.backend.cuda.arrays import copied_to
from graphcell.backend.cuda.device import device
from graphcell.backend.cuda.driver import CudaError
from graphcell.backend.cuda.threads import GpuKernel
from graphcell.backend.llvm.types import F32
from graphcell.backend.loops.expressions import Buffer
from graphcell.ir import dtypes
from graphcell.ir.types import TensorType

pytestmark = pytest.mark.usefixtures("emulator")
THREADS = 64
ROW = TensorType(dtypes.float32, (THREADS,))


@pytest.fixture
def launch(gpu):
    """launch(body) runs body(code, result, thread) in one block, and gives the result."""

    def run(body, threads=THREADS, blocks=1, shift=0):
        buffer = Buffer(dtypes.float32, THREADS)
        code = GpuKernel("by_hand", [], [buffer])
        _, thread = code.grid([1], THREADS)
        body(code, code.pointers[buffer], code.value(thread))
        kernel = codegen.CompiledKernel("by_hand", blocks, threads, codegen.module_image([code]))
        storage = copied_to(gpu, np.zeros(THREADS, np.float32))
        address = np.array([storage.block.address + shift], np.uint64)
        table = np.array([address.ctypes.data], np.uint64)
        with gpu:
            shape = (blocks, 1, 1, threads, 1, 1)
            gpu.cuda.cuLaunchKernel(gpu.function(kernel), *shape, 0, gpu.stream, table.ctypes.data, 0)
        return storage.read(ROW)

    return run


@pytest.fixture(autouse=True, scope="module")
def every_kernel_assembles():
    """Some of these are meant not to."""


def passing_down(with_barrier):
    """Each thread reads what the thread 32 below it, if there is one, has put in shared memory."""

    def body(code, result, thread):
        shared = code.shared(F32, THREADS)
        shared[thread] = thread.to(F32)
        if with_barrier:
            code.barrier()
        result[thread] = code.shuffle(shared[thread & 31], thread)

    return body


@pytest.mark.parametrize("reverse", "01")
def test_reversing_the_threads_exposes_a_missing_barrier(launch, monkeypatch, reverse):
    monkeypatch.setenv("GRAPHCELL_CUDA_EMULATOR_REVERSED", reverse)
    expected = [*range(32), *range(32)]
    assert launch(passing_down(with_barrier=True)).tolist() == expected
    racy = launch(passing_down(with_barrier=False))
    assert np.isnan(racy[32:]).all() if reverse == "1" else racy.tolist() == expected


@pytest.mark.parametrize("offset", [1, -1])
def test_a_store_one_element_outside_its_buffer_is_caught(launch, offset):
    def body(code, result, thread):
        result[thread + offset] = thread.to(F32)

    culprit, byte = (63, 256) if offset == 1 else (0, -4)
    with pytest.raises(
        CudaError, match=f"ILLEGAL_ADDRESS: thread {culprit} .* out of bounds, to byte {byte} .*store"
    ):
        launch(body)


def test_a_load_outside_shared_memory_is_caught(launch):
    def body(code, result, thread):
        result[thread] = code.shared(F32, THREADS - 1)[thread]

    with pytest.raises(CudaError, match="out of bounds.*load"):
        launch(body)


def test_a_misaligned_vector_is_caught(launch):
    def body(code, result, thread):
        code.function.emit(f"store <4 x float> zeroinitializer, {(result + (thread & 1)).address}, align 16")

    with pytest.raises(CudaError, match="misaligned access, at byte 4"):
        launch(body)


@pytest.mark.parametrize(("wait", "limit"), [("barrier", 32), ("barrier", 7), ("shuffle", 40)])
def test_a_wait_that_only_some_threads_reach_is_caught(launch, wait, limit):
    def body(code, result, thread):
        with code.function.if_(thread < limit):
            code.barrier() if wait == "barrier" else code.shuffle(thread, thread)

    with pytest.raises(CudaError, match=f"is not at the {wait}"):
        launch(body)


@pytest.mark.parametrize("limits", [{"threads": 65}, {"threads": 0}, {"blocks": 2**31}], ids=str)
def test_launch_limits_hold(launch, limits):
    with pytest.raises(CudaError, match="cuLaunchKernel failed with CUDA_ERROR_INVALID_VALUE"):
        launch(lambda *_: None, **limits)


def test_the_limit_on_shared_memory_holds(launch):
    with pytest.raises(CudaError, match="too much shared memory"):
        launch(lambda code, *_: code.shared(F32, 12 * 1024 + 1))


def test_an_argument_must_lie_in_device_memory(launch):
    with pytest.raises(CudaError, match="not in one allocation"):
        launch(lambda *_: None, shift=448)


def test_device_memory_starts_poisoned_and_belongs_to_one_device(gpu):
    with gpu:
        address = gpu.cuda.cuMemAlloc(ROW.nbytes)
        assert np.isnan(gpu.download(address, ROW)).all()
        with device(1) as other, pytest.raises(CudaError, match="not in one allocation of this device"):
            other.download(address, ROW)
        gpu.cuda.cuMemFree(address)
    with pytest.raises(CudaError, match="no current context"):
        gpu.cuda.cuMemAlloc(4)


def test_the_host_sees_nothing_before_it_waits(gpu):
    storage, found = copied_to(gpu, np.ones(THREADS, np.float32)), np.zeros(THREADS, np.float32)
    with gpu:
        gpu.start_download(storage.block.address, found)
        assert not found.any()
        gpu.synchronize()
    assert found.all()


def test_it_is_used_only_when_asked_for():
    script = "import sys, graphcell; graphcell.is_compiled_with_cuda(); print(*sys.modules)"
    environment = {name: value for name, value in os.environ.items() if name != "GRAPHCELL_CUDA_EMULATOR"}
    loaded = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert "cuda.driver" in loaded and "emulator" not in loaded
