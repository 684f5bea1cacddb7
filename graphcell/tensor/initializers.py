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
from graphcell.tensor.arguments import kind_of, to_choice, to_dtype, to_float, to_shape
from graphcell.tensor.box import Scalar
from graphcell.tensor.errors import reported
from graphcell.tensor.operands import NUMBERS, duplicate, fitted, value_of, weak
from graphcell.tensor.random import host_key
from graphcell.tensor.tensor import Tensor

__all__ = [
    "Constant", "HeNormal", "HeUniform", "Initializer", "Normal", "One", "Orthogonal", "TruncatedNormal",
    "Uniform", "XavierNormal", "XavierUniform", "Zero", "initializer",
]  # fmt: skip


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

    def _make(self, type: TensorType, key: int) -> NDArray:
        # A subclass draws from `numpy.random`, which is lent a state of its own for the while.
        array, before = np.zeros(type.shape, type.dtype.numpy), np.random.get_state()
        np.random.seed(divmod(key, 2**32))
        try:
            self._initialize(array)
        finally:
            np.random.set_state(before)
        return array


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


class _Random(Initializer):
    def _draw(self, generator: np.random.Generator, shape: Shape, dtype: Any) -> NDArray:
        raise NotImplementedError

    def _make(self, type: TensorType, key: int) -> NDArray:
        precision = np.float64 if type.dtype is dtypes.float64 else np.float32
        return np.asarray(self._draw(np.random.default_rng(key), type.shape, precision), type.dtype.numpy)

    def _initialize(self, arr: NDArray) -> None:
        arr[...] = self._make(TensorType(dtypes.from_numpy(arr.dtype), arr.shape), host_key())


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
    """A normal distribution cut at two sigmas from its mean."""

    def _draw(self, generator: np.random.Generator, shape: Shape, dtype: Any) -> NDArray:
        values = generator.standard_normal(math.prod(shape), dtype)
        pending = np.flatnonzero(np.abs(values) > 2)
        while pending.size:
            values[pending] = generator.standard_normal(pending.size, dtype)
            pending = pending[np.abs(values[pending]) > 2]
        return values.reshape(shape) * self.sigma + self.mean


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

    _uniform: bool

    def _variance(self, fan_in: int, fan_out: int) -> float:
        raise NotImplementedError

    def _draw(self, generator: np.random.Generator, shape: Shape, dtype: Any) -> NDArray:
        self._check(shape)
        fan_out, fan_in = (max(size * math.prod(shape[2:]), 1) for size in shape[:2])
        sigma = math.sqrt(self._variance(fan_in, fan_out))
        if self._uniform:
            return _symmetric(generator, shape, dtype, math.sqrt(3) * sigma)
        return generator.standard_normal(shape, dtype) * sigma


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

    _uniform = True


class XavierNormal(_Xavier):
    """Normal, with the variance 2·gain² / (fan_in + fan_out)."""

    _uniform = False


class HeUniform(_He):
    """Uniform, with the variance gain² / fan. `nonlinearity` sets the gain, and `mode` the fan."""

    _uniform = True


class HeNormal(_He):
    """Normal, with the variance of `HeUniform`."""

    _uniform = False


_BY_NAME = {"zeros": Zero, "ones": One} | {
    kind.__name__.lower(): kind
    for kind in (
        Zero,
        One,
        Uniform,
        Normal,
        TruncatedNormal,
        Orthogonal,
        XavierUniform,
        XavierNormal,
        HeUniform,
        HeNormal,
    )
}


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
    if init.__class__ not in (Constant, Zero, One):
        return LazyArray(functools.partial(copy.copy(init)._make, type, host_key()), type)
    assert isinstance(init, Constant)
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
