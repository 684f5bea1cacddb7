"""Code for maps and scatters: one thread for each point, or for each vector of points."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from graphcell.backend.cuda.threads import WARP, GpuKernel, lanes_along
from graphcell.backend.llvm import numbers
from graphcell.backend.llvm.evaluation import SCALAR, Lanes, Point
from graphcell.backend.llvm.stores import run_stores, run_update
from graphcell.backend.loops.indices import Axis, Index, flatten, split_extents, unflatten
from graphcell.backend.loops.kernels import Kernel, Scatter
from graphcell.integers import ceil_div, round_up

_THREADS = 256
_SECTOR = 8  # elements, of the 32 bytes that memory serves at once


def _points(code: GpuKernel, axes: Sequence[Axis], lanes: Lanes) -> Iterator[dict[Axis, Index]]:
    """Neighbouring threads take neighbouring points of the last axis, which also fills the vectors."""
    extents = (*[axis.extent for axis in axes[:-1]], axes[-1].extent // lanes.width)
    count = math.prod(extents)
    threads = min(_THREADS, round_up(count, WARP))
    (block,), thread = code.grid([ceil_div(count, threads)], threads)
    position = block * threads + thread
    with code.only_if(code.below((position, count))):
        *leading, last = unflatten(code.assumed(position, count), extents)
        yield dict(zip(axes, (*leading, last * lanes.width + lanes.position)))


def emit_map(code: GpuKernel, kernel: Kernel) -> None:
    axes = sorted(kernel.axes, key=lambda axis: axis.extent > 1)
    lanes = lanes_along(axes[-1], kernel.roots, kernel.stores)
    for bindings in _points(code, axes, lanes):
        if lanes.width == 1:
            bindings[axes[-1]] = _in_patches(kernel, axes[-1], bindings[axes[-1]])
        run_stores(code.at(bindings, lanes), kernel.stores, kernel.private)


def _in_patches(kernel: Kernel, axis: Axis, position: Index) -> Index:
    """For a transposition, an order in which each block both loads and stores whole sectors."""
    indices = [load.index for load in kernel.loads]
    extents = split_extents(axis, indices)
    parts = [Axis(f"part{k}", extent) for k, extent in enumerate(extents)]
    whole = {axis: flatten(tuple(part.position for part in parts), extents)}
    strided = [
        index
        for index in (index.substitute(whole) for index in indices)
        if index.stride(parts[-1]) not in (0, 1)
    ]
    k = next((k for k, part in enumerate(parts[:-1]) if any(i.stride(part) == 1 for i in strided)), None)
    if k is None:
        return position
    down, across = math.gcd(extents[k], _THREADS // _SECTOR), math.gcd(extents[-1], _SECTOR)
    patches = (*extents[:k], extents[k] // down, *extents[k + 1 : -1], extents[-1] // across)
    *at, row, column = unflatten(position, (*patches, down, across))
    at[k], at[-1] = at[k] * down + row, at[-1] * across + column
    return flatten(tuple(at), extents)


def emit_ordered_scatter(code: GpuKernel, kernel: Scatter) -> None:
    """Each thread makes all the updates of its own elements."""
    for bindings in _points(code, (kernel.before, kernel.after), SCALAR):
        for update in code.range(kernel.update.extent):
            point = code.at(bindings | {kernel.update: update})
            with code.function.if_(point.real(kernel.valid)):
                run_update(point, kernel.store)


def emit_unordered_scatter(code: GpuKernel, kernel: Scatter) -> None:
    store = kernel.store
    for bindings in _points(code, kernel.axes, SCALAR):
        point = code.at(bindings)
        with code.function.if_(point.real(kernel.valid)):
            if store.reducer is None:
                point.store(store.buffer, store.index, point.evaluate(store.value))
            else:
                _combine_atomically(point, kernel)


def _combine_atomically(point: Point, kernel: Scatter) -> None:
    store, function = kernel.store, point.body.function
    assert store.reducer is not None
    parts = numbers.parts(point.evaluate(store.value))
    addition = "fadd" if store.buffer.dtype.is_inexact else "add"
    operation = "max" if store.reducer.name == "maximum" else addition
    for k, part in enumerate(parts):
        index = store.index.substitute(point.bindings) * len(parts) + k
        address = point.address(point.body.pointers[store.buffer], index).address
        manner = f'syncscope("device") monotonic, align {part.type.bits // 8}'
        function.impure(part.type, f"atomicrmw {operation} {address}, {part} {manner}")
