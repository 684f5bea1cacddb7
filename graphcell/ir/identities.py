"""Local rewrites for `simplify`. Each gives the same numbers, NaN, infinities and -0.0 included.

So `x * 0`, `x - x` and `x + 0.0` stay as they are on floats. A rule takes the definitions so far, then
the operands and the parameters. It returns the replacement, or None.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphcell.ir.dtypes import DType
from graphcell.ir.origin import Origin
from graphcell.ir.primitive import Params, Primitive, at, state
from graphcell.ir.primitives import elementwise as ew
from graphcell.ir.primitives import views
from graphcell.ir.primitives.contractions import matmul
from graphcell.ir.primitives.indexing import scatter_add
from graphcell.ir.primitives.views import Ints
from graphcell.ir.values import Value, Var


@dataclass(frozen=True, slots=True)
class Definition:
    """How a value was computed. Unlike a node's, the operands may belong to an enclosing graph."""

    primitive: Primitive
    operands: Sequence[Value]
    params: Params
    origin: Origin


Definitions = Mapping[Value, Definition]
Rule = Callable[..., Value | None]

_MOST_PARTS = 512


def fill_of(x: Value) -> Any:
    """The number in every element of `x`, or None if that is not known."""
    return x.fill if isinstance(x, Var) else None


def _made_by(primitive: Primitive, known: Definitions, x: Value) -> Definition | None:
    definition = known.get(x)
    return definition if definition is not None and definition.primitive is primitive else None


def _is(x: Value, number: float) -> bool:
    """Floats must match in sign too. Complex numbers never match: (inf + 0j) * 1 has a NaN in it."""
    fill = fill_of(x)
    if fill != number or x.dtype.kind == "complex":
        return False
    return x.dtype.kind != "float" or math.copysign(1, fill) == math.copysign(1, number)


def _either_order(rule: Rule) -> Rule:
    def both(known: Definitions, x: Value, y: Value) -> Value | None:
        found = rule(known, x, y)
        return rule(known, y, x) if found is None else found

    return both


def _own_inverse(primitive: Primitive) -> Rule:
    def rule(known: Definitions, x: Value, **params: Any) -> Value | None:
        inner = _made_by(primitive, known, x)
        return inner.operands[0] if inner and inner.params == params else None

    return rule


# ---------------------------------------------------------------- arithmetic


def _add(known: Definitions, x: Value, y: Value) -> Value | None:
    if _is(y, -0.0):
        return x
    # A gather's gradient is added where it lands, not spread over a table of zeros first. That reorders
    # a sum and can keep a -0.0, so floats qualify only in a backward pass, whose order nobody wrote.
    inner = _made_by(scatter_add, known, y)
    if inner and fill_of(inner.operands[0]) == 0 and (inner.origin.backward or x.dtype.is_integer):
        with at(inner.origin):
            return scatter_add(x, *inner.operands[1:], **inner.params)
    return _joined(known, x, y) if state.origin.backward else None


def _joined(known: Definitions, *terms: Value) -> Value | None:
    """The gradients of the parts of a `split` are joined, rather than each padded with zeros and added."""
    pads, pending = list[Definition](), list(terms)
    while pending:
        made = known.get(pending.pop())
        if made and made.primitive is ew.add and len(pending) + len(pads) < _MOST_PARTS:
            pending += made.operands
        elif made and made.primitive is views.pad and made.params["value"] == 0:
            pads.append(made)
        else:
            return None
    pads.sort(key=lambda made: made.params["starts"])
    parts, shape = [made.operands[0] for made in pads], terms[0].shape
    cut = {axis for part in parts for axis, dim in enumerate(part.shape) if dim != shape[axis]}
    if len(cut) != 1:
        return None
    (axis,) = cut
    edges = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
    is_dense = all(made.params["steps"][axis] == 1 for made in pads)
    tiles = edges == [*[made.params["starts"][axis] for made in pads], shape[axis]]
    return views.concat(*parts, axis=axis) if is_dense and tiles else None


def _mul(known: Definitions, x: Value, y: Value) -> Value | None:
    if _is(y, 1):
        return x
    return y if x.dtype.is_integer and _is(y, 0) else None


def _pow(known: Definitions, x: Value, y: Value) -> Value | None:
    if _is(y, 1):
        return x
    return x * x if _is(y, 2) else None


def _logical(neutral: bool) -> Rule:
    def rule(known: Definitions, x: Value, y: Value) -> Value | None:
        if x.dtype.kind == "bool" and fill_of(y) is not None:
            return x if fill_of(y) == neutral else y
        return x if x is y else None

    return _either_order(rule)


def _select(known: Definitions, keep: Value, x: Value, y: Value) -> Value | None:
    if fill_of(keep) is not None:
        return x if fill_of(keep) else y
    return x if x is y else None


def _convert(known: Definitions, x: Value, dtype: DType) -> Value | None:
    if dtype is x.dtype:
        return x
    inner = _made_by(ew.convert, known, x)
    was_widened = dtype.kind == "bool" or (dtype.kind == x.dtype.kind and dtype.itemsize < x.dtype.itemsize)
    return inner.operands[0] if inner and was_widened and inner.operands[0].dtype is dtype else None


# ---------------------------------------------------------------- views


def _of_shape(primitive: Primitive) -> Rule:
    """For `reshape` and `broadcast`, of which only the last in a chain counts."""

    def rule(known: Definitions, x: Value, shape: Ints) -> Value | None:
        if shape == x.shape:
            return x
        inner = _made_by(primitive, known, x)
        return primitive(inner.operands[0], shape=shape) if inner else None

    return rule


def _transpose(known: Definitions, x: Value, perm: Ints) -> Value | None:
    if perm == tuple(range(x.ndim)):
        return x
    inner = _made_by(views.transpose, known, x)
    if inner is None:
        return None
    return views.transpose(inner.operands[0], perm=tuple(inner.params["perm"][axis] for axis in perm))


def _slice(known: Definitions, x: Value, starts: Ints, sizes: Ints, steps: Ints) -> Value | None:
    if sizes == x.shape:
        return x
    if inner := _made_by(views.slice_, known, x):
        offsets, strides = inner.params["starts"], inner.params["steps"]
        starts = tuple(offset + start * stride for offset, start, stride in zip(offsets, starts, strides))
        steps = tuple(step * stride for step, stride in zip(steps, strides))
        return views.slice_(inner.operands[0], starts=starts, sizes=sizes, steps=steps)
    if inner := _made_by(views.pad, known, x):
        padded = (inner.params["starts"], inner.operands[0].shape, inner.params["steps"])
        return inner.operands[0] if padded == (starts, sizes, steps) else None
    return None


def swaps_matrix_axes(perm: Ints) -> bool:
    rank = len(perm)
    return perm == (*range(rank - 2), rank - 1, rank - 2)


def _matmul(known: Definitions, a: Value, b: Value, transpose_a: bool, transpose_b: bool) -> Value | None:
    left, right = (_made_by(views.transpose, known, x) for x in (a, b))
    if left and swaps_matrix_axes(left.params["perm"]):
        return matmul(left.operands[0], b, transpose_a=not transpose_a, transpose_b=transpose_b)
    if right and swaps_matrix_axes(right.params["perm"]):
        return matmul(a, right.operands[0], transpose_a=transpose_a, transpose_b=not transpose_b)
    return None


IDENTITIES: dict[Primitive, Rule] = {
    ew.copy: lambda known, x: x,
    ew.stop_gradient: lambda known, x: x,
    ew.transfer: lambda known, x, place: x if place == x.type.place else None,
    ew.convert: _convert,
    ew.add: _either_order(_add),
    ew.sub: lambda known, x, y: x if _is(y, 0.0) else None,
    ew.mul: _either_order(_mul),
    ew.div: lambda known, x, y: x if _is(y, 1) else None,
    ew.pow_: _pow,
    ew.neg: _own_inverse(ew.neg),
    ew.not_: _own_inverse(ew.not_),
    ew.and_: _logical(neutral=True),
    ew.or_: _logical(neutral=False),
    ew.select: _select,
    views.reshape: _of_shape(views.reshape),
    views.broadcast: _of_shape(views.broadcast),
    views.transpose: _transpose,
    views.reverse: _own_inverse(views.reverse),
    views.slice_: _slice,
    views.pad: lambda known, x, shape, **_: x if shape == x.shape else None,
    views.concat: lambda known, *parts, axis: parts[0] if len(parts) == 1 else None,
    matmul: _matmul,
}
