"""Checks of the Trainer's arguments that take several forms."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from typing import Any

from graphcell.ir import dtypes
from graphcell.nn import arguments

_PRECISIONS = {
    **dict.fromkeys(("32", "32-true"), None),
    **dict.fromkeys(("16", "16-mixed"), dtypes.float16),
    **dict.fromkeys(("bf16", "bf16-mixed"), dtypes.bfloat16),
}


def count(name: str, value: Any, least: int = 1) -> int:
    return arguments.integer("Trainer", name, value, least)


def count_or_flag(name: str, value: Any) -> int:
    return int(value) if isinstance(value, bool) else count(name, value, 0)


def bound(name: str, value: Any) -> int | None:
    """None and -1 both mean that there is none."""
    return None if value is None or count(name, value, -1) == -1 else int(value)


def batches(name: str, value: Any, least: int = 0) -> int | float:
    """An int counts batches, and a float is a fraction of the loader."""
    if value is None or isinstance(value, float):
        return arguments.number(
            "Trainer", name, 1.0 if value is None else value, 0, 1, "(]" if least else "[]"
        )
    return count(name, value, least)


def accumulation(value: Any) -> int | dict[int, int]:
    """A dict gives the count from each epoch on."""
    name = "accumulate_grad_batches"
    if isinstance(value, Mapping):
        return {0: 1} | {count(name, epoch, 0): count(name, value[epoch]) for epoch in value}
    return count(name, value)


def seconds(value: Any) -> float | None:
    """From a timedelta, its keywords as a dict, or "DD:HH:MM:SS"."""
    if isinstance(value, str) and len(parts := value.split(":")) == 4 and all(map(str.isdigit, parts)):
        value = dict(zip(("days", "hours", "minutes", "seconds"), map(int, parts)))
    if isinstance(value, Mapping):
        value = datetime.timedelta(**value)
    if value is not None and not isinstance(value, datetime.timedelta):
        raise ValueError(f"Trainer: 'max_time' must be a timedelta, a dict or 'DD:HH:MM:SS', not {value!r}")
    return None if value is None else value.total_seconds()


def low_precision(precision: Any) -> dtypes.DType | None:
    return _PRECISIONS[arguments.choice("Trainer", "precision", str(precision), tuple(_PRECISIONS))]


def either(**spellings: Any) -> Any:
    """The one that was given, of an argument's present name and its older ones."""
    given = [name for name, value in spellings.items() if value is not None]
    if len(given) > 1:
        raise TypeError(f"{given[0]!r} and {given[1]!r} are two names of one argument. Give one of them.")
    return spellings[given[0]] if given else None
