"""MindSpore's wrappers for running a function or a Cell on several devices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.tensor.tensor import Tensor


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


class MicroBatchInterleaved(Cell):
    """Cuts dimension 0 of each input into `interleave_num` parts, and sums `network`'s results."""

    def __init__(self, network: Cell, interleave_num: int = 2) -> None:
        super().__init__(auto_prefix=False)
        self.network = arguments.instance(self, "network", network, Cell, "a Cell")
        self.interleave_num = arguments.integer(self, "interleave_num", interleave_num)

    def construct(self, *inputs: Tensor) -> Tensor:
        count = self.interleave_num
        for x in inputs:
            if x.ndim == 0 or x.shape[0] % count:
                raise ValueError(
                    f"MicroBatchInterleaved cannot cut the shape {x.shape} into {count} batches."
                )
        total = self._on_part(0, inputs)
        for part in range(1, count):
            total = total + self._on_part(part, inputs)
        return total

    def _on_part(self, part: int, inputs: tuple[Tensor, ...]) -> Tensor:
        sizes = [x.shape[0] // self.interleave_num for x in inputs]
        return self.network(*[x[part * size : (part + 1) * size] for x, size in zip(inputs, sizes)])


class PipelineCell(Cell):
    """Exists to give MindSpore programs a clear refusal."""

    def __init__(self, network: Cell, micro_size: int) -> None:
        raise RuntimeError("Pipeline stages are not supported. Use `shard` to split the layers themselves.")
