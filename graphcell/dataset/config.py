"""Settings of all datasets."""

from __future__ import annotations

import random

import numpy as np

from graphcell.tensor import random as tensor_random
from graphcell.tensor.arguments import to_int

__all__ = ["get_seed", "set_seed"]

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
