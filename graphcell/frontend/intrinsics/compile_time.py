"""graphcell's own functions that run eagerly while their caller is parsed."""

from __future__ import annotations

import copy
from typing import Any

from graphcell.frontend import protocol, static
from graphcell.frontend.errors import Unsupported
from graphcell.frontend.intrinsics.registry import intrinsic
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import Host, Outside, Symbolic
from graphcell.ir.origin import UNKNOWN
from graphcell.ir.primitive import EAGER, at
from graphcell.ir.primitives.sources import literal
from graphcell.tensor.box import Box, tracing
from graphcell.tensor.tensor import Tensor

intrinsic(protocol.is_taking_gradient)(lambda trace: protocol.is_taking_gradient())


@intrinsic(Tensor.from_numpy)
def _from_numpy(trace: Trace, array: Any) -> Any:
    """The guards make the tensor, so that it shares the array's memory as it would in Python."""
    if not isinstance(array, Host):
        return static.apply_operator(trace, Tensor.from_numpy, [array])
    guards = trace.world.prologue
    code = f"{guards.constant(Tensor.from_numpy)}({array.source.code})"
    made = _eagerly(Tensor.from_numpy, array.example)
    return trace.world.adopt(made, guards.read(code, array.source.path, repeatable=False))


def _eagerly(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    with EAGER.active(), at(UNKNOWN), tracing.hooks(None, None):
        return static.attempt(function, *args, **kwargs)


@intrinsic(protocol.at_compile_time)
def _at_compile_time(trace: Trace, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(function, Outside):
        trace.world.prologue.require_object(function.source, function.real)
        function = function.real
    elif isinstance(function, Symbolic):
        raise Unsupported("a `constexpr` that is defined in compiled code")
    args, kwargs = static.known(trace, (args, kwargs))

    def constant(leaf: Any) -> Any:
        if isinstance(leaf, Box):
            return Tensor._wrap(literal(leaf._contents(differentiable=False), leaf._value.type.place))
        return (
            copy.copy(leaf) if static.is_static(leaf) else trace.world.constant(leaf, "a constexpr's result")
        )

    result = _eagerly(function, *args, **kwargs)
    return static.mapped(trace, result, constant)
