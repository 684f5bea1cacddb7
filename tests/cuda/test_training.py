"""Networks train on the GPU with the CPU's losses."""

import numpy as np
import pytest

import graphcell as gc
from benchmarks.gpt import GPT
from graphcell import Tensor, nn


def cnn():
    net = nn.SequentialCell(
        *(nn.Conv2d(2, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2, 2)),
        *(nn.Conv2d(6, 16, 3, stride=2), nn.ReLU(), nn.Flatten(), nn.Dropout(0.9), nn.Dense(64, 5)),
    )
    rng = np.random.default_rng(0)
    return net, rng.standard_normal((8, 2, 8, 8), np.float32), rng.integers(0, 5, 8)


def transformer():
    tokens = np.random.default_rng(0).integers(0, 23, (3, 13))
    return GPT(layers=2, width=32, heads=2, length=12, vocabulary=23), tokens[:, :-1], tokens[:, 1:].ravel()


def training(problem, device=None):
    """A function that takes one step and gives its loss."""
    gc.set_seed(0)
    net, *batch = problem()
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    step = nn.TrainOneStepCell(nn.WithLossCell(net, loss), nn.Adam(net.trainable_params(), 0.01)).set_train()
    if device:
        net.to(device)  # the optimizer's state has no place, and follows
    tensors = [Tensor(array) for array in batch]
    return lambda: step(*tensors)


@pytest.fixture(autouse=True)
def settings():
    before = {name: gc.get_context(name) for name in ("mode", "strict", "device_target")}
    gc.set_context(mode=gc.GRAPH_MODE, strict=True)
    yield
    gc.set_context(**before)


@pytest.mark.parametrize("how", ["device_target", "to", "eager"])
@pytest.mark.parametrize("problem", [cnn, transformer])
def test_the_losses_are_those_of_the_cpu(problem, how):
    step = training(problem)
    expected = [float(step()) for _ in range(6)]
    assert expected[-1] < 0.9 * expected[0]
    gc.set_context(
        device_target="CPU" if how == "to" else "GPU",
        mode=gc.PYNATIVE_MODE if how == "eager" else gc.GRAPH_MODE,
    )
    step = training(problem, "gpu" if how == "to" else None)
    losses = [step() for _ in range(3 if how == "eager" else 6)]
    assert all(loss.place == gc.CUDAPlace(0) for loss in losses)
    assert [float(loss) for loss in losses] == pytest.approx(expected[: len(losses)], rel=1e-3)


@pytest.mark.parametrize("device", [None, "gpu"])
def test_a_steady_step_neither_allocates_nor_uploads_nor_drains_the_stream(gpu, monkeypatch, device):
    gc.set_context(device_target="CPU" if device else "GPU")
    step, calls = training(cnn, device), []
    for _ in range(2):
        float(step())
    for name in ("cuMemAlloc", "cuMemHostAlloc", "cuMemcpyHtoDAsync", "cuStreamSynchronize"):
        real = getattr(gpu.cuda, name)
        monkeypatch.setattr(gpu.cuda, name, lambda *xs, name=name, real=real: calls.append(name) or real(*xs))
    loss = step()
    assert calls == []
    assert np.isfinite(float(loss)) and calls == ["cuStreamSynchronize"]
