"""graphcell, or MindSpore, in graph mode."""

import importlib.metadata

from benchmarks.contenders import Runner
from benchmarks.contenders.cells import NETWORKS, Tensor, ms, nn
from benchmarks.workloads import LEARNING_RATE, MOMENTUM, Workload

VERSION = importlib.metadata.version(ms.__name__)


def cell(workload: Workload):
    """The network, or its training step."""
    net = NETWORKS[workload.name]()
    if workload.optimizer is None:
        return net.set_train(False)
    if workload.optimizer == "adam":
        optimizer = nn.Adam(net.trainable_params(), LEARNING_RATE)
    else:
        optimizer = nn.Momentum(net.trainable_params(), LEARNING_RATE, MOMENTUM)
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    return nn.TrainOneStepCell(nn.WithLossCell(net, loss), optimizer).set_train()


def build(workload: Workload, variant: str) -> Runner:
    if variant == "graphcell":
        ms.set_context(mode=ms.GRAPH_MODE, strict=True)
        return Runner(cell(workload), Tensor, Tensor.asnumpy)
    ms.set_context(mode=ms.GRAPH_MODE)
    net = cell(workload)

    def call(*inputs):
        result = net(*inputs)
        return (result[0] if isinstance(result, tuple) else result).asnumpy()  # waits, and shares the memory

    return Runner(call, Tensor, lambda array: array)
