"""A linear regression for the Trainer, and the same training in NumPy."""

import csv
from pathlib import Path

import numpy as np

import graphcell as gc
from graphcell import Parameter, Tensor, nn
from graphcell.train import TrainingCell

START = np.array([0.5, -1.0, 2.0], np.float32)
RATE, MOMENTUM = 0.1, 0.5


def samples(count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((count, 3), np.float32)
    return x, (x @ [1.0, 2.0, -1.0] + 0.1 * rng.standard_normal(count)).astype(np.float32)


def batches(count, size=4, seed=0):
    x, y = samples(count, seed)
    return [(x[i : i + size], y[i : i + size]) for i in range(0, count, size)]


class Regression(TrainingCell):
    def __init__(self):
        super().__init__()
        self.weight = Parameter(Tensor(START))

    def construct(self, x):
        return (x * self.weight).sum(1)

    def loss(self, batch):
        x, y = batch
        return ((self(x) - y) ** 2).mean()

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        self.log("train_loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch), prog_bar=True)

    def configure_optimizers(self):
        return nn.SGD(self.trainable_params(), RATE, momentum=MOMENTUM)


def loss_of(weight, x, y):
    return np.mean((x @ weight - y) ** 2)


def gradient_of(weight, x, y):
    return 2 * x.T @ (x @ weight - y) / len(x)


def descended(steps, window=1, rates=None, change=lambda gradient: gradient):
    """The weight after SGD with momentum, with one update for each `window` batches."""
    weight, moment = START.astype(np.float64), 0
    for update, start in enumerate(range(0, len(steps), window)):
        gradient = sum(gradient_of(weight, *batch) for batch in steps[start : start + window]) / window
        moment = MOMENTUM * moment + change(gradient)
        weight = weight - (RATE if rates is None else rates[update]) * moment
    return weight


def assert_weight(model, expected):
    np.testing.assert_allclose(model.weight.asnumpy(), expected, rtol=2e-5, atol=2e-6)


def trainer_in(folder, **options):
    return gc.Trainer(**{"default_root_dir": folder, "enable_progress_bar": False, "max_epochs": 1} | options)


def rows_of(trainer):
    with open(Path(trainer.log_dir, "metrics.csv"), newline="") as file:
        return [{name: float(text) for name, text in row.items() if text} for row in csv.DictReader(file)]
