"""`python -m graphcell info` says what this machine offers, and tests each device briefly."""

from __future__ import annotations

import argparse
import importlib.metadata
import sys

import numpy as np

import graphcell as gc
from graphcell import nn
from graphcell.backend import disk_cache
from graphcell.backend.cpu.target import host_target
from graphcell.backend.cuda.cublas import cublas
from graphcell.backend.cuda.device import device
from graphcell.backend.cuda.driver import driver, why_no_gpu

_PACKAGES = ("numpy", "llvmlite", "cuda-bindings", "highspy", "mpi4py", "torch")
_VECTOR_FEATURES = ("sse", "avx", "fma", "f16c", "neon", "sve")


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _self_test(place: str) -> bool:
    """Products, a row kernel and their gradients, against NumPy on the host."""
    gc.set_seed(0)
    net = nn.SequentialCell(nn.Dense(96, 80), nn.Softmax(), nn.Dense(80, 24), nn.Tanh())
    x, differentiated = np.random.standard_normal((64, 96)).astype(np.float32), gc.value_and_grad(net)
    try:
        gc.set_context(mode=gc.PYNATIVE_MODE)
        expected = differentiated(gc.Tensor(x))
        gc.set_context(mode=gc.GRAPH_MODE, strict=True)
        net.to(place)
        found = differentiated(gc.Tensor(x).to(place))
        for result, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(
                result.asnumpy(), wanted.asnumpy(), atol=1e-4 * float(abs(wanted).max())
            )
    except Exception as error:
        print(f"  self-test FAILED: {type(error).__name__}: {str(error).strip()}")
        return False
    print("  self-test passed")
    return True


def _describe_gpu(index: int) -> str:
    try:
        gpu = device(index)
    except RuntimeError as error:
        return str(error)
    return (
        f"{gpu.name}, compute capability {gpu.capability[0]}.{gpu.capability[1]}, "
        f"{gpu.total_bytes / 2**30:.0f} GiB, {'with' if cublas(gpu) else 'without'} cuBLAS"
    )


def info() -> int:
    print(f"graphcell {_version('graphcell')} on Python {sys.version.split()[0]}")
    for package in _PACKAGES:
        print(f"  {package}: {_version(package)}")
    target = host_target()
    print(f"CPU: {target.cpu}, {target.threads} thread(s), {8 * target.vector_bytes}-bit vectors")
    print("  features:", *sorted(name for name in target.features if name.startswith(_VECTOR_FEATURES)))
    print(f"  code cache: {disk_cache.describe()}")
    passed = [_self_test("cpu")]
    if reason := why_no_gpu(0):
        print(f"GPU: none, because {reason}")
    for index in range(0 if reason else driver().cuDeviceGetCount()):
        print(f"GPU {index}: {_describe_gpu(index)}")
        passed.append(_self_test(f"gpu:{index}"))
    return 0 if all(passed) else 1


def main() -> int:
    parser = argparse.ArgumentParser("python -m graphcell")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="list the devices and optional parts found, and test each device")
    parser.parse_args()
    return info()


if __name__ == "__main__":
    sys.exit(main())
