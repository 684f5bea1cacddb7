"""Eager mode on a GPU: each primitive runs as a graph of one node, which is compiled once."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcell.backend.cuda import arrays
from graphcell.backend.cuda.executable import compile_for_gpu
from graphcell.backend.executable import CheckFailed
from graphcell.backend.lowering.graphs import can_lower
from graphcell.backend.placement import GPU_RULES
from graphcell.backend.recent import Recent
from graphcell.ir.graph import Graph, trace
from graphcell.ir.places import Place, resolved
from graphcell.ir.primitive import EAGER, Params, Primitive, bind
from graphcell.ir.primitives import control, elementwise, sources, views
from graphcell.ir.types import TensorType
from graphcell.ir.values import Array, NotConcreteError, Value

_SAME_BYTES = (
    elementwise.copy,
    elementwise.stop_gradient,
    elementwise.transfer,
    views.reshape,
    control.custom_vjp,
)

_compiled: Recent[Callable[..., Any]] = Recent(4096)
_lock = threading.Lock()


def evaluate(primitive: Primitive, operands: Sequence[Value], params: Params) -> Sequence[Value]:
    """For operands in any place."""
    values = [operand for operand in operands if isinstance(operand, Array)]
    if len(values) < len(operands):
        raise NotConcreteError(f"the operands of this {primitive} are known only at run time")
    types = primitive.result_types([x.type for x in values], params)
    if primitive in _SAME_BYTES:
        return list(map(arrays.copied, values, types))
    places = [resolved(type.place) for type in (*types, *[x.type for x in values])]
    place = next((place for place in places if place.kind == "gpu"), None)
    if place is not None and primitive in GPU_RULES:
        return GPU_RULES[primitive](*values, **params)
    is_python = primitive.effect or not (can_lower(primitive) or primitive.decompose)
    if place is None or is_python or primitive is sources.constant:
        return EAGER.apply(primitive, values, params)
    if primitive is sources.full:  # the number is data, or each new one would need its own kernel
        (type,) = types
        ones = (1,) * type.ndim
        number = Array(np.full(ones, params["value"], type.dtype.numpy), type.with_shape(ones))
        return [number] if type.size == 1 else evaluate(views.broadcast, [number], {"shape": type.shape})
    try:
        return _one_node(primitive, [x.type for x in values], params, place)(*values)
    except CheckFailed as failure:
        raise failure.node.params["error"](failure.node.params["message"]) from None


def _one_node(
    primitive: Primitive, types: list[TensorType], params: Params, place: Place
) -> Callable[..., Any]:
    gpu = arrays.device_for(place)
    has_regions = any(isinstance(value, Graph) for value in params.values())
    key = primitive, *types, repr(params), gpu
    with _lock:
        run = _compiled.get(key)
    if run is None:
        run = compile_for_gpu(trace(lambda *inputs: bind(primitive, inputs, params), types), {}, gpu).run
        if not has_regions:  # which `repr` does not spell out
            with _lock:
                _compiled.put(key, run)
    return run
