"""Records in the graph where an operator begins and ends, and its strategy, while a plan is being made."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from graphcell.context import PYNATIVE_MODE, _settings
from graphcell.ir.primitive import at, state
from graphcell.ir.primitives.operators import Application, port, recording
from graphcell.ir.values import Value
from graphcell.tensor.tensor import Tensor

_recomputed_calls = itertools.count(1)

# Where MindSpore's strategies say more than the primitives' factors do. These describe the result:
_DESCRIBE_RESULT = ("OneHot", "Tile")
# And these keep the axis that they work along whole, although a reduction could make up for a split.
_WORKING_AXES: dict[str, Callable[[Any, Sequence[Any]], Any]] = {
    "L2Normalize": lambda operator, inputs: operator.axis,
    "GatherD": lambda operator, inputs: inputs[1],
}
# Without a strategy these only follow their target. An optimizer has thousands, so they leave no record.
_STORES = ("Assign", "AssignAdd", "AssignSub")


def is_recorded() -> bool:
    """An operator that another one calls is part of that one."""
    return recording.enabled and state.interpreter.symbolic and state.origin.operator is None


def apply_recorded(operator: Any, inputs: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """`operator._apply`, with each tensor passing through a port on its way in and out."""
    if operator.in_strategy is None and operator.name in _STORES:
        return operator._apply(*inputs, **named)
    if getattr(operator, "manual_split", None) is not None:
        raise RuntimeError(f"{operator.name} has a manual_split, but slices must be equal.\n  {state.origin}")
    arguments = (*inputs, *named.values())
    tensors = shardable_tensors(arguments)
    working = _WORKING_AXES[operator.name](operator, arguments) if operator.name in _WORKING_AXES else ()
    strategy = operator.in_strategy
    if operator.name == "DropoutDoMask" and len(strategy or ()) == 1:  # one tuple serves the mask too
        strategy *= 2
    application = Application(
        operator.name,
        state.origin,
        tuple(tensor._value.type for tensor in tensors),
        scalars=sum(not shardable_tensors(argument) for argument in arguments),
        in_strategy=strategy,
        out_strategy=operator.out_strategy,
        describes_result=operator.name in _DESCRIBE_RESULT,
        whole_axes=tuple(working) if isinstance(working, tuple | list) else (working,),
    )
    stand_ins = enter(application, tensors)
    entered = [stand_in._value for stand_in in stand_ins]
    inputs, values = with_tensors((inputs, tuple(named.values())), stand_ins)

    def leave(value: Value, index: int) -> Value:
        return port(value, application=application, index=index, leaves=True) if value.ndim else value

    with at(replace(state.origin, operator=application)):
        result = operator._apply(*inputs, **dict(zip(named, values)))
        for index, (tensor, stand_in) in enumerate(zip(tensors, stand_ins)):
            if stand_in._value is not entered[index]:
                tensor._write(leave(stand_in._value, index))
            if result is stand_in:
                result = tensor if strategy is None else stand_in._value
        if isinstance(result, tuple) and result and isinstance(result[0], Value):
            return tuple(leave(value, index) for index, value in enumerate(result, len(tensors)))
        return leave(result, len(tensors)) if isinstance(result, Value) else result


def enter(application: Application, tensors: Sequence[Tensor]) -> list[Tensor]:
    return [
        Tensor._wrap(port(tensor._value, application=application, index=index, leaves=False))
        for index, tensor in enumerate(tensors)
    ]


def tensors_in(data: Any) -> list[Tensor]:
    """The tensors among an operator's inputs, which may be nested sequences."""
    if isinstance(data, tuple | list):
        return [tensor for item in data for tensor in tensors_in(item)]
    return [data] if isinstance(data, Tensor) else []


def shardable_tensors(data: Any) -> list[Tensor]:
    return [tensor for tensor in tensors_in(data) if tensor._value.ndim]


def with_tensors(
    data: Any, replacements: Sequence[Tensor], find: Callable[[Any], list[Tensor]] = shardable_tensors
) -> Any:
    """`data`, with the tensors that `find` gives replaced."""
    remaining = iter(replacements)

    def replaced(item: Any) -> Any:
        if not find(item):
            return item
        if isinstance(item, Tensor):
            return next(remaining)
        return getattr(item, "_make", type(item))([replaced(part) for part in item])

    return replaced(data)


def require_mode_to_recompute() -> None:
    if _settings.mode == PYNATIVE_MODE:
        raise TypeError("recompute needs GRAPH_MODE. Eager code keeps all of its values.")


def recomputing() -> AbstractContextManager[None]:
    """Marks the nodes that are made inside as one call, which a backward pass is to repeat."""
    if not state.interpreter.symbolic or state.origin.recomputed:
        return at(state.origin)
    return at(replace(state.origin, recomputed=next(_recomputed_calls)))
