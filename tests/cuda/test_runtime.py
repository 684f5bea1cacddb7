"""Memory, errors, threads, cuBLAS, NVIDIA's bindings and `python -m graphcell info`."""

import gc as garbage
import importlib.util
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, ops
from graphcell.backend.cuda import adaptation, codegen, driver, executable
from graphcell.backend.cuda.cublas import Cublas, cublas
from graphcell.backend.recent import Recent
from tests.backend.oracle import assert_close, sample


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_freed_memory_is_used_again(gpu):
    x = gc.to_tensor(np.ones(1 << 16, np.float32), place="gpu") + 1 + 1
    reserved = gpu.memory.reserved_bytes
    for _ in range(20):
        x = x + 1
    assert (gpu.memory.reserved_bytes, x.asnumpy()[-1]) == (reserved, 23)


def test_running_out_of_memory_is_a_clear_error_that_does_no_harm(gpu):
    x = gc.to_tensor([1.0], place="gpu")
    with pytest.raises(MemoryError, match=r"GPU 0 \(.*\) is out of memory: 524,288.0 MiB more are needed"):
        x.broadcast_to((1 << 37,))
    assert (x + 1).tolist() == [2]


def test_cached_memory_is_given_back_before_max_device_memory_is_passed(gpu):
    with gpu:
        garbage.collect()
        gpu.memory.release_spare()
    gc.set_context(max_device_memory=f"{(gpu.memory.reserved_bytes + (5 << 20)) / 2**30:.6f}GB")
    try:
        for mebibytes in (3, 4, 2):
            assert Tensor(np.ones(mebibytes << 20, np.int8)).to("gpu").asnumpy().all()
        with pytest.raises(MemoryError, match="out of memory"):
            Tensor(np.ones(6 << 20, np.int8)).to("gpu")
    finally:
        gc.set_context(max_device_memory="1024GB")


def test_cached_memory_is_given_back_to_make_room_for_code(emulator, gpu):
    x = gc.to_tensor(np.ones((7, 1, 13), np.float32), place="gpu")
    with gpu:
        gpu.memory.take(1 << 20)
    memory = emulator.memories[0]
    taken, memory.free_bytes = memory.free_bytes, 0
    try:
        assert (x * x).asnumpy().all()
    finally:
        memory.free_bytes += taken


def test_ctrl_c_leaves_no_update_half_applied(gpu, gpu_target, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    weights = [gc.Parameter(Tensor(np.zeros(n, np.float32))) for n in (2, 3)]
    launch, launches = gpu.cuda.cuLaunchKernel, itertools.count()

    def interrupted(*arguments):
        launch(*arguments)
        if next(launches) == 0:
            signal.raise_signal(signal.SIGINT)

    def update():
        for weight in weights:
            ops.assign_add(weight, 1.0)

    monkeypatch.setattr(gpu.cuda, "cuLaunchKernel", interrupted)
    monkeypatch.setattr(executable, "_compiled", Recent(0))
    with pytest.raises(KeyboardInterrupt):
        gc.jit(update, strict=True)()
    assert [w.tolist() for w in weights] == [[1, 1], [1, 1, 1]]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_why_it_has_no_gpu():
    x, (reading, writing) = gc.to_tensor([1.0], place="gpu"), os.pipe()
    if (child := os.fork()) == 0:
        try:
            for use in (x.asnumpy, lambda: x + 1, lambda: Tensor(1).to("gpu")):
                with pytest.raises(RuntimeError, match="before this process was forked.*spawn"):
                    use()
            os.write(writing, b"refused")
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        assert pipe.read() == "refused"
    os.waitpid(child, 0)
    assert (x + 1).tolist() == [2]


def test_eager_operators_compile_once_whatever_the_numbers(gpu_target, monkeypatch):
    x = Tensor(np.ones((3, 11), np.float32))
    (x * 1.5).sum()
    monkeypatch.setattr(codegen, "emit_kernel", None)
    assert [float((x * k).sum()) for k in (2.0, 3.0)] == [66, 99]


def test_threads_may_share_a_compiled_function(gpu_target):
    function, start = gc.jit(lambda x: ops.softmax(x).sum() + x.sum(), strict=True), threading.Barrier(4)

    def work(k):
        start.wait()
        return [round(float(function(Tensor(np.full(50, k + i, np.float32))))) for i in range(20)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[1 + 50 * (k + i) for i in range(20)] for k in range(4)]


@pytest.mark.filterwarnings("ignore:device_num is 2")
def test_a_net_for_several_devices_is_refused(gpu_target):
    gc.set_auto_parallel_context(parallel_mode="semi_auto_parallel", device_num=2)
    try:
        with pytest.raises(NotImplementedError, match="only on the CPU"):
            gc.nn.Dense(2, 2).set_auto_parallel()(Tensor(np.ones((4, 2), np.float32)))
    finally:
        gc.reset_auto_parallel_context()


# ---------------------------------------------------------------- a machine that lacks something


def failing(code):
    return types.SimpleNamespace(
        cuInit=lambda flags: (code,),
        cuGetErrorName=lambda code: (0, b"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
        cuGetErrorString=lambda code: (1, None),
    )


@pytest.mark.parametrize(
    ("api", "reason"),
    [
        (failing(100), "the NVIDIA driver finds no GPU"),
        (failing(803), r"does not start \(cuInit failed with CUDA_ERROR_SYSTEM_DRIVER_MISMATCH\)"),
    ],
)
def test_a_driver_that_does_not_start_is_named_as_the_reason(monkeypatch, api, reason):
    with monkeypatch.context() as patch:
        patch.setattr(driver, "_load", lambda emulated: driver.started(api))
        assert not gc.is_compiled_with_cuda()
        for use in (lambda: Tensor(1).to("gpu"), lambda: gc.set_context(device_target="GPU")):
            with pytest.raises(RuntimeError, match=reason):
                use()


def test_missing_bindings_are_named_as_the_reason(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    assert 'pip install ".[cuda]"' in driver._load.__wrapped__(False)


def test_info_tests_each_device(gpu):
    done = python("-m", "graphcell", "info")
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"GPU 0: {gpu.name}" in done.stdout
    assert done.stdout.count("self-test passed") == 1 + gpu.cuda.cuDeviceGetCount()


def test_info_says_why_there_is_no_gpu():
    done = python("-m", "graphcell", "info", GRAPHCELL_CUDA_EMULATOR="0", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0 and "GPU: none, because" in done.stdout
    assert "NVIDIA driver" in done.stdout or "cuda-bindings is not installed" in done.stdout


@pytest.mark.skipif(
    not (shutil.which("cc") and importlib.util.find_spec("cuda")), reason="needs cc and the bindings"
)
def test_the_real_bindings_accept_every_call(emulator):
    done = python("-m", "tests.cuda.fake_libcuda", GRAPHCELL_CUDA_EMULATOR="0")
    assert (done.returncode, done.stdout) == (0, "not called: []\n"), done.stderr


@pytest.mark.peers
def test_the_benchmark_agrees_with_pytorch_in_a_rehearsal(emulator):
    done = python("-m", "benchmarks.gpu")
    assert done.returncode == 0, done.stderr
    assert "say nothing about any GPU" in done.stdout and done.stdout.count("target, ") == 6


# ---------------------------------------------------------------- cuBLAS


@pytest.fixture
def library_calls(gpu, gpu_target, monkeypatch):
    """Even small products go to cuBLAS. Gives the list of those that do."""
    if cublas(gpu) is None:
        pytest.skip("cuBLAS is not installed")
    calls, multiply = [], Cublas.multiply
    monkeypatch.setattr(adaptation, "LIBRARY_WORK", 1)
    monkeypatch.setattr(executable, "_compiled", Recent(1 << 30))
    monkeypatch.setattr(
        Cublas, "multiply", lambda self, gemm, *xs: calls.append(gemm) or multiply(self, gemm, *xs)
    )
    executable._library_agrees.cache_clear()
    yield calls
    executable._library_agrees.cache_clear()


@pytest.mark.parametrize("dtype", [gc.float16, gc.bfloat16, gc.float32, gc.float64], ids=str)
def test_cublas_multiplies_in_every_layout(library_calls, dtype):
    for flips in itertools.product([False, True], repeat=2):
        a, b = sample((3, 21, 17) if flips[0] else (3, 17, 21), dtype), sample((3, 21, 21), dtype, seed=1)
        found = gc.jit(ops.BatchMatMul(*flips), strict=True)(Tensor(a), Tensor(b))
        left, right = ((x.swapaxes(1, 2) if flip else x).astype(np.float64) for x, flip in zip((a, b), flips))
        assert_close(found.asnumpy(), (left @ right).astype(dtype.numpy))
        assert (library_calls[-1].extents, library_calls[-1].is_half) == (
            (3, 17, 21, 21),
            dtype.itemsize == 2,
        )


def test_cublas_reads_slices_and_its_epilogue_updates_in_place(library_calls):
    a, b, w = sample((30, 40)), sample((25, 50)), sample((20, 28))
    weight = gc.Parameter(Tensor(w))
    gc.jit(lambda a, b: ops.assign_sub(weight, (a[5:25, 3:28] @ b[:, 2:30]).tanh()), strict=True)(
        Tensor(a), Tensor(b)
    )
    assert_close(weight.asnumpy(), w - np.tanh(a[5:25, 3:28] @ b[:, 2:30]))
    assert library_calls[-1].extents == (1, 20, 28, 25)


def test_cublas_is_dropped_if_it_disagrees_with_our_own_kernel(library_calls, monkeypatch):
    monkeypatch.setattr(Cublas, "multiply", lambda *_: None)
    a = sample((24, 24))
    with pytest.warns(RuntimeWarning, match="cuBLAS is not used .* differs"):
        assert_close(gc.jit(lambda a: a @ a)(Tensor(a)).asnumpy(), a @ a)


def test_cublas_can_be_turned_off(library_calls, monkeypatch):
    monkeypatch.setenv("GRAPHCELL_CUBLAS", "0")
    a = sample((24, 24))
    assert_close(gc.jit(lambda a: a @ a)(Tensor(a)).asnumpy(), a @ a)
    assert not library_calls
