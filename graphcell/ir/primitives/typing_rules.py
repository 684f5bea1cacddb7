"""Checks that the primitives' type rules share."""

from __future__ import annotations

from collections.abc import Sequence

from graphcell.ir.types import TensorType

INTEGER = ("int", "uint")
BITS = ("bool", *INTEGER)
FLOAT = ("float",)
INEXACT = ("float", "complex")
REAL = (*INTEGER, "float")
ORDERED = ("bool", *REAL)
NUMERIC = (*REAL, "complex")
DATA = ("bool", *NUMERIC)
ANY = (*DATA, "stack")


def require(condition: bool, name: str, problem: str, *types: TensorType) -> None:
    if not condition:
        raise ValueError(f"{name} {problem}, got {' and '.join(map(str, types))}")


def require_alike(name: str, kinds: Sequence[str], *types: TensorType) -> None:
    """The operands have one dtype, of one of `kinds`, and one place."""
    first = types[0]
    if first.dtype.kind not in kinds:
        raise TypeError(f"{name} is not defined for {first.dtype.name}, got {first}")
    for other in types[1:]:
        if other.dtype is not first.dtype:
            raise TypeError(f"{name} needs operands of one dtype, got {first} and {other}")
        require(other.place == first.place, name, "needs operands in one place", first, other)


def require_axes(name: str, axes: Sequence[int], x: TensorType) -> None:
    valid = all(0 <= axis < x.ndim for axis in axes) and list(axes) == sorted(set(axes))
    require(valid, name, f"needs distinct axes in ascending order, not {tuple(axes)}", x)
