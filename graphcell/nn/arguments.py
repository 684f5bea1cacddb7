"""Checks and conversions of the arguments that Cells take. Their errors name the Cell."""

from __future__ import annotations

import math
from typing import Any

from graphcell.ir.dtypes import int64
from graphcell.tensor.arguments import kind_of, to_choice, to_flag, to_float, to_int, to_ints
from graphcell.tensor.tensor import Tensor
from graphcell.tensor.tensor import as_tensor as as_tensor


def as_image(owner: object, sequences: Any) -> Tensor:
    """(N, C, L) as (N, C, 1, L), for a 1-D layer that is built on the 2-D operator."""
    x = as_tensor(sequences)
    if x.ndim != 3:
        raise ValueError(f"{type(owner).__name__} needs an input of shape (N, C, L), got {x.shape}.")
    return x.expand_dims(2)


def lengths(owner: object, name: str, value: Any, batch: int, steps: int) -> Tensor:
    """How many of a padded batch's `steps` each sample has."""
    found = as_tensor(value)
    if found.shape != (batch,) or not found.dtype.is_integer:
        raise ValueError(
            f"{_label(owner, name)} must be {batch} integers, got {found.dtype.name} of shape {found.shape}."
        )
    found = found.astype(int64, copy=False)
    if ((found < 0) | (found > steps)).any():
        raise ValueError(f"{_label(owner, name)} must each be from 0 to the {steps} steps that there are.")
    return found


def _label(owner: object, name: str) -> str:
    return f"{owner if isinstance(owner, str) else type(owner).__name__}: {name!r}"


def instance(owner: object, name: str, value: Any, kind: Any, what: str) -> Any:
    if not isinstance(value, kind):
        given = f"the class {value.__name__} itself" if isinstance(value, type) else kind_of(value)
        raise TypeError(f"{_label(owner, name)} must be {what}, not {given}")
    return value


def function(owner: object, name: str, value: Any) -> Any:
    if isinstance(value, type):
        raise TypeError(f"{_label(owner, name)} must be an instance, {value.__name__}(), not the class")
    if not callable(value):
        raise TypeError(f"{_label(owner, name)} must be a Cell or a function, not {kind_of(value)}")
    return value


def flag(owner: object, name: str, value: Any) -> bool:
    return to_flag(value, _label(owner, name))


def choice(owner: object, name: str, value: Any, choices: tuple[str, ...]) -> str:
    return to_choice(value, _label(owner, name), *choices)


def integer(owner: object, name: str, value: Any, least: int | None = 1) -> int:
    return to_int(value, _label(owner, name), least)


def sizes(owner: object, name: str, value: Any, count: int, least: int | None = 1) -> tuple[int, ...]:
    """`count` ints, or one that stands for them all."""
    found = to_ints(value, _label(owner, name), least)
    if len(found) not in (1, count):
        raise ValueError(f"{_label(owner, name)} must be an int or {count} ints, not {value}")
    return found if len(found) == count else found * count


def paddings(owner: object, padding: Any, pad_mode: str, axes: int) -> tuple[int, ...]:
    """A convolution's padding before and after each axis, from one int, one for each axis, or all of them."""
    if isinstance(padding, (tuple, list)) and len(padding) == axes:
        padding = [amount for amount in padding for _ in range(2)]
    found = sizes(owner, "padding", padding, 2 * axes, least=0)
    if any(found) and pad_mode != "pad":
        raise ValueError(f"{_label(owner, 'padding')} needs pad_mode='pad', got {pad_mode!r}.")
    return found


def groups(owner: object, group: Any, in_channels: int, out_channels: int) -> int:
    count = integer(owner, "group", group)
    if in_channels % count or out_channels % count:
        raise ValueError(
            f"{_label(owner, 'group')} must divide both numbers of channels, "
            f"got {count} for {in_channels} and {out_channels}."
        )
    return count


def number(
    owner: object, name: str, value: Any, low: float = 0, high: float = math.inf, ends: str = "[)"
) -> float:
    """`ends` says, in the notation of intervals, which of the bounds are allowed."""
    plain = to_float(value, _label(owner, name))
    if not (low < plain < high or (plain == low and ends[0] == "[") or (plain == high and ends[1] == "]")):
        raise ValueError(f"{_label(owner, name)} must be in {ends[0]}{low}, {high}{ends[1]}, not {plain}")
    return plain


def positive(owner: object, name: str, value: Any) -> float:
    return number(owner, name, value, ends="()")


def finite(owner: object, name: str, value: Any) -> float:
    return number(owner, name, value, -math.inf, ends="()")
