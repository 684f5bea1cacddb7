"""How much arithmetic and memory traffic a kernel stands for, as a profile reports them."""

from __future__ import annotations

from graphcell.backend.loops.expressions import Apply
from graphcell.backend.loops.kernels import Contraction, Kernel


def operations(kernel: Kernel) -> int:
    """A multiply-add is two, and any other primitive is one. A kind of kernel may count its own `flops`."""
    if hasattr(kernel, "flops"):
        return kernel.flops
    if isinstance(kernel, Contraction):
        return 2 * kernel.points
    applied = sum(isinstance(expr, Apply) for expr in kernel.expressions)
    return kernel.points * (applied + sum(store.reducer is not None for store in kernel.stores))


def traffic(kernel: Kernel) -> int:
    """In bytes, if each element that it reads or writes moves once."""
    elements = dict.fromkeys(kernel.arguments, 0)
    for buffer, _ in kernel.accesses:
        if buffer in elements:
            elements[buffer] += kernel.points
    return sum(min(count, buffer.size) * buffer.dtype.itemsize for buffer, count in elements.items())
