"""Training problems, and one step of each in graphcell and in PyTorch, from the same weights."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import graphcell as gc
from graphcell import Tensor, nn

CLASSES = 10
Step = Callable[[], float]  # trains on the next batch and returns its loss


@dataclass(frozen=True)
class Problem:
    network: Callable[[], nn.Cell]
    torch_network: Callable[[Any], Any]  # takes `torch.nn`
    batch_shape: tuple[int, ...]

    def seeded_network(self) -> nn.Cell:
        gc.set_seed(0)
        return self.network()

    def batches(self, convert: Callable[[np.ndarray], Any]) -> "itertools.cycle[Any]":
        """Enough random batches that the loss stays far from zero while they are timed."""
        rng = np.random.default_rng(0)
        images = rng.standard_normal((64, *self.batch_shape), np.float32)
        labels = rng.integers(0, CLASSES, images.shape[:2])
        return itertools.cycle([(convert(x), convert(y)) for x, y in zip(images, labels)])


MLP = Problem(
    lambda: nn.SequentialCell(
        nn.Dense(784, 512), nn.ReLU(), nn.Dense(512, 512), nn.ReLU(), nn.Dense(512, CLASSES)
    ),
    lambda tn: tn.Sequential(
        tn.Linear(784, 512), tn.ReLU(), tn.Linear(512, 512), tn.ReLU(), tn.Linear(512, CLASSES)
    ),
    (128, 784),
)
LENET = Problem(
    lambda: nn.SequentialCell(
        *(nn.Conv2d(1, 6, 5, pad_mode="same", has_bias=True), nn.ReLU(), nn.MaxPool2d(2, 2)),
        *(nn.Conv2d(6, 16, 5, pad_mode="valid", has_bias=True), nn.ReLU(), nn.MaxPool2d(2, 2), nn.Flatten()),
        *(nn.Dense(400, 120), nn.ReLU(), nn.Dense(120, 84), nn.ReLU(), nn.Dense(84, CLASSES)),
    ),
    lambda tn: tn.Sequential(
        *(tn.Conv2d(1, 6, 5, padding=2), tn.ReLU(), tn.MaxPool2d(2)),
        *(tn.Conv2d(6, 16, 5), tn.ReLU(), tn.MaxPool2d(2), tn.Flatten()),
        *(tn.Linear(400, 120), tn.ReLU(), tn.Linear(120, 84), tn.ReLU(), tn.Linear(84, CLASSES)),
    ),
    (64, 1, 28, 28),
)


def graphcell_step(problem: Problem) -> Step:
    gc.set_context(mode=gc.GRAPH_MODE, strict=True)
    net, batches = problem.seeded_network(), problem.batches(Tensor)
    with_loss = nn.WithLossCell(net, nn.CrossEntropyLoss())
    step = nn.TrainOneStepCell(with_loss, nn.Adam(net.trainable_params())).set_train()
    return lambda: float(step(*next(batches)))


def torch_step(problem: Problem, fused: bool = False) -> Step:
    import torch

    net, batches = problem.torch_network(torch.nn), problem.batches(torch.from_numpy)
    for theirs, ours in zip(net.parameters(), problem.seeded_network().trainable_params(), strict=True):
        theirs.data = torch.from_numpy(ours.asnumpy())
    optimizer, count = torch.optim.Adam(net.parameters(), fused=fused), itertools.count(1)

    def step() -> float:
        images, labels = next(batches)
        # graphcell adds epsilon before Adam's bias correction and PyTorch after it. This makes them equal.
        optimizer.param_groups[0]["eps"] = 1e-8 / math.sqrt(1 - 0.999 ** next(count))
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(net(images), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
