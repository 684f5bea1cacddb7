"""Names a graph's structure, so that equal graphs share their code, in this process and in later ones."""

from __future__ import annotations

import dataclasses
import hashlib
import types
from collections.abc import Hashable
from enum import Enum
from typing import Any

import numpy as np

from graphcell.ir.dtypes import DType
from graphcell.ir.graph import Graph, Node
from graphcell.ir.origin import is_own_file
from graphcell.ir.primitive import Primitive
from graphcell.ir.primitives import control, effects
from graphcell.ir.types import TensorType

_SPELLED_BY_REPR = frozenset({int, bool, str, bytes, type(None), TensorType, DType, range})


class _Unnameable(Exception):
    pass


def fingerprint(graph: Graph) -> str | None:
    """Equal for graphs that differ only in their origins, and in what their checks raise and logs emit.

    None if the graph holds something that no text stands for, such as a Python function.
    """
    try:
        return _digest(graph)
    except _Unnameable:
        return None


def is_built_in(primitive: Primitive) -> bool:
    """Whether its name says what code it gets, given graphcell's own source."""
    rules = primitive.scalar, primitive.decompose
    return all(
        is_own_file(rule.__code__.co_filename) for rule in rules if isinstance(rule, types.FunctionType)
    )


def role(node: Node) -> Hashable:
    """What a fingerprint leaves out of a node, and a pass keeps in the nodes that it makes from it."""
    if not node.primitive.effect:
        return node.origin
    return (
        node.origin,
        node.primitive,
        node.params.get("message"),
        *map(id, map(node.params.get, ("error", "emit"))),
    )


def _digest(graph: Graph) -> str:
    if not all(map(is_built_in, {node.primitive for node in graph.nodes})):
        raise _Unnameable
    numbers = {var: k for k, var in enumerate(graph.inputs)}
    lines = [repr(graph.input_types)]
    for node in graph.nodes:
        params = node.params
        if node.primitive is effects.check or node.primitive is effects.log:
            params = {}
        elif node.primitive is control.custom_vjp:
            params = {"results": params["results"]}
        settings = [(name, _spelled(value)) for name, value in params.items()]
        lines.append(f"{node.primitive.name}{[numbers[var] for var in node.inputs]}{settings}")
        for var in node.outputs:
            numbers[var] = len(numbers)
    lines.append(repr([numbers[var] for var in graph.outputs]))
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def _spelled(value: Any) -> Any:
    """Something whose `repr` is the same in every process, and differs if the value does."""
    if (
        type(value) in _SPELLED_BY_REPR
        or isinstance(value, Enum)
        or (type(value) is float and value == value)
    ):
        return value
    if isinstance(value, tuple | list):
        return [_spelled(item) for item in value]
    if isinstance(value, Graph):
        return {"graph": _digest(value)}
    if isinstance(value, Primitive):
        if is_built_in(value):
            return {"primitive": value.name}
    elif isinstance(value, np.ndarray | np.generic | float | complex):
        array = np.asarray(value)
        return {str(array.dtype): (array.shape, hashlib.sha256(array.tobytes()).digest())}
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [_spelled(getattr(value, field.name)) for field in dataclasses.fields(value)]
        return {type(value).__qualname__: fields}
    raise _Unnameable
