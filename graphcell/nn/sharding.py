"""MindSpore's wrappers for running a function or a Cell on several devices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphcell.nn.cell import Cell


class _Sharded(Cell):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(auto_prefix=False)
        self.function = function

    def construct(self, *inputs: Any) -> Any:
        return self.function(*inputs)


def shard(
    fn: Callable[..., Any], in_axes: Any, out_axes: Any, device: str = "Ascend", level: int = 0
) -> Cell:
    """A Cell that calls `fn` with the layouts of its inputs and outputs fixed. See `Cell.shard`."""
    if not callable(fn):
        raise TypeError(f"shard needs a function or a Cell, not {fn!r}.")
    return _Sharded(fn).shard(in_axes, out_axes, device, level)


class PipelineCell(Cell):
    """Exists to give MindSpore programs a clear refusal."""

    def __init__(self, network: Cell, micro_size: int) -> None:
        raise RuntimeError("Pipeline stages are not supported. Use `shard` to split the layers themselves.")
