"""Primitives that run for their effect, in program order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.factors import aligned, unsplit
from graphcell.ir.primitive import Primitive
from graphcell.ir.primitives.typing_rules import require
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray


def _check_type(ok: TensorType, error: type[BaseException], message: str) -> tuple[()]:
    require(ok.dtype is dtypes.bool_, "check", "needs a bool condition", ok)
    return ()


def _check(ok: NDArray, error: type[BaseException], message: str) -> tuple[()]:
    if not ok.all():
        raise error(message)
    return ()


def _log(*arrays: NDArray, emit: Callable[..., Any]) -> tuple[()]:
    emit(*[array.copy() for array in arrays])
    return ()


# Stops the graph unless every element of `ok` is true. A compiled graph that stops has changed nothing.
check = Primitive(
    "check", _check_type, _check, factors=lambda ok, **_: aligned(ok.shape, 1, 0), multiple=True, effect=True
)
# Hands copies of its operands to `emit`. A compiled graph does so, in order, once it has finished.
log = Primitive(
    "print",
    lambda *types, emit: (),
    _log,
    factors=lambda *types, emit: unsplit(types, (), "a printed axis"),
    multiple=True,
    effect=True,
)
