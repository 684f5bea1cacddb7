"""Random numbers. Each draw takes a fresh key, and an element depends only on that key and its index."""

from __future__ import annotations

import math
import os
import secrets
import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.primitive import state
from graphcell.ir.primitives.elementwise import cast, cos, log, rem, shift_right, sqrt
from graphcell.ir.primitives.random import threefry
from graphcell.ir.primitives.sources import full_like, iota, zeros
from graphcell.ir.primitives.views import broadcast_to
from graphcell.ir.types import Shape
from graphcell.ir.values import Value, Var
from graphcell.tensor.arguments import to_int
from graphcell.tensor.box import captured
from graphcell.tensor.operands import fitted
from graphcell.tensor.tensor import Tensor

_GOLDEN = 0x9E3779B97F4A7C15  # multiples of 2**64 / phi stay far apart, so two seeds' keys do not meet
_FRACTION_BITS = 24  # as many as a float32 holds


def new_stream(seed: int) -> Tensor:
    """A stream of draws is a tensor that holds the next key: the scrambled seed plus the draws so far."""
    return Tensor(np.uint64(seed * _GOLDEN % 2**64))


_global_stream = new_stream(secrets.randbits(64))
_seed: int | None = None
_drawing = threading.RLock()  # without it, two threads could take the same key


def _unlock_in_child() -> None:
    global _drawing
    _drawing = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)


def set_seed(seed: int) -> None:
    """Make initializers, random operators and `numpy.random` repeat from here on."""
    global _seed
    seed = to_int(seed, "the seed", minimum=0)
    _require_eager()
    _seed = seed
    _global_stream.assign_value(new_stream(seed))
    np.random.seed(seed % 2**32)


def get_seed() -> int | None:
    """What `set_seed` was last given."""
    _require_eager()
    return _seed


def _require_eager() -> None:
    """Python state cannot be touched at compile time. In a trace this raises, and the call falls back."""
    captured(_global_stream)._contents(differentiable=False)


def _own_turn() -> AbstractContextManager[Any]:
    """A trace changes only its own copy of a stream, and may hold locks that an eager draw needs."""
    return nullcontext() if state.interpreter.symbolic else _drawing


def host_key() -> int:
    """One draw from the global stream, to seed a NumPy generator."""
    with _own_turn():
        key = int(captured(_global_stream))
        _next_key(_global_stream)
    return key


def _next_key(stream: Tensor) -> Value:
    stream = stream if isinstance(stream._value, Var) else captured(stream)
    with _own_turn():
        key = stream._value
        stream._write(key + 1)
    return key


def _bits(shape: Shape, stream: Tensor | None) -> Value:
    key = _next_key(_global_stream if stream is None else stream)
    # The row-major index, axis by axis, so that a device computes only its own slice of it.
    type = key.type.with_shape(shape)
    counter = iota(type=type, axis=0) if shape else zeros(type)
    for axis in range(1, len(shape)):
        counter = counter * shape[axis] + iota(type=type, axis=axis)
    return threefry(broadcast_to(key, shape), counter)


def _fraction(bits: Value) -> Value:
    """The low 32 of `bits` as a float32 in [0, 1)."""
    word = cast(bits, dtypes.uint32)
    top = cast(shift_right(word, full_like(word, 32 - _FRACTION_BITS)), dtypes.int32)
    return cast(top, dtypes.float32) * 2.0**-_FRACTION_BITS


def uniform(shape: Shape, stream: Tensor | None = None) -> Value:
    return _fraction(_bits(shape, stream))


def integers_between(shape: Shape, low: Value, high: Value, stream: Tensor | None = None) -> Value:
    """int64 draws from [low, high). With 64 bits to each, the remainder's bias is negligible."""
    bits = _bits(shape, stream)
    low, high = (fitted(cast(bound, dtypes.int64), bits.type) for bound in (low, high))
    return cast(low + rem(bits, high - low), dtypes.int64)


def standard_normal(shape: Shape, stream: Tensor | None = None) -> Value:
    """Box and Muller's transform of the two halves of each draw."""
    bits = _bits(shape, stream)
    radius, turn = _fraction(bits), _fraction(shift_right(bits, full_like(bits, 32)))
    return sqrt(-2 * log(1 - radius)) * cos(2 * math.pi * turn)
