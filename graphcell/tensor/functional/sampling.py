"""Random tensors. With a `seed`, every call gives the same one; without, they follow `set_seed`."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.tensor import operators as P
from graphcell.tensor.arguments import to_dtype, to_flag, to_int
from graphcell.tensor.functional.elementwise import cast, sub, where
from graphcell.tensor.public import public, unpacked
from graphcell.tensor.tensor import Tensor, as_tensor

__all__ = [
    "bernoulli", "gumbel_softmax", "multinomial", "normal", "rand", "rand_like", "randint", "randn",
    "randn_like", "randperm", "shuffle", "standard_normal", "uniform",
]  # fmt: skip


def operator_seed(seed: int | None) -> int:
    """To an operator, 0 means that there is no seed."""
    return 0 if seed is None else to_int(seed, "seed", minimum=0) + 1


def _floats(draws: Tensor, dtype: Any) -> Tensor:
    if to_dtype(dtype or dtypes.float32).kind != "float":
        raise TypeError(f"needs a float dtype, not {to_dtype(dtype).name}")
    return draws.astype(dtype or dtypes.float32, copy=False)


@public
def standard_normal(shape: Any, seed: int | None = None) -> Tensor:
    """float32 draws with mean 0 and variance 1."""
    return P.StandardNormal(operator_seed(seed))(shape)


@public
def normal(shape: Any, mean: Any, stddev: Any, seed: int | None = None) -> Tensor:
    """float32 draws from a normal distribution."""
    return standard_normal(shape, seed) * stddev + mean


@public
def uniform(shape: Any, minval: Any, maxval: Any, seed: int | None = None, dtype: Any = None) -> Tensor:
    """Draws from [minval, maxval), float32 by default."""
    if to_dtype(dtype or dtypes.float32).is_integer:
        return randint(minval, maxval, shape, seed, dtype=dtype)
    draws = _floats(rand(shape, seed=seed) * sub(maxval, minval) + minval, dtype)
    low, high = (cast(bound, draws.dtype) for bound in (minval, maxval))
    return where(draws == high, low, draws)  # rounded up


@public
def rand(*size: Any, dtype: Any = None, seed: int | None = None) -> Tensor:
    """Uniform draws from [0, 1)."""
    draws = _floats(P.UniformReal(operator_seed(seed))(unpacked(size)), dtype)
    return draws if draws.itemsize > 2 else draws.masked_fill(draws == 1, 0)  # rounded up


@public
def randn(*size: Any, dtype: Any = None, seed: int | None = None) -> Tensor:
    """Normal draws with mean 0 and variance 1."""
    return _floats(standard_normal(unpacked(size), seed), dtype)


@public
def rand_like(input: Any, seed: int | None = None, *, dtype: Any = None) -> Tensor:
    """`rand` with the input's shape, and by default its dtype."""
    x = as_tensor(input)
    return rand(x.shape, dtype=dtype or x.dtype, seed=seed)


@public
def randn_like(input: Any, seed: int | None = None, *, dtype: Any = None) -> Tensor:
    """`randn` with the input's shape, and by default its dtype."""
    x = as_tensor(input)
    return randn(x.shape, dtype=dtype or x.dtype, seed=seed)


@public
def randint(low: Any, high: Any, size: Any, seed: int | None = None, *, dtype: Any = None) -> Tensor:
    """Integers from `low` up to, but without, `high`: int64 by default."""
    if dtype is not None and to_dtype(dtype).is_integer and type(low) is type(high) is int:
        limits = np.iinfo(to_dtype(dtype).numpy)
        if low < limits.min or high - 1 > limits.max:
            raise OverflowError(f"{limits.dtype} cannot hold the numbers from {low} to {high - 1}")
    draws = P.UniformInt(operator_seed(seed))(size, as_tensor(low), as_tensor(high))
    return draws.astype(dtype or dtypes.int64, copy=False)


@public
def randperm(n: int, seed: int | None = None, *, dtype: Any = dtypes.int64) -> Tensor:
    """The numbers below n in a random order."""
    return P.Sort()(randint(0, 2**62, (n,), seed))[1].astype(dtype)


@public
def shuffle(x: Any, seed: int | None = None) -> Tensor:
    """The slices along axis 0, in a random order."""
    x = as_tensor(x)
    return P.Gather()(x, randperm(len(x), seed), 0)


@public
def gumbel_softmax(logits: Any, tau: Any = 1, hard: bool = False, dim: int = -1) -> Tensor:
    """A draw from the softmax, smoothed by the temperature `tau`.

    A `hard` one is one-hot, and has the gradient of the smooth one.
    """
    x = as_tensor(logits)
    if isinstance(tau, int | float) and not tau > 0:
        raise ValueError(f"tau must be positive, not {tau}")
    noise = -(-rand(x.shape).clip(2.0**-25).log()).log()
    soft = _floats(P.Softmax(dim)((x + noise) / tau), x.dtype)
    if not to_flag(hard, "hard"):
        return soft
    chosen = P.OneHot(dim)(soft.argmax(dim), x.shape[dim], 1, 0)
    return chosen + (soft - soft.detach())


@public
def bernoulli(input: Any, p: Any = 0.5, seed: int | None = None) -> Tensor:
    """1 with probability `p` and else 0, in the input's shape and dtype."""
    x = as_tensor(input)
    return (rand(x.shape, seed=seed) < p).astype(x.dtype)


@public
def multinomial(input: Any, num_samples: int, replacement: bool = True, seed: int | None = None) -> Tensor:
    """For each row of weights, int32 class numbers that are drawn in proportion to them."""
    return P.Multinomial(operator_seed(seed), replacement=replacement)(input, num_samples)
