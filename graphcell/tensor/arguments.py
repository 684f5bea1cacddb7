"""Checks and normalises the arguments that must be known at compile time: sizes, axes, dtypes, options."""

from __future__ import annotations

import numbers
import operator
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.dtypes import DType
from graphcell.ir.types import Shape
from graphcell.tensor.box import Box, Scalar


def kind_of(argument: Any) -> str:
    """The name of the argument's type, which is the same in eager and in compiled code."""
    return (argument.python_type if isinstance(argument, Scalar) else type(argument)).__name__


def to_int(argument: Any, what: str, minimum: int | None = None) -> int:
    if kind_of(argument) in ("bool", "float") or not hasattr(argument, "__index__"):
        raise TypeError(f"{what} must be an int, not {kind_of(argument)}")
    try:
        number = operator.index(argument)
    except TypeError:  # an array or a tensor that is not one integer
        raise TypeError(f"{what} must be an int, not {kind_of(argument)}") from None
    if minimum is not None and number < minimum:
        raise ValueError(f"{what} must be at least {minimum}, not {number}")
    return number


def to_ints(argument: Any, what: str, minimum: int | None = None) -> tuple[int, ...]:
    """One int, or a sequence, array or tensor of them."""
    if isinstance(argument, Box):
        argument = argument._contents(differentiable=False)
    if isinstance(argument, np.ndarray):
        argument = argument.tolist()
    items = argument if isinstance(argument, tuple | list | range) else (argument,)
    return tuple(to_int(item, what, minimum) for item in items)


def to_shape(argument: Any) -> Shape:
    return to_ints(argument, "each size in a shape", minimum=0)


def to_float(argument: Any, what: str) -> float:
    if kind_of(argument) == "bool" or not isinstance(argument, numbers.Real | Scalar | Box):
        raise TypeError(f"{what} must be a number, not {kind_of(argument)}")
    return float(argument)  # type: ignore[arg-type]


def to_fraction(argument: Any, what: str) -> float:
    number = to_float(argument, what)
    if not 0 <= number <= 1:
        raise ValueError(f"{what} must be between 0 and 1, not {number}")
    return number


def to_flag(argument: Any, what: str) -> bool:
    if kind_of(argument) != "bool":
        raise TypeError(f"{what} must be True or False, not {kind_of(argument)}")
    return bool(argument)


def to_choice(argument: Any, what: str, *choices: str) -> str:
    """The one of `choices` that the argument spells, in any case."""
    if not isinstance(argument, str):
        raise TypeError(f"{what} must be a str, not {kind_of(argument)}")
    for choice in choices:
        if argument.lower() == choice.lower():
            return choice
    raise ValueError(f"{what} must be one of {', '.join(map(repr, choices))}, not {argument!r}")


def to_axis(argument: Any, ndim: int) -> int:
    axis = to_int(argument, "an axis")
    if not -ndim <= axis < ndim:
        raise ValueError(f"axis {axis} is out of range for {ndim} dimension(s)")
    return axis % ndim


def to_axes(argument: Any, ndim: int) -> tuple[int, ...]:
    """Distinct axes in ascending order. None and () mean all of them."""
    given = () if argument is None else to_ints(argument, "an axis")
    axes = {to_axis(axis, ndim) for axis in given}
    if len(axes) < len(given):
        raise ValueError(f"the axes {given} name one axis twice")
    return tuple(sorted(axes) if given else range(ndim))


# What a Python number becomes when nothing else decides.
DEFAULT_DTYPES: dict[type, DType] = {
    bool: dtypes.bool_,
    int: dtypes.int64,
    float: dtypes.float32,
    complex: dtypes.complex64,
}
# What a Python type means as a dtype.
_PYTHON_DTYPES = DEFAULT_DTYPES | {float: dtypes.float64, complex: dtypes.complex128}


def is_numpy_dtype(argument: Any) -> bool:
    return isinstance(argument, np.dtype) or (isinstance(argument, type) and issubclass(argument, np.generic))


def to_dtype(argument: Any) -> DType:
    """A dtype, its name, NumPy's equivalent or a Python number type, which means its own precision."""
    if isinstance(argument, DType):
        return argument
    if isinstance(argument, str):
        return dtypes.from_name("bool" if argument == "bool_" else argument)
    if is_numpy_dtype(argument):
        return dtypes.from_numpy(np.dtype(argument))
    if isinstance(argument, type) and argument in _PYTHON_DTYPES:
        return _PYTHON_DTYPES[argument]
    raise TypeError(f"expected a dtype such as graphcell.float32, not {kind_of(argument)}")


def dtype_to_nptype(dtype: Any) -> type[np.generic]:
    """NumPy's scalar type for a dtype."""
    return to_dtype(dtype).numpy.type
