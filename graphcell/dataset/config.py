"""Settings of all datasets."""

from __future__ import annotations

import random

import numpy as np

from graphcell.tensor import random as tensor_random
from graphcell.tensor.arguments import to_flag, to_int

__all__ = [
    "get_seed", "set_enable_shared_mem", "set_num_parallel_workers", "set_numa_enable", "set_prefetch_size",
    "set_seed",
]  # fmt: skip

_seed: int | None = None


def set_seed(seed: int) -> None:
    """Make shuffling and random transforms repeat. As in MindSpore, it seeds `random` and NumPy too."""
    global _seed
    _seed = to_int(seed, "the seed", minimum=0)
    random.seed(_seed)
    np.random.seed(_seed % 2**32)


def get_seed() -> int | None:
    """What `set_seed` was last given, or else what `graphcell.set_seed` was."""
    return tensor_random.get_seed() if _seed is None else _seed


def set_num_parallel_workers(num: int) -> None:
    """Tunes MindSpore's speed, and has no effect. Give `map` or a source `num_parallel_workers`."""
    to_int(num, "the number of workers", minimum=1)


def set_prefetch_size(size: int) -> None:
    """Tunes MindSpore's speed, and has no effect. Call `prefetch` on a dataset."""
    to_int(size, "the prefetch size", minimum=1)


def set_enable_shared_mem(enable: bool) -> None:
    """Tunes MindSpore's speed, and has no effect: a pipeline runs in one process."""
    to_flag(enable, "'enable'")


def set_numa_enable(numa_enable: bool) -> None:
    """Tunes MindSpore's speed, and has no effect."""
    to_flag(numa_enable, "'numa_enable'")
