"""The tensors inside nested tuples, lists, dicts and dataclasses. Compiled code parses these functions."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

from graphcell.tensor.tensor import Tensor


def _is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def children(value: Any) -> list[Any]:
    if isinstance(value, (tuple, list)):
        return list(value)
    if isinstance(value, dict):
        return list(value.values())
    return [getattr(value, field.name) for field in dataclasses.fields(value)] if _is_record(value) else []


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    return [tensor for child in children(value) for tensor in tensors_in(child)]


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """`value` with each tensor replaced. A part that holds no tensor stays the same object."""
    if isinstance(value, Tensor):
        return function(value)
    if not tensors_in(value):
        return value
    return with_children(value, [map_tensors(function, child) for child in children(value)])


def with_children(value: Any, items: list[Any]) -> Any:
    """A container like `value` that holds `items` in the places of its own."""
    if isinstance(value, list):
        return items
    if isinstance(value, tuple):
        return type(value)(*items) if hasattr(type(value), "_fields") else tuple(items)
    if isinstance(value, dict):
        made = copy.copy(value)  # which keeps its class, and a `defaultdict`'s factory
        for key, item in zip(value, items):
            made[key] = item
        return made
    made = object.__new__(type(value))
    for field, item in zip(dataclasses.fields(value), items):
        object.__setattr__(made, field.name, item)
    return made


def with_tensors(value: Any, tensors: list[Tensor]) -> Any:
    """`value` with `tensors` in the places of its own."""
    remaining = list(tensors)[::-1]
    return map_tensors(lambda _: remaining.pop(), value)
