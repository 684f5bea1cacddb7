"""Cotangents that only some runs have, and how cotangents add up.

Eager code sends no cotangent to a value that only a branch not taken reads. A graph has to send something,
and zero will not do: times an infinite slope, such as that of `sqrt` at 0, it is NaN. So branches and loops
send a flag with it. The flag follows the cotangent back, and discards it where it meets another.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.places import Place
from graphcell.ir.primitive import Primitive, Step
from graphcell.ir.primitives.elementwise import masked, moved_to
from graphcell.ir.primitives.sources import filled, zeros
from graphcell.ir.primitives.views import broadcast_to
from graphcell.ir.types import TensorType
from graphcell.ir.values import Value


@dataclass(frozen=True, slots=True)
class Flagged:
    """A cotangent that exists only in the runs in which the bool scalar `flag` is true."""

    value: Value
    flag: Value
    is_zero_otherwise: bool = False  # else it may then hold anything


Cotangent = Value | Flagged | None


def flagged(cotangent: Cotangent, flag: Value) -> Flagged | None:
    if isinstance(cotangent, Flagged):
        return Flagged(cotangent.value, flag & moved_to(cotangent.flag, flag.type.place))
    return None if cotangent is None else Flagged(cotangent, flag)


def either(flag: Value, other: Value) -> Value:
    return flag | moved_to(other, flag.type.place)


def flag_of(cotangent: Cotangent, place: Place) -> Value:
    """Whether this run has the cotangent."""
    if isinstance(cotangent, Flagged):
        return moved_to(cotangent.flag, place)
    return filled(TensorType(dtypes.bool_, (), place), cotangent is not None)


def settled(cotangent: Value | Flagged) -> Value:
    """A plain value, which is zero in the runs that do not have the cotangent."""
    if not isinstance(cotangent, Flagged):
        return cotangent
    value = cotangent.value
    return value if cotangent.is_zero_otherwise else only_if(flag_of(cotangent, value.type.place), value)


def or_zeros(cotangent: Cotangent, like: Value) -> Value:
    return zeros(like.type) if cotangent is None else settled(cotangent)


def add_cotangents(a: Value | Flagged, b: Value | Flagged) -> Value | Flagged:
    if not isinstance(a, Flagged) or not isinstance(b, Flagged):
        return add_values(settled(a), settled(b))
    if a.flag is b.flag:
        return Flagged(add_values(a.value, b.value), a.flag, a.is_zero_otherwise and b.is_zero_otherwise)
    return Flagged(add_values(settled(a), settled(b)), either(a.flag, b.flag), is_zero_otherwise=True)


def add_values(a: Value, b: Value) -> Value:
    if a.dtype.kind == "stack":
        from graphcell.ir.primitives.control import add_stacks  # it is built on this module

        return add_stacks(a, b)
    return a + b


def discarding(flag: Value, x: Value) -> Value:
    return masked(broadcast_to(flag, x.shape), x)


def _only_if_gradient(step: Step, cotangents: Sequence[Any]) -> list[Any]:
    return [None, flagged(cotangents[0], step.inputs[0])]


# Its second operand if the flag is true, and else zeros. Unlike `select`, it then sends no cotangent back.
only_if = Primitive("only_if", lambda flag, x: x, gradient=_only_if_gradient, decompose=discarding)
