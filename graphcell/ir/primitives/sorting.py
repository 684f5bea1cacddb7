"""Sorting along the last axis.

Back ends compile the decomposition, a bitonic network. It takes about (log2 n)² / 2 passes, and each is one
fused map in which every element is independent, so it suits vectors and GPU threads alike.
"""

from __future__ import annotations

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.factors import Factors, by_axis
from graphcell.ir.primitive import Primitive
from graphcell.ir.primitives.composites import pad_last
from graphcell.ir.primitives.control import loop
from graphcell.ir.primitives.elementwise import eq, ne, select, widen
from graphcell.ir.primitives.indexing import gather
from graphcell.ir.primitives.sources import filled, full_like, iota
from graphcell.ir.primitives.typing_rules import REAL, require, require_alike
from graphcell.ir.primitives.views import broadcast_to, slice_axis
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray, Value


def _argsort_type(x: TensorType, descending: bool) -> TensorType:
    require_alike("argsort", REAL, x)
    require(x.ndim > 0, "argsort", "needs at least one axis", x)
    return x.with_dtype(dtypes.int64)


def _argsort(x: NDArray, descending: bool) -> NDArray:
    if not descending:
        return np.argsort(widen(x), kind="stable")
    # Reversed twice, so that equal elements keep their order.
    return x.shape[-1] - 1 - np.argsort(widen(x)[..., ::-1], kind="stable")[..., ::-1]


def _is_below(a: Value, b: Value) -> Value:
    return (a < b) | (eq(a, a) & ne(b, b))


def _is_clear(bits: Value, mask: Value) -> Value:
    return eq(bits & broadcast_to(mask, bits.shape), full_like(bits, 0))


def _bitonic_network(x: Value, descending: bool) -> Value:
    axis, count = x.ndim - 1, x.shape[-1]
    index = x.type.with_dtype(dtypes.int64)
    if count < 2 or not x.type.size:
        return filled(index, 0)
    levels = (count - 1).bit_length()
    keys = pad_last(x, ((0, 2**levels - count),), 0)

    def exchange(run: Value, stride: Value, keys: Value, order: Value) -> list[Value]:
        """Compare each element with the one `stride` away. Runs of length `run` rise and fall in turn."""
        here = iota(type=index.with_shape((2**levels,)), axis=0)
        there = here ^ broadcast_to(stride, here.shape)
        other_keys, other_order = gather(keys, there, axis=axis), gather(order, there, axis=axis)
        ahead, behind = _is_below(keys, other_keys), _is_below(other_keys, keys)
        ahead, behind = (behind, ahead) if descending else (ahead, behind)
        # Ties, and the padding at the end, go by their first position.
        by_key = (ahead | behind) & (order < count) & (other_order < count)
        comes_first = select(by_key, ahead, order < other_order)
        wants_first = eq(_is_clear(here, stride), _is_clear(here, run))
        stays = eq(comes_first, broadcast_to(wants_first, keys.shape))
        merged = stride <= 1
        following = [select(merged, run * 2, run), select(merged, run, stride / 2)]
        return [*following, select(stays, keys, other_keys), select(stays, order, other_order)]

    scalar = index.with_shape(())
    start = [filled(scalar, 2), filled(scalar, 1), keys, iota(type=index.with_shape(keys.shape), axis=axis)]
    *_, order = loop(start, lambda run, *_: run <= 2**levels, exchange, trips=levels * (levels + 1) // 2)
    return slice_axis(order, axis, 0, count)


def _argsort_factors(x: TensorType, descending: bool) -> Factors:
    return by_axis([x], x.shape, [x.ndim - 1], "the axis that it sorts", x.size * x.shape[-1].bit_length())


# The int64 positions that put each row in order. It is stable, and NaN is the largest.
argsort = Primitive("argsort", _argsort_type, _argsort, decompose=_bitonic_network, factors=_argsort_factors)
