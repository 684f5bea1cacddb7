"""Optimizers and whole training runs, from the same weights as PyTorch's."""

import math

import numpy as np
import pytest

from graphcell import Parameter, Tensor, nn
from tests.nn.formulas import assert_close, normal

pytestmark = pytest.mark.peers


@pytest.fixture
def torch():
    import torch  # not at the top: these tests are collected where it is not installed

    return torch


def share_weights(ours, theirs):
    for seed, (mine, other) in enumerate(zip(ours.trainable_params(), theirs.parameters(), strict=True)):
        mine.set_data(Tensor(mine.asnumpy() + 0.1 * normal(*mine.shape, seed=seed)))
        other.data = other.new_tensor(mine.asnumpy()).reshape(other.shape)


ROWS = (7, 6)


def convert_adam(optimizer, t):
    """PyTorch adds epsilon after the bias correction, and graphcell before it."""
    optimizer.param_groups[0]["eps"] = 1e-4 / math.sqrt(1 - 0.999**t)


def undo_bias_correction(optimizer, t):
    convert_adam(optimizer, t)
    rate = 0.01 * (1 - 0.9**t) / math.sqrt(1 - 0.999**t)
    optimizer.param_groups[0].update(lr=rate, weight_decay=0.01 * 0.1 / rate)


OPTIMIZERS = {
    "SGD": (lambda p: nn.SGD(p, 0.05, 0.9, 0.3, 0.01), lambda to, p: to.SGD(p, 0.05, 0.9, 0.3, 0.01), None),
    "Momentum": (
        lambda p: nn.Momentum(p, 0.05, 0.9, use_nesterov=True),
        lambda to, p: to.SGD(p, 0.05, 0.9, nesterov=True),
        None,
    ),
    "Adam": (lambda p: nn.Adam(p, 0.01, eps=1e-4), lambda to, p: to.Adam(p, 0.01), convert_adam),
    "AdamWeightDecay": (
        lambda p: nn.AdamWeightDecay(p, 0.01, eps=1e-4, weight_decay=0.1),
        lambda to, p: to.AdamW(p),
        undo_bias_correction,
    ),
    "Adagrad": (
        lambda p: nn.Adagrad(p, learning_rate=0.1),
        lambda to, p: to.Adagrad(p, 0.1, initial_accumulator_value=0.1, eps=0),
        None,
    ),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_takes_the_same_ten_steps(name, torch, mode):
    make_ours, make_theirs, adjust = OPTIMIZERS[name]
    weight, leaf = Parameter(Tensor(normal(*ROWS)), name="w"), torch.tensor(normal(*ROWS))
    ours, theirs = make_ours([weight]), make_theirs(torch.optim, [leaf])
    for t in range(1, 11):
        ours((Tensor(normal(*ROWS, seed=t)),))
        leaf.grad = torch.tensor(normal(*ROWS, seed=t))
        if adjust:
            adjust(theirs, t)
        theirs.step()
    assert_close(weight, leaf.numpy())


def mlp(tn):
    ours = [nn.Dense(20, 37), nn.ReLU(), nn.Dense(37, 33), nn.LayerNorm([33]), nn.GELU(), nn.Dense(33, 10)]
    theirs = [tn.Linear(20, 37), tn.ReLU(), tn.Linear(37, 33), tn.LayerNorm(33, 1e-7), tn.GELU("tanh")]
    return ours, [*theirs, tn.Linear(33, 10)], lambda t: normal(19, 20, seed=t)


def cnn(tn):
    ours = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2, 2)]
    ours += [nn.Conv2d(8, 7, 3, 1, "valid", has_bias=True), nn.Tanh(), nn.AvgPool2d(2, 2), nn.Flatten()]
    theirs = [tn.Conv2d(3, 8, 3, padding=1, bias=False), tn.BatchNorm2d(8), tn.ReLU(), tn.MaxPool2d(2)]
    theirs += [tn.Conv2d(8, 7, 3), tn.Tanh(), tn.AvgPool2d(2), tn.Flatten()]
    return [*ours, nn.Dense(28, 10)], [*theirs, tn.Linear(28, 10)], lambda t: normal(19, 3, 12, 12, seed=t)


def bag_of_words(tn):
    ours = [nn.Embedding(12, 5), nn.Flatten(), nn.Dense(20, 10)]
    theirs = [tn.Embedding(12, 5), tn.Flatten(), tn.Linear(20, 10)]
    return ours, theirs, lambda t: np.random.default_rng(t).integers(0, 12, (19, 4))


@pytest.mark.parametrize("optimizer", ["Momentum", "Adam"])
@pytest.mark.parametrize("network", [mlp, cnn, bag_of_words])
def test_ten_training_steps_give_the_same_losses_and_weights(network, optimizer, torch, mode):
    layers, torch_layers, batch = network(torch.nn)
    ours, theirs = nn.SequentialCell(layers), torch.nn.Sequential(*torch_layers)
    share_weights(ours, theirs)
    make_ours, make_theirs, adjust = OPTIMIZERS[optimizer]
    with_loss = nn.WithLossCell(ours, nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean"))
    step = nn.TrainOneStepCell(with_loss, make_ours(ours.trainable_params())).set_train()
    update = make_theirs(torch.optim, theirs.parameters())

    for t in range(1, 11):
        x, y = batch(t), np.random.default_rng(t).integers(0, 10, 19)
        update.zero_grad()
        loss = torch.nn.functional.cross_entropy(theirs(torch.tensor(x)), torch.tensor(y))
        loss.backward()
        if adjust:
            adjust(update, t)
        update.step()
        assert_close(step(Tensor(x), Tensor(y)), loss.item(), 1e-4)
    for mine, other in zip(ours.trainable_params(), theirs.parameters()):
        assert_close(mine, other.detach().numpy(), 1e-4)
