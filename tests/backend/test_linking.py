"""Faults here abort the interpreter, so each case has a process of its own."""

import os
import subprocess
import sys

SCATTERED = """
import ctypes, mmap
import numpy as np, graphcell as gc

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p

def reserve(size):
    return libc.mmap(None, ctypes.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

for size in (40, 41, 42):
    large = reserve(3 << 30)
    for _ in range(50_000):  # fill every gap above it
        if reserve(mmap.PAGESIZE) < large:
            break
    libc.munmap(ctypes.c_void_p(large + (3 << 30) - mmap.PAGESIZE), mmap.PAGESIZE)  # the next is 3 GiB away
    x = np.linspace(-1, 1, size, dtype=np.float32)
    np.testing.assert_allclose(gc.jit(gc.ops.tanh)(gc.Tensor(x)).asnumpy(), np.tanh(x), atol=1e-6)
"""

INTERRUPTED = """
import dataclasses, gc
from graphcell.backend.cpu.objects import object_codes
from graphcell.backend.cpu.target import host_target
from graphcell.backend.llvm.functions import Function

def functions():
    yield from (Function(name, []) for name in "abc")
    raise KeyboardInterrupt

def interrupted():
    try:
        object_codes(functions(), dataclasses.replace(host_target(), threads=2))
    except KeyboardInterrupt as error:
        kept = error  # a cycle, through its traceback and this frame

for _ in range(5):
    interrupted()
    assert gc.collect()
"""


def run(program):
    environment = os.environ | {"GRAPHCELL_CACHE_SIZE": "0"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=120)


def test_code_loads_when_the_free_pages_lie_gigabytes_apart():
    run(SCATTERED)


def test_what_an_interrupted_compilation_leaves_behind_can_be_collected():
    run(INTERRUPTED)
