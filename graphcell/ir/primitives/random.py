"""Counter-based random bits: a pure function, so every back end and every sharding draws the same."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from graphcell.ir.dtypes import uint32, uint64
from graphcell.ir.primitive import Primitive
from graphcell.ir.primitives.elementwise import pointwise
from graphcell.ir.primitives.typing_rules import require
from graphcell.ir.types import TensorType

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_NUMPY_MATH = SimpleNamespace(cast=lambda x, dtype: x.astype(dtype.numpy))


def _threefry(m: Any, key: Any, counter: Any) -> Any:
    """Threefry-2x32 with 20 rounds. The low half of each 64-bit number is its first word."""
    k0, k1 = m.cast(key, uint32), m.cast(key >> 32, uint32)
    keys = (k0, k1, k0 ^ k1 ^ _PARITY)
    a, b = m.cast(counter, uint32) + k0, m.cast(counter >> 32, uint32) + k1
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = ((b << bits) | (b >> (32 - bits))) ^ a
        a, b = a + keys[group % 3], b + keys[(group + 1) % 3] + group
    return m.cast(a, uint64) | (m.cast(b, uint64) << 32)


def _threefry_type(key: TensorType, counter: TensorType) -> TensorType:
    require(key is counter and key.dtype is uint64, "threefry", "needs two uint64 of one shape", key, counter)
    return key


threefry = Primitive(
    "threefry",
    _threefry_type,
    lambda key, counter: _threefry(_NUMPY_MATH, key, counter),
    scalar=_threefry,
    factors=pointwise,
)
