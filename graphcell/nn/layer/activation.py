"""Activation functions as layers."""

from __future__ import annotations

import math
from typing import Any

from graphcell.ir.dtypes import float32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.layer.weights import parameter
from graphcell.tensor import operators as P
from graphcell.tensor.tensor import Tensor

__all__ = [
    "ELU",
    "GELU",
    "LeakyReLU",
    "LogSoftmax",
    "PReLU",
    "ReLU",
    "ReLU6",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "get_activation",
]


class ReLU(Cell):
    """max(x, 0)"""

    def __init__(self) -> None:
        super().__init__()
        self.relu = P.ReLU()

    def construct(self, x: Tensor) -> Tensor:
        return self.relu(x)


class ReLU6(Cell):
    """min(max(x, 0), 6)"""

    def __init__(self) -> None:
        super().__init__()
        self.relu6 = P.ReLU6()

    def construct(self, x: Tensor) -> Tensor:
        return self.relu6(x)


class LeakyReLU(Cell):
    """x where it is positive, and alpha·x elsewhere."""

    def __init__(self, alpha: float = 0.2) -> None:
        super().__init__()
        self.alpha = arguments.finite(self, "alpha", alpha)
        self.select_op = P.Select()

    def construct(self, x: Tensor) -> Tensor:
        x = arguments.as_tensor(x)
        return self.select_op(x > 0, x, x * self.alpha)


class PReLU(Cell):
    """LeakyReLU with a learned slope `w`: one in all, or one for each channel on axis 1."""

    def __init__(self, channel: int = 1, w: Any = 0.25) -> None:
        super().__init__()
        self.channel = arguments.integer(self, "channel", channel)
        self.w = parameter("a", Tensor(w, float32) if isinstance(w, list) else w, (self.channel,), float32)
        self.prelu = P.PReLU()

    def construct(self, x: Tensor) -> Tensor:
        return self.prelu(x, self.w)


class ELU(Cell):
    """x where it is positive, and alpha·(eˣ − 1) elsewhere."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.elu = P.Elu(arguments.finite(self, "alpha", alpha))

    def construct(self, x: Tensor) -> Tensor:
        return self.elu(x)


class GELU(Cell):
    """x·Φ(x), where Φ is the normal distribution function, or its tanh form if `approximate`."""

    def __init__(self, approximate: bool = True) -> None:
        super().__init__()
        self.approximate = arguments.flag(self, "approximate", approximate)
        self.gelu = P.GeLU()
        self.erf = P.Erf()

    def construct(self, x: Tensor) -> Tensor:
        if self.approximate:
            return self.gelu(x)
        x = arguments.as_tensor(x)
        return x * 0.5 * (1 + self.erf(x * math.sqrt(0.5)))


class Sigmoid(Cell):
    """1 / (1 + e⁻ˣ)"""

    def __init__(self) -> None:
        super().__init__()
        self.sigmoid = P.Sigmoid()

    def construct(self, x: Tensor) -> Tensor:
        return self.sigmoid(x)


class Tanh(Cell):
    """The hyperbolic tangent."""

    def __init__(self) -> None:
        super().__init__()
        self.tanh = P.Tanh()

    def construct(self, x: Tensor) -> Tensor:
        return self.tanh(x)


class Softmax(Cell):
    """eˣ divided by its sum along `axis`."""

    def __init__(self, axis: int | tuple[int, ...] = -1) -> None:
        super().__init__()
        self.softmax = P.Softmax(axis)

    def construct(self, x: Tensor) -> Tensor:
        return self.softmax(x)


class LogSoftmax(Cell):
    """The logarithm of the softmax, computed without overflow."""

    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.log_softmax = P.LogSoftmax(axis)

    def construct(self, x: Tensor) -> Tensor:
        return self.log_softmax(x)


_BY_NAME = {
    layer.__name__.lower(): layer
    for layer in (ELU, GELU, LeakyReLU, LogSoftmax, PReLU, ReLU, ReLU6, Sigmoid, Softmax, Tanh)
}


def get_activation(name: str | None) -> Cell | None:
    """A new layer from its name in any case, such as 'relu'."""
    if name is None:
        return None
    return _BY_NAME[arguments.choice("get_activation", "name", name, tuple(_BY_NAME))]()
