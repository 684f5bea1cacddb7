"""The processor's peak rate of float32 multiply-adds, from a loop that touches no memory."""

import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor

from graphcell.backend.cpu.linking import Library
from graphcell.backend.cpu.target import host_target
from graphcell.backend.llvm.functions import Function
from graphcell.backend.llvm.pointers import Pointer
from graphcell.backend.llvm.types import F32, I64
from graphcell.backend.llvm.values import multiply_add

_CHAINS = 12  # independent ones, enough to hide the latency of two units
_TRIPS = 10_000_000


def peak_gflops(threads: int) -> float:
    target, function = host_target(), Function("spin", [I64])
    memory = Pointer.to(function.arguments[0], F32)
    factor = memory.load(target.lanes())
    sums = [function.variable(factor + k) for k in range(_CHAINS)]
    for _ in function.range(0, _TRIPS):
        for total in sums:
            total.value = multiply_add(total.value, factor, factor)
    memory.store(sum(total.value for total in sums))
    library = Library([function], target)
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["spin"])

    cores = sorted(os.sched_getaffinity(0))

    def spin_on(thread: int) -> None:
        os.sched_setaffinity(0, [cores[thread % len(cores)]])  # of this thread alone
        spin((ctypes.c_float * 16)(*[0.5] * 16))

    def seconds() -> float:
        start = time.perf_counter()
        list(pool.map(spin_on, range(threads)))
        return time.perf_counter() - start

    with ThreadPoolExecutor(threads) as pool:
        return 2 * target.lanes() * _CHAINS * _TRIPS * threads / min(seconds() for _ in range(30)) / 1e9
