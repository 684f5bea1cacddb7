"""Replaces Parameters by one rank's slices, as MindSpore's `auto_parallel_mode` does, and back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from graphcell.ir.primitive import contents
from graphcell.ir.values import LazyArray, NDArray
from graphcell.parallel.layout import Layout, local_type
from graphcell.tensor.parameter import Parameter

_WHOLE = "_sliced_from"


def keep_slice(parameter: Parameter, layout: Layout, rank: int) -> None:
    """Nothing is filled until it is read."""
    whole = parameter._value
    if layout.slices > 1:
        vars(parameter)[_WHOLE] = whole, layout.part(whole.shape, rank)
        _hold(
            parameter,
            LazyArray(lambda: layout.cut(contents(whole), rank), local_type(whole.type, layout)),
        )


def restore(net: Any) -> None:
    """Make the net's Parameters whole again, with what has been written to their slices."""
    for parameter in _sliced(net):
        _hold(parameter, _merged(parameter))
        del vars(parameter)[_WHOLE]


@contextmanager
def whole_parameters(net: Any) -> Iterator[None]:
    slices = [(parameter, parameter._value) for parameter in _sliced(net)]
    for parameter, _ in slices:
        _hold(parameter, _merged(parameter))
    try:
        yield
    finally:
        for parameter, value in slices:
            _hold(parameter, value)


def _sliced(net: Any) -> list[Parameter]:
    parameters = net.get_parameters() if hasattr(net, "get_parameters") else ()
    return [parameter for parameter in parameters if _WHOLE in vars(parameter)]


def _merged(parameter: Parameter) -> LazyArray:
    (whole, part), own = vars(parameter)[_WHOLE], parameter._value

    def make() -> NDArray:
        array = contents(whole).copy()
        array[part] = contents(own)
        return array

    return LazyArray(make, whole.type)


def _hold(parameter: Parameter, value: Any) -> None:
    value.boxed = True
    parameter._value, parameter._exposed = value, False
