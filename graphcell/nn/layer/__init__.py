"""Layers: small Cells over the operators, which they keep as attributes so that users can shard them."""

from graphcell.nn.layer.activation import (
    ELU,
    GELU,
    LeakyReLU,
    LogSoftmax,
    PReLU,
    ReLU,
    ReLU6,
    Sigmoid,
    Softmax,
    Tanh,
    get_activation,
)
from graphcell.nn.layer.basic import ClipByNorm, Dense, Dropout, Flatten, Identity, Linear, OneHot, Pad
from graphcell.nn.layer.container import CellList, SequentialCell
from graphcell.nn.layer.conv import Conv1d, Conv2d
from graphcell.nn.layer.embedding import Embedding
from graphcell.nn.layer.normalization import BatchNorm1d, BatchNorm2d, GroupNorm, LayerNorm
from graphcell.nn.layer.pooling import AvgPool2d, MaxPool2d

__all__ = [
    "AvgPool2d", "BatchNorm1d", "BatchNorm2d", "CellList", "ClipByNorm", "Conv1d", "Conv2d", "Dense",
    "Dropout", "ELU", "Embedding", "Flatten", "GELU", "GroupNorm", "Identity", "LayerNorm", "LeakyReLU",
    "Linear", "LogSoftmax", "MaxPool2d", "OneHot", "PReLU", "Pad", "ReLU", "ReLU6", "SequentialCell",
    "Sigmoid", "Softmax", "Tanh", "get_activation",
]  # fmt: skip
