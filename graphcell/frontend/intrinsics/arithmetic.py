"""Operators as functions, reductions, and conversions to numbers and to text."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from graphcell.frontend import (
    calls,
    containers,
    numbers,
    operators,
    prelude,
    protocol,
    sequences,
    static,
    text,
)
from graphcell.frontend.errors import Unsupported
from graphcell.frontend.intrinsics.registry import family, intrinsic
from graphcell.frontend.looking import only_looks
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import Host, Iter, Number, View
from graphcell.ir import dtypes
from graphcell.ir.autodiff import active_tapes
from graphcell.ir.primitive import state
from graphcell.ir.primitives.elementwise import stop_gradient
from graphcell.ir.primitives.views import reshaped
from graphcell.ir.values import Var
from graphcell.tensor.box import Box
from graphcell.tensor.tensor import Tensor

_BINARY = "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift eq ne lt le gt ge"
_REDUCTIONS: dict[Any, Any] = {
    sum: prelude.sum_,
    max: prelude.max_,
    min: prelude.min_,
    divmod: prelude.divmod_,
    math.prod: prelude.prod,
}

intrinsic(len)(lambda trace, x: operators.length(trace, x))
intrinsic(operator.getitem)(lambda trace, x, index: operators.get_item(trace, x, index))
intrinsic(operator.not_)(lambda trace, x: operators.negate(trace, x))
intrinsic(operator.is_)(lambda trace, a, b: operators.is_same(trace, a, b))
intrinsic(operator.is_not)(lambda trace, a, b: operators.negate(trace, operators.is_same(trace, a, b)))
intrinsic(bool)(lambda trace, x=False: numbers.from_condition(operators.truth(trace, x)))
intrinsic(print, by_option=0)(lambda trace, /, *args, **kwargs: text.print_(trace, *args, **kwargs))


@family(*[getattr(operator, name) for name in _BINARY.split()])
def _binary(function: Any, trace: Trace, a: Any, b: Any) -> Any:
    return operators.binary(trace, function, a, b)


@intrinsic(pow)
def _power(trace: Trace, base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return operators.binary(trace, operator.pow, base, exp)
    return operators.on_numbers(trace, pow, base, exp, mod)


@intrinsic(round)
def _rounded(trace: Trace, number: Any, ndigits: Any = None) -> Any:
    return operators.on_data(trace, round, number, *([] if ndigits is None else [ndigits]))


@family(abs, operator.abs, operator.neg, operator.pos, operator.invert)
def _unary(function: Any, trace: Trace, x: Any) -> Any:
    return operators.unary(trace, function, x)


@family(str, repr, ascii, format, str.format, str.join)
def _formatted(function: Any, trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
    return text.deferred(trace, function, *args, **kwargs)


@family(*_REDUCTIONS)
def _reduced(function: Any, trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
    if not kwargs and _are_plain_items(trace, args):
        return static.fold(trace, function, args)
    return calls.call_own(trace, _REDUCTIONS[function], *args, **kwargs)


def _are_plain_items(trace: Trace, args: Sequence[Any]) -> bool:
    """Containers among the items are not, because the result could be a copy of one."""
    if len(args) == 1 and containers.is_container(args[0]):
        args = containers.opened(trace, args[0])
    if any(isinstance(item, (Iter, View)) or containers.is_container(item) for item in args):
        return False
    return all(isinstance(item, Host) or static.is_static(item) for item in args)


@family(int, float)
def _converted(function: Any, trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1 or kwargs:
        return static.fold(trace, function, args, kwargs)
    value = _only_element(args[0], function is float) if isinstance(args[0], Box) else args[0]
    return operators.unary(trace, function, value)


@intrinsic(operator.index)
def _index(trace: Trace, value: Any) -> Any:
    if isinstance(value, Box):
        return sequences.as_index(value)
    return operators.unary(trace, operator.index, value)


@intrinsic(Tensor.item)
def _item(trace: Trace, tensor: Box, index: Any = None) -> Any:
    if index is not None:
        raise Unsupported("`Tensor.item` with an index")
    return _only_element(tensor, keeps_fraction=True)


def _only_element(tensor: Box, keeps_fraction: bool) -> Any:
    value = tensor._value
    if value.type.size != 1 or value.dtype.kind == "complex":
        raise Unsupported(f"a {value.type} tensor is turned into a Python number")
    if isinstance(value, Var) and value.fill is not None:
        return value.fill
    tapes = active_tapes()
    is_constant = len(tapes) == protocol.gradients.depth and not any(value in tape.tracked for tape in tapes)
    value = reshaped(value, ())
    if value.dtype.kind != "float":
        return Number(value if value.dtype is dtypes.bool_ else numbers.to_int(value))
    if keeps_fraction and protocol.is_taking_gradient() and not is_constant:
        if not only_looks(state.origin):  # an eager tape then finds out whether to warn
            raise Unsupported("a tensor is turned into a Python float while a gradient is taken")
        value = stop_gradient(value)
    return Number(numbers.to_float(value) if keeps_fraction else numbers.to_int(value))
