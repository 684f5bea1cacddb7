"""Operators that the ranks of a group call together. A gradient is that of the sum of the ranks' losses."""

from __future__ import annotations

from typing import Any

from graphcell.ir.primitive import state
from graphcell.ir.primitives import collectives
from graphcell.ir.primitives.collectives import Ranks
from graphcell.ir.primitives.messages import COMBINATIONS
from graphcell.ir.primitives.operators import recording
from graphcell.ir.values import Value
from graphcell.tensor.arguments import kind_of, to_axis, to_choice, to_int
from graphcell.tensor.groups import GlobalComm, ranks_of, require_name
from graphcell.tensor.operands import value_of
from graphcell.tensor.primitive import Primitive

__all__ = [
    "AllGather", "AllReduce", "AlltoAll", "Broadcast", "NeighborExchange", "NeighborExchangeV2", "ReduceOp",
    "ReduceScatter",
]  # fmt: skip

_WORLD = GlobalComm.WORLD_COMM_GROUP


class ReduceOp:
    """How `AllReduce` and `ReduceScatter` combine the ranks' tensors."""

    SUM = "sum"
    MAX = "max"
    MIN = "min"
    PROD = "prod"


class _Collective(Primitive):
    def __init__(self, group: str = _WORLD) -> None:
        self.group = require_name(group)

    def _ranks(self) -> Ranks:
        if recording.enabled and not state.interpreter.symbolic:  # the planner refuses those in a graph
            raise RuntimeError(
                f"{self.name} cannot be part of a plan, which is one program for the whole batch and inserts "
                f"its own collectives. Use data_parallel or hybrid_parallel mode.\n  {state.origin}"
            )
        return ranks_of(self.group)


class _Reducing(_Collective):
    def __init__(self, op: str = ReduceOp.SUM, group: str = _WORLD) -> None:
        super().__init__(group)
        self.op = to_choice(op, "op", *COMBINATIONS)

    def _operand(self, x: Any) -> Value:
        value = value_of(x)
        if value.dtype.kind == "complex" and self.op in (ReduceOp.MAX, ReduceOp.MIN):
            raise TypeError("complex numbers have no order")
        return value


def _cut_axis(x: Value, axis: int, ranks: Ranks) -> int:
    axis, count = to_axis(axis, x.ndim), len(ranks.members)
    if x.shape[axis] % count:
        raise ValueError(f"cannot cut axis {axis} into {count} equal slices, one for each rank")
    return axis


class AllReduce(_Reducing):
    """Gives every rank the elementwise sum, maximum, minimum or product of the ranks' tensors."""

    def _apply(self, x: Any) -> Value:
        return collectives.all_reduce(self._operand(x), group=self._ranks(), combine=self.op)


class ReduceScatter(_Reducing):
    """As `AllReduce`, but each rank gets only its slice of dimension 0."""

    def _apply(self, x: Any) -> Value:
        x, ranks = self._operand(x), self._ranks()
        return collectives.reduce_scatter(x, group=ranks, axis=_cut_axis(x, 0, ranks), combine=self.op)


class AllGather(_Collective):
    """Gives every rank the ranks' tensors, joined along dimension 0."""

    def _apply(self, x: Any) -> Value:
        x = value_of(x)
        return collectives.all_gather(x, group=self._ranks(), axis=to_axis(0, x.ndim))


class Broadcast(_Collective):
    """Takes a tuple of tensors, and gives every rank those of the group's member at `root_rank`."""

    def __init__(self, root_rank: int, group: str = _WORLD) -> None:
        super().__init__(group)
        self.root_rank = to_int(root_rank, "root_rank", minimum=0)

    def _apply(self, tensors: Any) -> tuple[Value, ...]:
        if not isinstance(tensors, tuple | list):
            raise TypeError(f"needs a tuple of tensors, not {kind_of(tensors)}")
        ranks = self._ranks()
        if self.root_rank >= len(ranks.members):
            raise ValueError(f"root_rank is {self.root_rank}, but the group has {len(ranks.members)} members")
        return tuple(
            collectives.broadcast_from(value_of(x), group=ranks, root=self.root_rank) for x in tensors
        )


class AlltoAll(_Collective):
    """Cuts `split_dim` into a slice for each rank, and joins the slices that arrive along `concat_dim`."""

    def __init__(self, split_count: int, split_dim: int, concat_dim: int, group: str = _WORLD) -> None:
        super().__init__(group)
        self.split_count = to_int(split_count, "split_count", minimum=1)
        self.split_dim, self.concat_dim = to_int(split_dim, "split_dim"), to_int(concat_dim, "concat_dim")

    def _apply(self, x: Any) -> Value:
        x, ranks = value_of(x), self._ranks()
        if self.split_count != len(ranks.members):
            raise ValueError(
                f"split_count is {self.split_count}, but the group has {len(ranks.members)} members"
            )
        split, joined = _cut_axis(x, self.split_dim, ranks), to_axis(self.concat_dim, x.ndim)
        return collectives.all_to_all(x, group=ranks, split_axis=split, concat_axis=joined)


class NeighborExchange(Primitive):
    """Exists to give MindSpore programs a clear refusal."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise RuntimeError(f"{self.name} is not supported. Use AlltoAll or AllGather.")


class NeighborExchangeV2(NeighborExchange):
    """Exists to give MindSpore programs a clear refusal."""
