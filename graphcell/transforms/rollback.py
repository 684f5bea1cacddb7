"""Undoes the writes of an update that Python runs, if it stops half way. A native call needs no undoing."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from graphcell.frontend.protocol import higher_order
from graphcell.ir.primitive import state
from graphcell.ir.values import Array
from graphcell.tensor.tensor import Tensor


@higher_order
def all_or_nothing(update: Callable[[], Any], tensors: Callable[[], Iterable[Tensor]]) -> Any:
    """`update()`. If it raises, each of `tensors()` is left with the contents that it had."""
    if state.interpreter.symbolic:
        return update()
    before = [(tensor, value) for tensor in tensors() if isinstance(value := tensor._value, Array)]
    for _, value in before:
        value.pins += 1  # so that a compiled part of the update does not overwrite it
    try:
        return update()
    except BaseException:
        for tensor, value in before:
            if tensor._exposed:
                tensor._write(value)  # into the storage that NumPy shares
            else:
                tensor._value = value
        raise
    finally:
        for _, value in before:
            value.pins -= 1
