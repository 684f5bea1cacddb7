"""Time per batch of 64 MNIST-sized images, against PyTorch's DataLoader over the same arrays.

python -m benchmarks.data_loading
"""

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.harness import median_call
from graphcell.dataset import NumpySlicesDataset, vision

ROWS, BATCH, ROUNDS = 6400, 64, 3
PIPELINES = {
    "shuffle and batch": [],
    "+ Rescale, HWC2CHW": [vision.Rescale(1 / 255, 0), vision.HWC2CHW()],
    "+ RandomCrop, RandomHorizontalFlip": [vision.RandomCrop(28, 4), vision.RandomHorizontalFlip()],
    "+ Resize to 32x32": [vision.Resize((32, 32))],
    "+ a Python function": [lambda image: image * np.float32(2)],
}


def main():
    rng = np.random.default_rng(0)
    arrays = rng.integers(0, 256, (ROWS, 28, 28, 1), np.uint8), rng.integers(0, 10, ROWS)
    loaders = {"DataLoader": DataLoader(TensorDataset(*map(torch.from_numpy, arrays)), BATCH, shuffle=True)}
    for name, operations in PIPELINES.items():
        source = NumpySlicesDataset(arrays)
        loaders[name] = (source.map(operations) if operations else source).batch(BATCH)
    best = dict.fromkeys(loaders, np.inf)
    for _ in range(ROUNDS):
        for name, loader in loaders.items():
            one_pass = median_call(lambda loader=loader: sum(1 for _ in loader))
            best[name] = min(best[name], one_pass / len(loader))
    for name, seconds in best.items():
        print(f"{name:36} {seconds * 1e3:.2f} ms   {seconds / best['DataLoader']:.2f} x DataLoader")


if __name__ == "__main__":
    main()
