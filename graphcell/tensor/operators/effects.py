"""Operators about order, gradients and output."""

from __future__ import annotations

import copy
import functools
import logging
from collections.abc import Sequence
from typing import Any

from graphcell.ir.primitives import effects
from graphcell.ir.primitives.elementwise import stop_gradient
from graphcell.ir.values import NDArray
from graphcell.tensor.arguments import kind_of
from graphcell.tensor.box import Box, Scalar
from graphcell.tensor.operands import value_of
from graphcell.tensor.operators.elementwise import applying
from graphcell.tensor.tensor import Tensor

__all__ = [
    "Depend", "HistogramSummary", "ImageSummary", "Partial", "Print", "ScalarSummary", "StopGradient",
    "TensorSummary",
]  # fmt: skip

_SUMMARIES = logging.getLogger("graphcell.summary")


def _detached(x: Any) -> Any:
    """Tensors inside tuples, lists and dicts are detached too, and anything else passes through."""
    if isinstance(x, dict):
        detached = copy.copy(x)
        detached.update((key, _detached(item)) for key, item in x.items())
        return detached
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


def _summary(name: Any, value: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f"the name must be a str, not {kind_of(name)}")
    if not name:
        raise ValueError("the name cannot be empty")
    effects.log(value_of(value), emit=functools.partial(_SUMMARIES.info, "%s: %s", name))


def _scalar_summary(name: Any, value: Any) -> None:
    if value_of(value).type.size != 1:
        raise ValueError("needs a tensor with one element")
    _summary(name, value)


_SUMMARY = "(name, x): logs both at level INFO, to the logger `graphcell.summary`."
ScalarSummary = applying("ScalarSummary", _scalar_summary, _SUMMARY)
TensorSummary = applying("TensorSummary", _summary, _SUMMARY)
HistogramSummary = applying("HistogramSummary", _summary, _SUMMARY)
ImageSummary = applying("ImageSummary", _summary, _SUMMARY)
StopGradient = applying("StopGradient", _detached, "x, through which no gradient flows.")
Print = applying("Print", _print, "Prints tensors and other values, in program order.")
# Effects always happen in program order, so `expr` has happened already.
Depend = applying("Depend", lambda value, expr: value, "(value, expr): value.")
Partial = applying("Partial", functools.partial, "`functools.partial`")
