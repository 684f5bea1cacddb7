"""Operators about order, gradients and output."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from graphcell.ir.primitives import effects
from graphcell.ir.primitives.elementwise import stop_gradient
from graphcell.ir.values import NDArray
from graphcell.tensor.box import Box, Scalar
from graphcell.tensor.operators.elementwise import applying
from graphcell.tensor.tensor import Tensor


def _detached(x: Any) -> Any:
    """Tensors inside tuples and lists are detached too, and anything else passes through."""
    if isinstance(x, tuple | list):
        items = map(_detached, x)
        return type(x)(*items) if hasattr(x, "_fields") else (list if isinstance(x, list) else tuple)(items)
    return Tensor._wrap(stop_gradient(x._value)) if isinstance(x, Box) else x


def _print(*items: Any) -> None:
    texts = tuple(None if isinstance(item, Box | Scalar) else str(item) for item in items)
    values = [x._value if isinstance(x, Box) else x.value for x in items if isinstance(x, Box | Scalar)]
    effects.log(*values, emit=functools.partial(_emit, texts))


def _emit(texts: Sequence[str | None], *arrays: NDArray) -> None:
    remaining = iter(arrays)
    print(*[next(remaining) if text is None else text for text in texts])


StopGradient = applying("StopGradient", _detached)
Print = applying("Print", _print)
# Effects always happen in program order, so `expr` has happened already.
Depend = applying("Depend", lambda value, expr: value)
Partial = applying("Partial", functools.partial)
