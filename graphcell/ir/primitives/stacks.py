"""Immutable stacks, on which a loop keeps what its backward pass needs.

A stack is a scalar whose dtype is a `StackDType`; `zeros` of that type is the empty stack. The
cotangent of a stack is a stack of cotangents, so push and pop are each other's gradient. On top of each
cotangent lies its flag, as a tensor that is zero if the run does not have it. A stack never leaves the call
that made it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.cotangents import Cotangent, Flagged, flag_of, or_zeros
from graphcell.ir.factors import Factors, aligned, named, split_shape
from graphcell.ir.primitive import Cotangents, Primitive, Step
from graphcell.ir.primitives.elementwise import cast, ne
from graphcell.ir.primitives.sources import zeros
from graphcell.ir.primitives.typing_rules import require
from graphcell.ir.primitives.views import broadcast_to, reshaped, slice_axis
from graphcell.ir.types import StackDType, TensorType, stack_of
from graphcell.ir.values import NDArray, Value


@dataclass(frozen=True, eq=False)
class _Link:
    rest: Any
    top: NDArray


def element_of(stack: TensorType) -> TensorType:
    assert isinstance(stack.dtype, StackDType), f"{stack} is not a stack"
    return stack.dtype.element


def _push_type(stack: TensorType, x: TensorType) -> TensorType:
    require(stack is stack_of(x), "push", "needs a stack of its operand's type", stack, x)
    return stack


def _pop(stack: NDArray, element: TensorType) -> tuple[Any, Any]:
    link = stack.item()
    return (link.rest, link.top.copy()) if link else (0, np.zeros(element.shape, element.dtype.numpy))


def _holds_flags(stack: Value) -> bool:
    element = element_of(stack.type)
    return element.size > 0 and element.dtype.kind != "stack"


def _push_gradient(step: Step, cotangents: Sequence[Any]) -> Sequence[Any]:
    (stack,) = cotangents
    if not _holds_flags(stack):
        return popped(stack)
    stack, flags = popped(stack)
    flag = reshaped(slice_axis(reshaped(flags, (flags.type.size,)), 0, 0, 1), ())
    stack, top = popped(stack)
    return [stack, Flagged(top, ne(flag, zeros(flag.type)), is_zero_otherwise=True)]


def _pop_gradient(step: Step, cotangents: Sequence[Cotangent]) -> Cotangents:
    stack, top = push(*map(or_zeros, cotangents, step.outputs)), step.outputs[1]
    if not _holds_flags(stack):
        return [stack]
    flag = cast(flag_of(cotangents[1], top.type.place), top.dtype)
    return [push(stack, broadcast_to(flag, top.shape))]


def _is_empty_factors(stack: TensorType) -> Factors:
    shape = split_shape(stack)
    return named([shape], [range(len(shape))], [((), ())])


def popped(stack: Value) -> tuple[Value, Value]:
    """The rest of the stack, and its top."""
    return pop(stack, element=element_of(stack.type))


push = Primitive(
    "push",
    _push_type,
    lambda stack, x: _Link(stack.item(), x.copy()),
    _push_gradient,
    factors=lambda stack, x: aligned(split_shape(x), 2),
)
# The empty stack gives itself and zeros.
pop = Primitive(
    "pop",
    lambda stack, element: (stack, element),
    _pop,
    _pop_gradient,
    factors=lambda stack, element: aligned(split_shape(stack), 1, 2),
    takes_flags=True,
    multiple=True,
)
is_empty = Primitive(
    "is_empty",
    lambda stack: stack.with_dtype(dtypes.bool_),
    lambda stack: not stack.item(),
    factors=_is_empty_factors,
)
