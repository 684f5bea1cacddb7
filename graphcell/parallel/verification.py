"""Compares every rank's results with those of the unpartitioned graph.

Both run in double precision. A different order of summation then changes the 16th digit, and cannot be
mistaken for a wrong plan, even where an optimizer divides one rounding error by another.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcell.backend.executable import CheckFailed
from graphcell.ir import dtypes
from graphcell.ir.dtypes import DType
from graphcell.ir.graph import Graph, Node, replay, trace
from graphcell.ir.primitive import bind
from graphcell.ir.primitives.effects import log
from graphcell.ir.types import StackDType, TensorType, stack_of
from graphcell.ir.values import NDArray, Value
from graphcell.parallel.partition import DeviceProgram
from graphcell.parallel.program import Program
from graphcell.parallel.simulator import simulate

TOLERANCE = 1e-6
_SMALLEST_SCALE = 1e-5  # below it, errors count as absolute


def compare(program: Program, ranks: Sequence[DeviceProgram], arrays: Sequence[NDArray]) -> float:
    """The largest error, relative to the largest element of its tensor. Raises if it is too large.

    For an update it is the change that is compared, which is the optimizer's view of the gradient.
    """
    arrays = [_wide(array) for array in arrays]
    (expected,) = _simulated([program.graph], [arrays])
    parts = [
        [layout.cut(array, rank) for array, layout in zip(arrays, device.inputs)]
        for rank, device in enumerate(ranks)
    ]
    largest = 0.0
    for rank, outputs in enumerate(_simulated([each.graph for each in ranks], parts)):
        for position, (found, whole) in enumerate(zip(outputs, expected)):
            updated = program.updates.get(position)
            before = 0 if updated is None or whole.dtype.kind not in "fc" else arrays[updated]
            error = _error(found, ranks[rank].outputs[position].cut(whole, rank), whole, before)
            if error > TOLERANCE:
                what = (
                    f"result {position}" if updated is None else f"update of {program.inputs[updated].name}"
                )
                raise RuntimeError(
                    f"The plan changes the numbers: on rank {rank}, the {what} differs from the "
                    f"unpartitioned run by a relative error of {error:.3g}."
                )
            largest = max(largest, error)
    return largest


def _simulated(graphs: Sequence[Graph], inputs: Sequence[Sequence[NDArray]]) -> list[list[NDArray]]:
    try:
        return simulate(list(map(_wide, graphs)), inputs)
    except CheckFailed as failure:
        raise failure.node.params["error"](f"{failure}\n  {failure.node.origin}") from None


def _error(found: NDArray, expected: NDArray, whole: NDArray, before: Any) -> float:
    differs = (found != expected) & ((found == found) | (expected == expected))  # NaN matches NaN
    if not differs.any():
        return 0.0
    if whole.dtype.kind not in "fc":
        return math.inf
    with np.errstate(all="ignore"):
        change = np.abs(whole - before)
        scale = np.max(change, where=np.isfinite(change), initial=_SMALLEST_SCALE)
        error = float(np.abs(found[differs] - expected[differs]).max() / scale)
    return math.inf if math.isnan(error) else error


def _wide(thing: Any) -> Any:
    """A graph, an array or a parameter of a node, with all its floats in double precision."""
    match thing:
        case StackDType():
            return stack_of(_wide(thing.element)).dtype
        case DType():
            return {"float": dtypes.float64, "complex": dtypes.complex128}.get(thing.kind, thing)
        case TensorType():
            return thing.with_dtype(_wide(thing.dtype))
        case np.ndarray():
            return thing.astype(_wide(dtypes.from_numpy(thing.dtype)).numpy)
        case Graph():
            return trace(
                lambda *inputs: replay(thing, inputs, _bind_wide), list(map(_wide, thing.input_types))
            )
        case (TensorType(), *_):
            return tuple(map(_wide, thing))
    return thing


def _bind_wide(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    if node.primitive is log:  # a comparison prints nothing
        return ()
    return bind(node.primitive, operands, {name: _wide(value) for name, value in node.params.items()})
