"""These tests run on the emulator, or with GRAPHCELL_TEST_GPU=1 on a real GPU.

With GRAPHCELL_TEST_PTX=1 the emulator interprets each kernel's PTX.
"""

import os
import zlib

import pytest

import graphcell as gc
from graphcell.backend.cuda import codegen
from graphcell.backend.cuda.device import device
from graphcell.backend.cuda.emulator import driver
from tests.cuda import ptx_interpreter, ptxas
from tests.tensor.conftest import eager_mode, run  # noqa: F401

ON_HARDWARE = os.environ.get("GRAPHCELL_TEST_GPU") == "1"


@pytest.fixture(autouse=True)
def gpu(monkeypatch, request):
    """GPU 0. The emulator runs the threads of half of the tests in reverse order."""
    monkeypatch.setenv("GRAPHCELL_CUDA_EMULATOR", "0" if ON_HARDWARE else "1")
    monkeypatch.setenv("GRAPHCELL_CUDA_EMULATOR_REVERSED", str(zlib.crc32(request.node.name.encode()) % 2))
    if os.environ.get("GRAPHCELL_TEST_PTX") == "1":
        monkeypatch.setattr(driver, "translate", ptx_interpreter.interpret)
    first = device(0)
    yield first
    with first:
        first.synchronize()  # so that a fault fails the test that caused it


@pytest.fixture
def emulator(gpu):
    if ON_HARDWARE:
        pytest.skip("it tests the emulator, or needs its control")
    return gpu.cuda.api


@pytest.fixture
def second_gpu(gpu):
    if gpu.cuda.cuDeviceGetCount() < 2:
        pytest.skip("it needs two GPUs")


@pytest.fixture
def gpu_target(gpu):
    gc.set_context(device_target="GPU")
    yield
    gc.set_context(device_target="CPU", device_id=0)


@pytest.fixture(autouse=True, scope="module")
def every_kernel_assembles():
    """Once a file's tests have run, ptxas assembles every kernel that they generated.

    It checks as much without optimising, in a sixth of the time. `test_kernels.py` has it optimise some.
    """
    images, original = [], codegen.module_image

    def recording(codes):
        images.append(original(codes))
        return images[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(codegen, "module_image", recording)
        yield
    if images and not ON_HARDWARE:  # there the driver has assembled them
        for architecture in ptxas.ARCHITECTURES:
            ptxas.assemble(images, architecture, optimises=False)
