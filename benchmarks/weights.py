"""Random weights that depend only on their name and shape, so that every contender gets the same."""

import math
import zlib

import numpy as np


def uniform(name: str, shape: tuple[int, ...], bound: float) -> np.ndarray:
    array = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)
    array -= np.float32(0.5)
    array *= np.float32(2 * bound)
    return array


def weight(name: str, *shape: int) -> np.ndarray:
    """The first axis counts outputs."""
    return uniform(f"{name}.weight", shape, math.sqrt(3 / math.prod(shape[1:])))


def bias(name: str, size: int) -> np.ndarray:
    return uniform(f"{name}.bias", (size,), 0.1)


def gain(name: str, size: int) -> np.ndarray:
    return 1 + uniform(f"{name}.gain", (size,), 0.1)


def moments(name: str, size: int) -> tuple[np.ndarray, np.ndarray]:
    """A BatchNorm's running mean and variance."""
    return bias(f"{name}.mean", size), gain(f"{name}.variance", size)


def causal_mask(length: int) -> np.ndarray:
    return np.triu(np.full((length, length), -1e9, np.float32), 1)


# Inputs, outputs and stride of each block of ResNet-18.
RESNET_BLOCKS = [(64, 64, 1), (64, 64, 1)]
RESNET_BLOCKS += [block for n in (128, 256, 512) for block in ((n // 2, n, 2), (n, n, 1))]
