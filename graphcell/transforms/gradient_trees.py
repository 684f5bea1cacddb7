"""Gradients that are structured like the values they belong to. Compiled code parses these functions."""

from __future__ import annotations

from typing import Any

from graphcell.tensor.tensor import Tensor
from graphcell.transforms.trees import children, tensors_in, with_children


def structured_like(value: Any, gradients: list[Tensor]) -> Any:
    """`value` with `gradients` in the places of its tensors, and None for each part that has no tensor."""
    return _filled(value, list(gradients)[::-1])


def _filled(value: Any, remaining: list[Tensor]) -> Any:
    if isinstance(value, Tensor):
        return remaining.pop()
    if not tensors_in(value):
        return None
    return with_children(value, [_filled(child, remaining) for child in children(value)])


def counterparts(value: Any, given: Any) -> list[Tensor]:
    """What `given` holds for the tensors of `value`, in their order. The caller checks that none is missing.

    Dicts are matched by key, and numbers and arrays become tensors. Where the nesting differs, order decides.
    """
    wanted = tensors_in(value)
    if not wanted or given is None:
        return []
    if isinstance(value, dict) and isinstance(given, dict):
        return [found for key in value for found in counterparts(value[key], given.get(key))]
    if isinstance(value, (tuple, list)) and isinstance(given, (tuple, list)) and len(value) == len(given):
        return [found for part, theirs in zip(value, given) for found in counterparts(part, theirs)]
    return tensors_in(given) or [Tensor(given, wanted[0].dtype)]
