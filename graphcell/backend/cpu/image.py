"""A compiled graph as tables and object code that hold no address, and so can be stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from graphcell.backend.cpu.objects import ObjectCode
from graphcell.ir.primitives.messages import Route
from graphcell.ir.values import NDArray


@dataclass(frozen=True)
class KernelCode:
    name: str  # stands for the kernel and the target
    code: ObjectCode
    units: int
    scratch_bytes: int


@dataclass(frozen=True)
class Image:
    # A call names its kernel and its operands, and an exchange its route, by their positions below.
    code: NDArray
    kernels: Sequence[KernelCode]
    operands: NDArray
    routes: Sequence[tuple[Route, int]]  # each with the size of an element
    offsets: Sequence[int]  # of each slot in the frame; arguments, results and constants lie elsewhere
    constants: Mapping[int, NDArray]  # by slot
    updated: frozenset[int]  # the slots of the arguments that are written
    arena_offset: int
    arena_bytes: int
    is_brief: bool
    launches: Sequence[tuple[str, int, int, int]]  # the summary, site, operations and bytes of each call
    sources: Mapping[int, int] = field(default_factory=dict)  # leads from a site back to the graph as given
