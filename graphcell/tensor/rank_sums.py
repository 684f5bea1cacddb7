"""The sum of gradients over the ranks, for the modes in which each rank runs the user's own program."""

from __future__ import annotations

from collections.abc import Sequence

from graphcell.context import ParallelMode, _parallel
from graphcell.ir import dtypes
from graphcell.ir.primitive import state
from graphcell.ir.primitives.collectives import Axis, all_reduce
from graphcell.ir.primitives.elementwise import cast
from graphcell.ir.primitives.operators import recording
from graphcell.tensor.tensor import Tensor

_OWN_PROGRAM = (ParallelMode.DATA_PARALLEL, ParallelMode.HYBRID_PARALLEL)


def reduce_gradients(gradients: Sequence[Tensor], local: Sequence[bool] = ()) -> Sequence[Tensor]:
    """Summed or averaged, as `gradients_mean` says, but for those that are `local` to their rank.

    A plan partitions the program for the whole batch, and inserts its own collectives.
    """
    ranks = _parallel.device_num
    if ranks == 1 or _parallel.parallel_mode not in _OWN_PROGRAM or recording.enabled:
        return gradients

    def reduced(gradient: Tensor) -> Tensor:
        own = gradient._value
        own = cast(own, dtypes.accumulator(own.dtype)) if _parallel.gradient_fp32_sync else own
        if state.interpreter.symbolic:
            total = all_reduce(own, group=(Axis(1, ranks),), combine="sum")
        else:  # eager code stands for all the ranks, which are fed the same data
            total = own * ranks
        return Tensor._wrap(cast(total / ranks if _parallel.gradients_mean else total, gradient.dtype))

    kept = (
        local
        if local and _parallel.parallel_mode == ParallelMode.HYBRID_PARALLEL
        else [False] * len(gradients)
    )
    return tuple(gradient if is_local else reduced(gradient) for gradient, is_local in zip(gradients, kept))
