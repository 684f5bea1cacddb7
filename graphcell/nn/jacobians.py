"""`jvp` and `vjp` as Cells."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphcell.nn.cell import Cell
from graphcell.transforms.jacobians import jvp, vjp_at


class _Product(Cell):
    def __init__(self, fn: Callable[..., Any]) -> None:
        super().__init__(auto_prefix=False)
        if not callable(fn):
            raise TypeError(f"{type(self).__name__} takes a function or a Cell, not {type(fn).__name__}.")
        self.fn = fn


class Jvp(_Product):
    """`Jvp(fn)(*inputs, v)` gives `fn(*inputs)` and the product of its Jacobian with `v`."""

    def construct(self, *args: Any) -> Any:
        return jvp(self.fn, args[:-1], args[-1])


class Vjp(_Product):
    """`Vjp(fn)(*inputs, v)` gives `fn(*inputs)` and the product of `v` with its Jacobian."""

    def construct(self, *args: Any) -> Any:
        return vjp_at(self.fn, args[0] if len(args) == 2 else args[:-1], args[-1])
