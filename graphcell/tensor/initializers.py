"""Initializers. A tensor takes its random key when it is created and its contents when it is first used."""

from __future__ import annotations

import copy
import functools
import math
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.primitive import contents, state
from graphcell.ir.primitives.elementwise import convert_array
from graphcell.ir.types import Shape, TensorType
from graphcell.ir.values import LazyArray, NDArray, Value
from graphcell.tensor.arguments import kind_of, to_choice, to_dtype, to_float, to_int, to_shape
from graphcell.tensor.box import Scalar
from graphcell.tensor.errors import reported
from graphcell.tensor.operands import NUMBERS, duplicate, fitted, value_of, weak
from graphcell.tensor.random import host_key
from graphcell.tensor.tensor import Tensor

__all__ = [
    "Constant", "Dirac", "HeNormal", "HeUniform", "Identity", "Initializer", "Normal", "One", "Orthogonal",
    "TruncatedNormal", "Uniform", "VarianceScaling", "XavierNormal", "XavierUniform", "Zero", "initializer",
]  # fmt: skip

_LEAST_SHARE = 0.001  # of a truncated distribution, whose other draws are made again
_TRUNCATED_SIGMA = 0.87962566103423978  # of a standard normal distribution that is cut at ±2


class Initializer:
    """Subclass it and define `_initialize(self, arr)`, which fills a NumPy array in place."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __call__(self, arr: NDArray) -> None:
        self._initialize(arr)

    def _initialize(self, arr: NDArray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _initialize(self, arr)")

    def _check(self, shape: Shape) -> None:
        """Refuse a shape when the tensor is created, and not only when it is filled."""


def _fill_once(made: list[NDArray], init: Initializer, type: TensorType, key: int) -> NDArray:
    """Copies of a tensor that is not filled yet share `made`, since `init` may never repeat itself."""
    if not made:
        # It may draw from `numpy.random`, which is lent a state of its own for the while.
        array, before = np.zeros(type.shape, type.dtype.numpy), np.random.get_state()
        np.random.seed(divmod(key, 2**32))
        try:
            init(array)
        finally:
            np.random.set_state(before)
        made.append(array)
    return made[0].copy()


class Constant(Initializer):
    """One number everywhere."""

    def __init__(self, value: Any) -> None:
        if not isinstance(value, (*NUMBERS, np.number, np.bool_, Scalar)):
            raise TypeError(f"Constant needs a number, not {kind_of(value)}")
        self.value = weak(value)

    def _initialize(self, arr: NDArray) -> None:
        arr[...] = convert_array(np.asarray(self.value), dtypes.from_numpy(arr.dtype))


class Zero(Constant):
    """Zeros."""

    def __init__(self) -> None:
        super().__init__(0)


class One(Constant):
    """Ones."""

    def __init__(self) -> None:
        super().__init__(1)


class Identity(Initializer):
    """Ones on the diagonal of a matrix of zeros."""

    def _check(self, shape: Shape) -> None:
        if len(shape) != 2:
            raise ValueError(f"Identity needs two dimensions, not the shape {shape}")

    def _initialize(self, arr: NDArray) -> None:
        self._check(arr.shape)
        arr[...] = np.eye(*arr.shape)


class Dirac(Initializer):
    """The weight (out, in, *kernel) of a convolution that passes on as many channels as each group can."""

    def __init__(self, groups: int = 1) -> None:
        self.groups = to_int(groups, "groups", minimum=1)

    def _check(self, shape: Shape) -> None:
        if len(shape) < 3 or shape[0] % self.groups:
            raise ValueError(f"Dirac needs (out, in, *kernel) where {self.groups} divides out, not {shape}")

    def _initialize(self, arr: NDArray) -> None:
        self._check(arr.shape)
        centre = [size // 2 for size in arr.shape[2:]]
        arr[...] = 0
        arr[:, :, *centre] = np.tile(np.eye(len(arr) // self.groups, arr.shape[1]), (self.groups, 1))


class _Random(Initializer):
    def _draw(self, generator: np.random.Generator, shape: Shape, dtype: Any) -> NDArray:
        raise NotImplementedError

    def _make(self, type: TensorType, key: int) -> NDArray:
        precision = np.float64 if type.dtype is dtypes.float64 else np.float32
        return np.asarray(self._draw(np.random.default_rng(key), type.shape, precision), type.dtype.numpy)

    def _initialize(self, arr: NDArray) -> None:
        # While a subclass fills a tensor, `numpy.random` follows that tensor's key.
        key = int(np.random.randint(2**63, dtype=np.int64))
        arr[...] = self._make(TensorType(dtypes.from_numpy(arr.dtype), arr.shape), key)


def _symmetric(generator: np.random.Generator, shape: Shape, dtype: Any, bound: float) -> NDArray:
    return (generator.random(shape, dtype) * 2 - 1) * bound


class Uniform(_Random):
    """Uniform on ±scale."""

    def __init__(self, scale: float = 0.07) -> None:
        self.scale = to_float(scale, "scale")

    def _draw(self, generator: np.random.Generator, shape: Shape, dtype: Any) -> NDArray:
        return _symmetric(generator, shape, dtype, self.scale)


class Normal(_Random):
    """A normal distribution."""

    def __init__(self, sigma: float = 0.01, mean: float = 0.0) -> None:
        self.sigma, self.mean = to_float(sigma, "sigma"), to_float(mean, "mean")
        if self.sigma < 0:
            raise ValueError(f"sigma cannot be negative, got {sigma}")

    def _draw(self, generator: np.random.Generator, shape: Shape, dtype: Any) -> NDArray:
        return generator.standard_normal(shape, dtype) * self.sigma + self.mean


class TruncatedNormal(Normal):
    """A normal distribution, cut at `a` and `b` sigmas from its mean."""

    def __init__(self, sigma: float = 0.01, mean: float = 0.0, a: float = -2.0, b: float = 2.0) -> None:
        super().__init__(sigma, mean)
        self.a, self.b = to_float(a, "a"), to_float(b, "b")
        if not math.erf(self.b / math.sqrt(2)) - math.erf(self.a / math.sqrt(2)) > 2 * _LEAST_SHARE:
            raise ValueError(f"At least {_LEAST_SHARE:.1%} of the draws must lie between a={a} and b={b}.")

    def _draw(self, generator: np.random.Generator, shape: Shape, dtype: Any) -> NDArray:
        return _truncated(generator, shape, dtype, self.a, self.b) * self.sigma + self.mean


def _truncated(generator: np.random.Generator, shape: Shape, dtype: Any, low: float, high: float) -> NDArray:
    values = generator.standard_normal(math.prod(shape), dtype)
    pending = np.flatnonzero((values < low) | (values > high))
    while pending.size:
        values[pending] = again = generator.standard_normal(pending.size, dtype)
        pending = pending[(again < low) | (again > high)]
    return values.reshape(shape)


class _OfMatrix(_Random):
    def _check(self, shape: Shape) -> None:
        if len(shape) < 2:
            raise ValueError(f"{type(self).__name__} needs at least two dimensions, not the shape {shape}")


class Orthogonal(_OfMatrix):
    """`gain` times a random matrix with orthonormal rows or columns. Axes after the first count as one."""

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = to_float(gain, "gain")

    def _draw(self, generator: np.random.Generator, shape: Shape, dtype: Any) -> NDArray:
        self._check(shape)
        rows, columns = shape[0], math.prod(shape[1:])
        q, r = np.linalg.qr(generator.standard_normal((max(rows, columns), min(rows, columns))))
        q *= np.sign(r.diagonal()) * self.gain  # without the signs, the draw would not be uniform
        return np.ascontiguousarray(q if rows >= columns else q.T).reshape(shape)


class _FanScaled(_OfMatrix):
    """For a weight of shape (out, in, *kernel): zero mean, and a variance that follows from the fans."""

    distribution: str

    def _variance(self, fan_in: int, fan_out: int) -> float:
        raise NotImplementedError

    def _draw(self, generator: np.random.Generator, shape: Shape, dtype: Any) -> NDArray:
        self._check(shape)
        fan_out, fan_in = (max(size * math.prod(shape[2:]), 1) for size in shape[:2])
        sigma = math.sqrt(self._variance(fan_in, fan_out))
        if self.distribution == "uniform":
            return _symmetric(generator, shape, dtype, math.sqrt(3) * sigma)
        if self.distribution == "truncated_normal":
            return _truncated(generator, shape, dtype, -2, 2) * (sigma / _TRUNCATED_SIGMA)
        return generator.standard_normal(shape, dtype) * sigma


class VarianceScaling(_FanScaled):
    """Has the variance scale / fan, where `mode` is "fan_in", "fan_out" or "fan_avg".

    `distribution` is "truncated_normal", "untruncated_normal" or "uniform".
    """

    def __init__(self, scale: float = 1.0, mode: str = "fan_in", distribution: str = "truncated_normal"):
        self.scale = to_float(scale, "scale")
        self.mode = to_choice(mode, "mode", "fan_in", "fan_out", "fan_avg")
        choices = "truncated_normal", "untruncated_normal", "uniform"
        self.distribution = to_choice(distribution, "distribution", *choices)
        if not self.scale > 0:
            raise ValueError(f"scale must be positive, not {scale}")

    def _variance(self, fan_in: int, fan_out: int) -> float:
        return self.scale / {"fan_in": fan_in, "fan_out": fan_out}.get(self.mode, (fan_in + fan_out) / 2)


class _Xavier(_FanScaled):
    def __init__(self, gain: float = 1) -> None:
        self.gain = to_float(gain, "gain")

    def _variance(self, fan_in: int, fan_out: int) -> float:
        return 2 * self.gain**2 / (fan_in + fan_out)


class _He(_FanScaled):
    def __init__(self, negative_slope: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"):
        self.negative_slope = to_float(negative_slope, "negative_slope")
        self.mode = to_choice(mode, "mode", "fan_in", "fan_out")
        self.nonlinearity = to_choice(nonlinearity, "nonlinearity", *self._squared_gains())

    def _squared_gains(self) -> dict[str, float]:
        linear = dict.fromkeys(("linear", "conv1d", "conv2d", "conv3d", "sigmoid"), 1.0)
        return linear | {"tanh": 25 / 9, "relu": 2, "leaky_relu": 2 / (1 + self.negative_slope**2)}

    def _variance(self, fan_in: int, fan_out: int) -> float:
        return self._squared_gains()[self.nonlinearity] / (fan_in if self.mode == "fan_in" else fan_out)


class XavierUniform(_Xavier):
    """Uniform, with the variance 2·gain² / (fan_in + fan_out)."""

    distribution = "uniform"


class XavierNormal(_Xavier):
    """Normal, with the variance 2·gain² / (fan_in + fan_out)."""

    distribution = "untruncated_normal"


class HeUniform(_He):
    """Uniform, with the variance gain² / fan. `nonlinearity` sets the gain, and `mode` the fan."""

    distribution = "uniform"


class HeNormal(_He):
    """Normal, with the variance of `HeUniform`."""

    distribution = "untruncated_normal"


_NAMED = (
    Zero, One, Identity, Dirac, Uniform, Normal, TruncatedNormal, Orthogonal, VarianceScaling, XavierUniform,
    XavierNormal, HeUniform, HeNormal,
)  # fmt: skip
_OURS = (Constant, *_NAMED)
_BY_NAME = {"zeros": Zero, "ones": One} | {kind.__name__.lower(): kind for kind in _NAMED}


@reported("initializer")
def initializer(init: Any, shape: Any = None, dtype: Any = dtypes.float32) -> Tensor:
    """A tensor from a number, an Initializer or its name. A Tensor stays as it is, if it has the shape."""
    if isinstance(init, Tensor) and (shape is None or to_shape(shape) == init.shape):
        return init
    if shape is None:
        raise ValueError("needs a shape")
    return Tensor._wrap(initial_value(init, shape, dtype))


def initial_value(init: Any, shape: Any, dtype: Any) -> Value:
    type = TensorType(to_dtype(dtype), to_shape(shape))
    if isinstance(init, Tensor | np.ndarray):
        if init.shape != type.shape:
            raise ValueError(f"the initial value has the shape {init.shape}, not {type.shape}")
        return duplicate(value_of(init, type.dtype))
    init = _to_initializer(init)
    init._check(type.shape)
    is_ours = init.__class__ in _OURS
    if is_ours and isinstance(init, _Random):
        return LazyArray(functools.partial(copy.copy(init)._make, type, host_key()), type)
    if not is_ours or not isinstance(init, Constant):
        return LazyArray(functools.partial(_fill_once, [], copy.copy(init), type, host_key()), type)
    if state.interpreter.symbolic:
        return fitted(init.value, type)
    element = contents(value_of(init.value, type.dtype))
    return LazyArray(functools.partial(np.full, type.shape, element), type)


def _to_initializer(init: Any) -> Initializer:
    if isinstance(init, Initializer):
        return init
    if isinstance(init, str):
        kind = _BY_NAME.get(init.lower().replace("_", ""))
        if kind is None:
            raise ValueError(f"there is no initializer {init!r}; the names are {', '.join(_BY_NAME)}")
        return kind()
    if isinstance(init, (*NUMBERS, np.number, np.bool_, Scalar)):
        return Constant(init)
    raise TypeError(f"init must be a number, a Tensor, an Initializer or its name, not {kind_of(init)}")
