"""Slices such as `x[2 * i : 2 * i + 8]`, whose place the graph computes but whose size is static."""

from __future__ import annotations

from typing import Any

from graphcell.frontend.errors import NeedsValue
from graphcell.frontend.numbers import require
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import Number
from graphcell.ir.primitives.sources import iota
from graphcell.ir.primitives.views import broadcast_to
from graphcell.tensor.tensor import Tensor


def _is_window(entry: Any) -> bool:
    return isinstance(entry, slice) and isinstance(entry.start, Number) and isinstance(entry.stop, Number)


def with_positions(trace: Trace, tensor: Any, index: Any) -> Any:
    """`index`, with such a slice replaced by a tensor of its positions."""
    entries = list(index) if type(index) is tuple else [index]
    found = [position for position, entry in enumerate(entries) if _is_window(entry)]
    if not found:
        return index
    (position, *others), window = found, entries[found[0]]
    start, stop = window.start.line, window.stop.line
    only_slices = all(isinstance(entry, slice) or entry is ... for entry in entries)
    same_slope = start.base is stop.base and start.slope == stop.slope and start.offset <= stop.offset
    if others or not only_slices or window.step is not None or not same_slope or len(entries) > tensor.ndim:
        raise NeedsValue
    size = tensor.shape[position - len(entries) if ... in entries[:position] else position]
    if trace.rolling:
        # A window that sticks out is shorter, which only the unrolled loop can express.
        if start.extent is None or stop.extent is None or start.extent[0] < 0 or stop.extent[1] > size:
            raise NeedsValue
    else:
        inside = (window.start.value >= 0) & (window.stop.value <= size)
        require(inside, IndexError("a slice whose place is computed in the graph is cut short"))
    steps = iota(type=window.start.value.type.with_shape((stop.offset - start.offset,)), axis=0)
    entries[position] = Tensor._wrap(broadcast_to(window.start.value, steps.shape) + steps)
    return tuple(entries)
