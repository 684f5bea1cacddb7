"""Layers, losses, optimizers and whole training runs, from the same weights as PyTorch's."""

import math

import numpy as np
import pytest

from graphcell import Parameter, Tensor, nn
from tests.nn.formulas import WithGradients, assert_close, normal

pytestmark = pytest.mark.peers


@pytest.fixture
def torch():
    import torch  # not at the top: these tests are collected where it is not installed

    return torch


def share_weights(ours, theirs):
    for seed, (mine, other) in enumerate(zip(ours.trainable_params(), theirs.parameters(), strict=True)):
        mine.set_data(Tensor(mine.asnumpy() + 0.1 * normal(*mine.shape, seed=seed)))
        other.data = other.new_tensor(mine.asnumpy()).reshape(other.shape)


def assert_alike(torch, ours, theirs, x, *others):
    share_weights(ours, theirs)
    leaf = torch.tensor(x, requires_grad=True)
    expected = theirs(leaf, *map(torch.tensor, others))
    seed = normal(*expected.shape, seed=7)
    slopes = torch.autograd.grad(expected, [leaf, *theirs.parameters()], torch.tensor(seed))
    result, gradients = WithGradients(ours)(Tensor(x), Tensor(seed), *map(Tensor, others))
    assert_close(result, expected.detach().numpy())
    for gradient, slope in zip(gradients, slopes, strict=True):
        assert_close(gradient, slope.numpy().reshape(gradient.shape), 2e-4)


ROWS, SEQUENCES, IMAGES = (7, 6), (3, 6, 11), (3, 6, 9, 11)
LAYERS = {
    "Dense": (SEQUENCES, lambda tn: (nn.Dense(11, 5), tn.Linear(11, 5))),
    "Conv1d": (SEQUENCES, lambda tn: (nn.Conv1d(6, 4, 3, 2, "pad", 2), tn.Conv1d(6, 4, 3, 2, 2, bias=False))),
    "Conv2d": (IMAGES, lambda tn: (nn.Conv2d(6, 5, 3, has_bias=True), tn.Conv2d(6, 5, 3, padding="same"))),
    "Conv2d, everything": (
        IMAGES,
        lambda tn: (
            nn.Conv2d(6, 9, (3, 2), (2, 1), "pad", (1, 1, 2, 2), 2, 3),
            tn.Conv2d(6, 9, (3, 2), (2, 1), (1, 2), 2, 3, bias=False),
        ),
    ),
    "MaxPool2d": (IMAGES, lambda tn: (nn.MaxPool2d(3, 2), tn.MaxPool2d(3, 2))),
    "AvgPool2d": (IMAGES, lambda tn: (nn.AvgPool2d(3, 1, "same"), tn.AvgPool2d(3, 1, 1, False, False))),
    "BatchNorm1d": (ROWS, lambda tn: (nn.BatchNorm1d(6).set_train(), tn.BatchNorm1d(6))),
    "BatchNorm2d": (IMAGES, lambda tn: (nn.BatchNorm2d(6).set_train(), tn.BatchNorm2d(6))),
    "BatchNorm2d, inference": (IMAGES, lambda tn: (nn.BatchNorm2d(6), tn.BatchNorm2d(6).eval())),
    "LayerNorm": (IMAGES, lambda tn: (nn.LayerNorm((9, 11), 2, 2), tn.LayerNorm((9, 11), 1e-7))),
    "GroupNorm": (IMAGES, lambda tn: (nn.GroupNorm(3, 6), tn.GroupNorm(3, 6))),
    "GELU": (ROWS, lambda tn: (nn.GELU(), tn.GELU("tanh"))),
    "GELU, exact": (ROWS, lambda tn: (nn.GELU(False), tn.GELU())),
    "ELU": (ROWS, lambda tn: (nn.ELU(), tn.ELU())),
    "LeakyReLU": (ROWS, lambda tn: (nn.LeakyReLU(), tn.LeakyReLU(0.2))),
    "PReLU": (IMAGES, lambda tn: (nn.PReLU(6), tn.PReLU(6))),
    "Softmax": (IMAGES, lambda tn: (nn.Softmax(1), tn.Softmax(1))),
    "LogSoftmax": (ROWS, lambda tn: (nn.LogSoftmax(), tn.LogSoftmax(-1))),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_the_same_values_and_gradients(name, torch, mode):
    shape, make = LAYERS[name]
    assert_alike(torch, *make(torch.nn), normal(*shape))


@pytest.mark.parametrize("name", ["MSELoss", "L1Loss", "SmoothL1Loss", "BCELoss", "BCEWithLogitsLoss"])
def test_an_elementwise_loss_is_the_same(name, torch, mode):
    x, y = np.random.default_rng(0).uniform(0.05, 0.95, (2, *ROWS)).astype(np.float32)
    assert_alike(torch, getattr(nn, name)(reduction="mean"), getattr(torch.nn, name)(), x, y)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("labels", ["ids", "probabilities", "one id"])
def test_cross_entropy_is_the_same_with_every_option(labels, reduction, torch, mode):
    x, rng = normal(*SEQUENCES), np.random.default_rng(0)
    weight = rng.uniform(0.5, 2, 6).astype(np.float32)
    options = {"reduction": reduction, "label_smoothing": 0.2}
    if labels == "probabilities":
        y = rng.dirichlet(np.ones(6), (3, 11)).astype(np.float32).transpose(0, 2, 1).copy()
    else:
        x, y = (x, rng.integers(0, 6, (3, 11))) if labels == "ids" else (x[0, :, 0], np.array(4))
        options["ignore_index"] = 2
    ours = nn.CrossEntropyLoss(Tensor(weight), **options)
    assert_alike(torch, ours, torch.nn.CrossEntropyLoss(torch.tensor(weight), **options), x, y)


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
