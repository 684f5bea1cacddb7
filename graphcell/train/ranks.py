"""The processes that share a run, as the loops see them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcell.context import _parallel
from graphcell.parallel.job import current_job
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.rank_sums import broadcast_parameters, sum_over_ranks


class Ranks:
    """This process's job, or with `alone` only itself. Every rank must make the same calls."""

    sum_gradients = staticmethod(sum_over_ranks)

    def __init__(self, alone: bool = False) -> None:
        self.size, self.rank, self.local_rank = 1, 0, 0
        if not alone:
            self._job = job = current_job()
            self.size, self.rank, self.local_rank = job.size, job.rank, job.local_rank

    @property
    def follow_a_plan(self) -> bool:
        """A sharded plan has its own collectives, and needs a batch on every rank."""
        return self.size > 1 and _parallel.is_automatic

    @property
    def sums_gradients(self) -> bool:
        return self.size > 1 and not _parallel.is_automatic

    @property
    def read_all_data(self) -> bool:
        return self.follow_a_plan and (_parallel.full_batch or _parallel.dataset_strategy == "full_batch")

    def gather(self, value: Any) -> list[Any]:
        return [value] if self.size == 1 else self._job.all_gather(value)

    def broadcast(self, value: Any) -> Any:
        return value if self.size == 1 else self._job.broadcast(value)

    def barrier(self) -> None:
        if self.size > 1:
            self._job.barrier()

    def totals(self, *counts: int) -> Sequence[int]:
        return counts if self.size == 1 else self._job.all_reduce(np.array(counts, np.int64)).tolist()

    def copy_first(self, parameters: Sequence[Parameter]) -> None:
        """Give every rank the values that rank 0 has."""
        if self.size > 1 and parameters:
            broadcast_parameters(parameters)
