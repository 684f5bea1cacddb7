"""Optimizers: Cells that take gradients and update Parameters in place."""

from graphcell.nn.optim.ada_delta import Adadelta
from graphcell.nn.optim.ada_grad import Adagrad
from graphcell.nn.optim.adam import Adam, AdaMax, AdamW, AdamWeightDecay, Lamb
from graphcell.nn.optim.lars import LARS
from graphcell.nn.optim.momentum import Momentum
from graphcell.nn.optim.optimizer import Optimizer
from graphcell.nn.optim.proximal import FTRL, ProximalAdagrad
from graphcell.nn.optim.rmsprop import RMSProp
from graphcell.nn.optim.sgd import SGD

__all__ = [
    "AdaMax", "Adadelta", "Adagrad", "Adam", "AdamW", "AdamWeightDecay", "FTRL", "LARS", "Lamb", "Momentum",
    "Optimizer", "ProximalAdagrad", "RMSProp", "SGD",
]  # fmt: skip
