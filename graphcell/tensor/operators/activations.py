"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from graphcell.ir.primitives import composites
from graphcell.ir.primitives import elementwise as ir
from graphcell.ir.primitives.sources import full_like
from graphcell.ir.primitives.views import reshaped
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic
from graphcell.tensor.arguments import to_axes, to_float, to_ints
from graphcell.tensor.arithmetic import formula
from graphcell.tensor.operands import unify, value_of
from graphcell.tensor.operators.elementwise import applying
from graphcell.tensor.primitive import Primitive

__all__ = [
    "Elu", "FastGeLU", "FastGelu", "GeLU", "Gelu", "HShrink", "HSigmoid", "HSwish", "LogSoftmax", "Mish",
    "PReLU", "ReLU", "ReLU6", "SeLU", "SiLU", "Sigmoid", "SoftShrink", "Softmax", "Softplus", "Softsign",
    "Tanh",
]  # fmt: skip


def softplus_parts(x: Value) -> tuple[Value, Value]:
    """max(x, 0) and log(1 + exp(-|x|)), written so that their sum has the right slope at 0 too."""
    is_positive = x > 0
    return ir.masked(is_positive, x), ir.log1p(ir.exp(ir.select(is_positive, -x, x)))


@formula
def _gelu(x: Value) -> Value:
    scale = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2u)
    return x * ir.sigmoid(x * (x * x * (scale * 0.044715) + scale))


@formula
def _elu(x: Value, alpha: float) -> Value:
    return ir.select(x > 0, x, alpha * ir.expm1(ir.minimum(full_like(x, 0), x)))


def _softplus(x: Value) -> Value:
    return ir.add(*softplus_parts(x))


def _selu(x: Value) -> Value:
    return _elu(x, 1.6732632423543772) * 1.0507009873554805


def _hard_sigmoid(x: Value) -> Value:
    return arithmetic.clip(x + 3, 0, 6) / 6


def _prelu(x: Any, weight: Any) -> Value:
    x, weight = value_of(x), value_of(weight)
    if weight.shape not in ((1,), x.shape[1:2] or (1,)):
        raise ValueError("needs one weight, or one for each channel on axis 1")
    x, slope = unify(x, reshaped(weight, weight.shape + (1,) * (x.ndim - 2) if x.ndim else ()))
    return ir.select(x > 0, x, x * slope)


ReLU = applying("ReLU", lambda x: arithmetic.maximum(x, 0), "max(x, 0)")
ReLU6 = applying("ReLU6", lambda x: arithmetic.clip(x, 0, 6), "min(max(x, 0), 6)")
Sigmoid = applying("Sigmoid", arithmetic.sigmoid, "1 / (1 + e⁻ˣ)")
Tanh = applying("Tanh", arithmetic.tanh, "The hyperbolic tangent.")
GeLU = Gelu = applying("GeLU", _gelu, "The tanh form of x·Φ(x).")
Softplus = applying("Softplus", formula(_softplus), "log(1 + eˣ)")
HSigmoid = applying("HSigmoid", formula(_hard_sigmoid), "min(max(x / 6 + 1/2, 0), 1)")
HSwish = applying("HSwish", formula(lambda x: x * _hard_sigmoid(x)), "x·HSigmoid(x)")
SiLU = applying("SiLU", formula(lambda x: x * ir.sigmoid(x)), "x·sigmoid(x)")
FastGeLU = FastGelu = applying("FastGeLU", formula(lambda x: x * ir.sigmoid(x * 1.702)), "x·sigmoid(1.702·x)")
Mish = applying("Mish", formula(lambda x: x * ir.tanh(_softplus(x))), "x·tanh(softplus(x))")
SeLU = applying("SeLU", formula(_selu), "`Elu`, scaled so that it keeps zero mean and unit variance.")
Softsign = applying("Softsign", formula(lambda x: x / (1 + ir.abs_(x))), "x / (1 + |x|)")
PReLU = applying("PReLU", _prelu, "(x, w): x where it is positive, else w·x, with one w for each channel.")


class Elu(Primitive):
    """x where it is positive, and alpha·(eˣ − 1) elsewhere."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = to_float(alpha, "alpha")

    def _apply(self, x: Any) -> Value:
        return _elu(x, self.alpha)


class _Shrink(Primitive):
    def __init__(self, lambd: float = 0.5) -> None:
        self.lambd = to_float(lambd, "lambd")
        if self.lambd < 0:
            raise ValueError(f"lambd cannot be negative, got {lambd}")


class HShrink(_Shrink):
    """0 where |x| ≤ lambd, and x elsewhere."""

    def _apply(self, x: Any) -> Value:
        (x,) = arithmetic.as_floats(x)
        return ir.masked(~(ir.abs_(x) <= self.lambd), x)


class SoftShrink(_Shrink):
    """Moves x towards 0 by at most `lambd`."""

    def _apply(self, x: Any) -> Value:
        (x,) = arithmetic.as_floats(x)
        return ir.masked(~(ir.abs_(x) <= self.lambd), x - ir.sign(x) * self.lambd)


class _OverAxes(Primitive):
    def __init__(self, axis: int | tuple[int, ...] = -1) -> None:
        to_ints(axis, "axis")
        self.axis = axis

    def _operands(self, x: Any) -> tuple[Value, tuple[int, ...]]:
        (x,) = arithmetic.as_floats(x)
        return x, to_axes(self.axis, x.ndim)


class Softmax(_OverAxes):
    """eˣ divided by its sum along `axis`."""

    def _apply(self, logits: Any) -> Value:
        x, axes = self._operands(logits)
        return composites.softmax(x, axes=axes)


class LogSoftmax(_OverAxes):
    """The logarithm of the softmax, without overflow."""

    def _apply(self, logits: Any) -> Value:
        x, axes = self._operands(logits)
        return composites.log_softmax(x, axes=axes)
