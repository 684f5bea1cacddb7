"""Networks: `Cell`, and the layers, losses and optimizers built on it.

All of them are ordinary Cells over `graphcell.tensor`. The frontend parses them as it parses a user's, so
a layer's `construct` is the whole of its implementation, in both modes.
"""

from graphcell.nn.cell import Cell
from graphcell.nn.dynamic_lr import cosine_decay_lr, piecewise_constant_lr
from graphcell.nn.layer import (
    ELU,
    GELU,
    AvgPool2d,
    BatchNorm1d,
    BatchNorm2d,
    CellList,
    ClipByNorm,
    Conv1d,
    Conv2d,
    Dense,
    Dropout,
    Embedding,
    Flatten,
    GroupNorm,
    Identity,
    LayerNorm,
    LeakyReLU,
    Linear,
    LogSoftmax,
    MaxPool2d,
    OneHot,
    Pad,
    PReLU,
    ReLU,
    ReLU6,
    SequentialCell,
    Sigmoid,
    Softmax,
    Tanh,
    get_activation,
)
from graphcell.nn.learning_rate_schedule import (
    CosineDecayLR,
    ExponentialDecayLR,
    LearningRateSchedule,
    PolynomialDecayLR,
    WarmUpLR,
)
from graphcell.nn.loss import (
    BCELoss,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    L1Loss,
    LossBase,
    MSELoss,
    SmoothL1Loss,
    SoftmaxCrossEntropyWithLogits,
)
from graphcell.nn.optim import SGD, Adagrad, Adam, AdamWeightDecay, Lamb, Momentum, Optimizer, RMSProp
from graphcell.nn.sharding import PipelineCell
from graphcell.nn.wrap import TrainOneStepCell, WithEvalCell, WithLossCell

__all__ = [
    "Adagrad", "Adam", "AdamWeightDecay", "AvgPool2d", "BCELoss", "BCEWithLogitsLoss", "BatchNorm1d",
    "BatchNorm2d", "Cell", "CellList", "ClipByNorm", "Conv1d", "Conv2d", "CosineDecayLR",
    "CrossEntropyLoss", "Dense", "Dropout", "ELU", "Embedding", "ExponentialDecayLR", "Flatten", "GELU",
    "GroupNorm", "Identity", "L1Loss", "Lamb", "LayerNorm", "LeakyReLU", "LearningRateSchedule", "Linear",
    "LogSoftmax", "LossBase", "MSELoss", "MaxPool2d", "Momentum", "OneHot", "Optimizer", "PReLU", "Pad",
    "PolynomialDecayLR", "RMSProp", "ReLU", "ReLU6", "SGD", "SequentialCell", "Sigmoid", "SmoothL1Loss",
    "Softmax", "SoftmaxCrossEntropyWithLogits", "Tanh", "TrainOneStepCell", "WarmUpLR", "WithEvalCell",
    "WithLossCell", "PipelineCell", "cosine_decay_lr", "get_activation", "piecewise_constant_lr",
]  # fmt: skip
