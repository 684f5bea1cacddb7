"""PyTorch, eager or under torch.compile: images with channels last, fused optimizers, frozen weights."""

import itertools
import math

import numpy as np
import torch
from torch.nn import functional

from benchmarks.contenders import Runner
from benchmarks.contenders.torch_modules import LSTM, NETWORKS
from benchmarks.workloads import LEARNING_RATE, MOMENTUM, Workload

VERSION = torch.__version__


def build(workload: Workload, variant: str) -> Runner:
    net, trains = NETWORKS[workload.name](), workload.optimizer is not None
    has_images = any(isinstance(layer, torch.nn.Conv2d) for layer in net.modules())
    net = net.to(memory_format=torch.channels_last).train(trains)
    torch.set_grad_enabled(trains)

    def to_tensor(array: np.ndarray) -> torch.Tensor:
        x = torch.from_numpy(array)
        if has_images and x.ndim == 4:
            return x.to(memory_format=torch.channels_last)
        return x if x.is_floating_point() else x.long()

    def loss_of(x, labels):
        return functional.cross_entropy(net(x), labels)

    forward = loss_of if trains else net.forward
    if variant == "compile":
        torch.compiler.reset()
        torch._inductor.config.freezing = not trains
        if isinstance(net, LSTM):  # the repeated part alone, as PyTorch advises: 64 copies take many minutes
            net.cell.compile(fullgraph=True, dynamic=False)
        else:
            forward = torch.compile(loss_of if trains else net, fullgraph=True, dynamic=False)
    return Runner(
        _step(workload, net, forward) if trains else forward, to_tensor, lambda x: x.detach().numpy()
    )


def _step(workload: Workload, net: torch.nn.Module, loss_of):
    if workload.optimizer == "adam":
        optimizer = torch.optim.Adam(net.parameters(), LEARNING_RATE, fused=True)
    else:
        optimizer = torch.optim.SGD(net.parameters(), LEARNING_RATE, MOMENTUM, fused=True)
    count = itertools.count(1)

    def step(x, labels):
        # The others add epsilon before Adam's bias correction, and PyTorch after it. This makes them equal.
        optimizer.param_groups[0]["eps"] = 1e-8 / math.sqrt(1 - 0.999 ** next(count))
        optimizer.zero_grad()
        loss = loss_of(x, labels)
        loss.backward()
        optimizer.step()
        return loss

    return step
