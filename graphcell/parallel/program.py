"""What the planner is given: a traced step, and the options for it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphcell.ir.graph import Graph
from graphcell.ir.primitives.operators import Strategy
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray
from graphcell.parallel.cluster import Cluster

MODES = ("data_parallel", "semi_auto_parallel", "sharding_propagation", "auto_parallel")


@dataclass(frozen=True)
class Input:
    name: str
    is_argument: bool = False  # and otherwise something that the step keeps or refers to
    is_parameter: bool = False
    is_shardable: bool = False  # by the optimizer
    column: int | None = None  # its place among the program's `columns`


@dataclass(frozen=True)
class Program:
    """A graph that was traced under `recording_operators`, and not simplified since."""

    graph: Graph
    inputs: Sequence[Input]
    updates: Mapping[int, int] = field(default_factory=dict)  # output position -> the input that it replaces
    # The caller's tensors of which a dataset strategy speaks: all but scalars, whether they are read or not.
    columns: Sequence[TensorType] = ()
    # The contents of the inputs, when the step is called with these arguments.
    read: Callable[[Sequence[Any]], list[NDArray]] | None = None

    @property
    def arguments(self) -> list[int]:
        return [position for position, input in enumerate(self.inputs) if input.is_argument]


@dataclass(frozen=True)
class Options:
    devices: int
    mode: str
    cluster: Cluster = Cluster()
    memory_limit: float | None = None
    rank: int = 0
    # "data_parallel", "full_batch", a strategy, or None: each device loads the part that it needs.
    dataset_strategy: str | Strategy | None = None
    optimizer_shards: int = 1  # among how many of its replicas a weight and its state are split
    optimizer_threshold: int = 64 * 1024  # the bytes of the smallest such weight
    fp32_sync: bool = True
    strategy_file: Any = None  # the path of strategies for operators that have none
