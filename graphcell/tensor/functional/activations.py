"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from graphcell.ir.primitives.elementwise import erf
from graphcell.ir.values import Value
from graphcell.tensor import arithmetic
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_choice, to_float
from graphcell.tensor.functional.elementwise import cast, where
from graphcell.tensor.operands import value_of
from graphcell.tensor.public import operation, public
from graphcell.tensor.tensor import Tensor, as_tensor

__all__ = [
    "celu", "elu", "fast_gelu", "gelu", "glu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh",
    "leaky_relu", "log_softmax", "logsigmoid", "mish", "prelu", "relu", "relu6", "selu", "sigmoid", "silu",
    "softmax", "softmin", "softplus", "softshrink", "softsign", "tanh", "tanhshrink", "threshold",
]  # fmt: skip

relu, relu6, sigmoid, tanh, prelu = P.ReLU(), P.ReLU6(), P.Sigmoid(), P.Tanh(), P.PReLU()
silu, mish, selu, softsign, fast_gelu = P.SiLU(), P.Mish(), P.SeLU(), P.Softsign(), P.FastGeLU()
hardsigmoid, hardswish = P.HSigmoid(), P.HSwish()


@public
def softmax(input: Any, axis: Any = -1, *, dtype: Any = None) -> Tensor:
    """eˣ divided by its sum along `axis`."""
    return P.Softmax(axis)(input if dtype is None else cast(input, dtype))


@public
def softmin(x: Any, axis: Any = -1, *, dtype: Any = None) -> Tensor:
    """The softmax of −x."""
    return softmax(-as_tensor(x), axis, dtype=dtype)


@public
def log_softmax(logits: Any, axis: Any = -1) -> Tensor:
    """The logarithm of the softmax, without overflow."""
    return P.LogSoftmax(axis)(logits)


@operation
def gelu(input: Any, approximate: str = "none") -> Value:
    """x·Φ(x), or with `approximate="tanh"` its tanh form."""
    if to_choice(approximate, "approximate", "none", "tanh") == "tanh":
        return value_of(P.GeLU()(input))
    return arithmetic.formula(lambda x: x * (erf(x * math.sqrt(0.5)) * 0.5 + 0.5))(input)


@public
def elu(input_x: Any, alpha: float = 1.0) -> Tensor:
    """x where it is positive, and alpha·(eˣ − 1) elsewhere."""
    return P.Elu(alpha)(input_x)


@public
def celu(x: Any, alpha: float = 1.0) -> Tensor:
    """alpha·elu(x / alpha)"""
    if not to_float(alpha, "alpha") > 0:
        raise ValueError(f"alpha must be positive, not {alpha}")
    return elu(as_tensor(x) / alpha) * alpha


@public
def leaky_relu(input: Any, alpha: float = 0.2) -> Tensor:
    """x where it is positive, and alpha·x elsewhere."""
    x = as_tensor(input)
    return where(x > 0, x, x * alpha)


@public
def softplus(input: Any, beta: float = 1, threshold: float = 20) -> Tensor:
    """log(1 + exp(beta·x)) / beta, or x itself where beta·x is above `threshold`."""
    x = as_tensor(input)
    return where(x * beta > threshold, x, P.Softplus()(x * beta) / beta)


@public
def logsigmoid(x: Any) -> Tensor:
    """log(sigmoid(x)), without overflow."""
    return -P.Softplus()(-as_tensor(x))


@public
def hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """Brings x within the bounds."""
    if min_val > max_val:
        raise ValueError(f"min_val {min_val} is above max_val {max_val}")
    return as_tensor(input).clip(min_val, max_val)


@public
def hardshrink(input: Any, lambd: float = 0.5) -> Tensor:
    """0 where |x| ≤ lambd, and x elsewhere."""
    return P.HShrink(lambd)(input)


@public
def softshrink(input: Any, lambd: float = 0.5) -> Tensor:
    """Moves x towards 0 by at most `lambd`."""
    return P.SoftShrink(lambd)(input)


@public
def tanhshrink(input: Any) -> Tensor:
    """x − tanh(x)"""
    return as_tensor(input) - tanh(input)


@public
def threshold(input: Any, thr: float, value: float) -> Tensor:
    """`value` where x is at most `thr`, and x elsewhere."""
    x = as_tensor(input)
    return x.masked_fill(x <= thr, value)


@public
def glu(x: Any, axis: int = -1) -> Tensor:
    """The first half along `axis`, times the sigmoid of the second."""
    values, gates = P.Split(axis, 2)(x)
    return values * sigmoid(gates)
