"""Activation functions as layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from graphcell.ir.dtypes import float32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.layer.weights import parameter
from graphcell.tensor import functional as F
from graphcell.tensor import operators as P
from graphcell.tensor.tensor import Tensor

__all__ = [
    "CELU", "ELU", "FastGelu", "GELU", "GLU", "HShrink", "HSigmoid", "HSwish", "Hardtanh", "LeakyReLU",
    "LogSigmoid", "LogSoftmax", "Mish", "PReLU", "ReLU", "ReLU6", "SeLU", "SiLU", "Sigmoid", "SoftShrink",
    "Softmax", "Softmin", "Softplus", "Softsign", "Tanh", "Tanhshrink", "Threshold", "get_activation",
]  # fmt: skip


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
        self.w = parameter(
            "a", Tensor(w, float32) if isinstance(w, (list, tuple)) else w, (self.channel,), float32
        )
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

    def construct(self, x: Tensor) -> Tensor:
        return self.gelu(x) if self.approximate else F.gelu(x)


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


class Tanhshrink(Tanh):
    """x − tanh(x)"""

    def construct(self, x: Tensor) -> Tensor:
        return arguments.as_tensor(x) - self.tanh(x)


class Threshold(Cell):
    """`value` where x is at most `threshold`, and x elsewhere."""

    def __init__(self, threshold: float, value: float) -> None:
        super().__init__()
        self.threshold = arguments.finite(self, "threshold", threshold)
        self.value = arguments.finite(self, "value", value)

    def construct(self, x: Tensor) -> Tensor:
        return F.masked_fill(x, F.le(x, self.threshold), self.value)


class Softmax(Cell):
    """eˣ divided by its sum along `axis`."""

    def __init__(self, axis: int | tuple[int, ...] = -1) -> None:
        super().__init__()
        self.softmax = P.Softmax(axis)

    def construct(self, x: Tensor) -> Tensor:
        return self.softmax(x)


class Softmin(Softmax):
    """The softmax of −x."""

    def construct(self, x: Tensor) -> Tensor:
        return self.softmax(-x)


class LogSoftmax(Cell):
    """The logarithm of the softmax, computed without overflow."""

    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.log_softmax = P.LogSoftmax(axis)

    def construct(self, x: Tensor) -> Tensor:
        return self.log_softmax(x)


class _Applying(Cell):
    """Applies `function(x, *settings)`."""

    def __init__(self, function: Callable[..., Tensor], *settings: Any) -> None:
        super().__init__()
        self.function, self.settings = function, settings

    def construct(self, x: Tensor) -> Tensor:
        return self.function(x, *self.settings)


class SiLU(_Applying):
    """x·sigmoid(x)"""

    def __init__(self) -> None:
        super().__init__(P.SiLU())


class Mish(_Applying):
    """x·tanh(softplus(x))"""

    def __init__(self) -> None:
        super().__init__(P.Mish())


class FastGelu(_Applying):
    """x·sigmoid(1.702·x)"""

    def __init__(self) -> None:
        super().__init__(P.FastGeLU())


class HSigmoid(_Applying):
    """min(max(x / 6 + 1/2, 0), 1)"""

    def __init__(self) -> None:
        super().__init__(P.HSigmoid())


class HSwish(_Applying):
    """x·HSigmoid(x)"""

    def __init__(self) -> None:
        super().__init__(P.HSwish())


class SeLU(_Applying):
    """`ELU`, scaled so that it keeps zero mean and unit variance."""

    def __init__(self) -> None:
        super().__init__(P.SeLU())


class Softsign(_Applying):
    """x / (1 + |x|)"""

    def __init__(self) -> None:
        super().__init__(P.Softsign())


class LogSigmoid(_Applying):
    """log(sigmoid(x)), without overflow."""

    def __init__(self) -> None:
        super().__init__(F.logsigmoid)


class Softplus(_Applying):
    """log(1 + exp(beta·x)) / beta, or x itself where beta·x is above `threshold`."""

    def __init__(self, beta: float = 1, threshold: float = 20) -> None:
        limit = arguments.number(self, "threshold", threshold, -math.inf, ends="[]")
        super().__init__(F.softplus, arguments.positive(self, "beta", beta), limit)


class CELU(_Applying):
    """alpha·elu(x / alpha)"""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__(F.celu, arguments.positive(self, "alpha", alpha))


class HShrink(_Applying):
    """0 where |x| ≤ lambd, and x elsewhere."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__(P.HShrink(lambd))


class SoftShrink(_Applying):
    """Moves x towards 0 by at most `lambd`."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__(P.SoftShrink(lambd))


class Hardtanh(_Applying):
    """Brings x within the bounds."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0) -> None:
        low = arguments.number(self, "min_val", min_val, -math.inf)
        super().__init__(F.hardtanh, low, arguments.number(self, "max_val", max_val, low, ends="[]"))


class GLU(_Applying):
    """The first half along `axis`, times the sigmoid of the second."""

    def __init__(self, axis: int = -1) -> None:
        super().__init__(F.glu, arguments.integer(self, "axis", axis, least=None))


_BY_NAME = {name.lower(): globals()[name] for name in __all__ if name not in ("Threshold", "get_activation")}


def get_activation(name: str | None) -> Cell | None:
    """A new layer from its name in any case, such as 'relu'."""
    if name is None:
        return None
    name = name.replace("_", "") if isinstance(name, str) else name
    return _BY_NAME[arguments.choice("get_activation", "name", name, tuple(_BY_NAME))]()


def as_activation(owner: Cell, activation: Any) -> Any:
    """What a layer's argument `activation` stands for. It is None, a name, a Cell or a function."""
    if activation is None or isinstance(activation, str):
        return get_activation(activation)
    return arguments.function(owner, "activation", activation)
