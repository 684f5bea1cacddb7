"""Single operators."""

import numpy as np

import graphcell as gc
from benchmarks.harness import OURS, Result, race, workload
from graphcell import Tensor


@workload
def gemm(rounds: int) -> Result:
    """1024 x 1024 by 1024 x 1024 in float32 (target: 1x NumPy)"""
    import torch

    a, b = np.random.default_rng(0).standard_normal((2, 1024, 1024), np.float32)
    ours, theirs = (Tensor(a), Tensor(b)), (torch.from_numpy(a), torch.from_numpy(b))
    product = gc.jit(lambda a, b: a @ b, strict=True)
    contenders = {
        OURS: lambda: product(*ours).asnumpy(),
        "NumPy": lambda: a @ b,
        "PyTorch": lambda: torch.mm(*theirs).numpy(),
    }
    return race(contenders, rounds, flops=2 * 1024**3)
