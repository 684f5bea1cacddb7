"""Keeps between calls what is computed from unchanged Parameters alone, such as their packed form."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Hashable, Sequence

from graphcell.backend.cpu.target import host_target
from graphcell.backend.executable import Executable, compile_graph
from graphcell.backend.fingerprints import fingerprint
from graphcell.frontend.capture import Capture
from graphcell.frontend.segment import WithDerivedInputs
from graphcell.ir.graph import Graph
from graphcell.ir.values import Array, NDArray
from graphcell.tensor.parameter import Parameter

_stamps = itertools.count(1)


class _Kept:
    """The arrays that one graph derives from the Parameters, as of the last call."""

    def __init__(self, graph: Graph) -> None:
        self._derive = compile_graph(graph).run
        self._latest: tuple[list[int] | None, tuple[NDArray, ...]] = (None, ())

    def arrays(self, *values: Array) -> tuple[NDArray, ...]:
        stamps, arrays = self._latest
        if stamps != [value.stamp for value in values]:
            del arrays
            self._latest = None, ()  # so that the old and the new are never both in memory
            # NumPy may change a shared array unnoticed. It keeps the stamp 0, which is never recorded.
            for value in values:
                value.stamp = value.stamp or (0 if value.shared else next(_stamps))
            stamps = [value.stamp or -1 for value in values]
            arrays = self._derive(*[value.data for value in values])
            self._latest = stamps, arrays
        return arrays


# A network that is compiled for many shapes of input keeps one copy.
_kept: weakref.WeakValueDictionary[Hashable, _Kept] = weakref.WeakValueDictionary()


def compile_with_steady_weights(graph: Graph, capture: Capture, positions: Sequence[int]) -> Executable:
    from graphcell.backend.steady import split  # it loads the lowering

    parts = split(graph, set(positions), host_target())
    if parts is None:
        return compile_graph(graph, capture.updates)
    derivation, rest = parts
    weights = [id(capture.inputs[position].tensor) for position in positions]
    key = fingerprint(derivation) or derivation, *weights
    kept = _kept.get(key) or _kept.setdefault(key, _Kept(derivation))
    main = compile_graph(rest, capture.updates)
    return WithDerivedInputs(main.run, main.kernels, main.arena_bytes, positions, kept.arrays)


def steady_inputs(capture: Capture) -> list[int]:
    """A weight whose gradient is taken is about to change, even if this graph does not change it."""
    written = set(capture.updates.values())
    trains = any(node.origin.backward for node in capture.graph.nodes)
    positions = [
        position
        for position, each in enumerate(capture.inputs)
        if isinstance(each.tensor, Parameter)
        and position not in written
        and not (trains and each.tensor.requires_grad)
    ]
    is_worthwhile = any(capture.inputs[position].var.ndim > 1 for position in positions)
    return positions if is_worthwhile else []
