"""How far training has come. It is the same on every rank."""

from __future__ import annotations

from dataclasses import dataclass

from graphcell.tensor.errors import warn


@dataclass
class Progress:
    epoch: int = 0
    updates: int = 0  # `global_step`
    batches_in_all: int = 0
    batches_in_epoch: int = 0
    batches_since_update: int = 0
    epoch_is_over: bool = False  # but for its last hooks
    validated_at: int = -1  # a value of `batches_in_all`

    def begin_next_epoch(self) -> None:
        self.epoch += 1
        self.batches_in_epoch, self.epoch_is_over = 0, False

    def restart_epoch(self, reason: str) -> None:
        """For a checkpoint whose position in the data means nothing to this run."""
        if self.batches_in_epoch:
            self.batches_in_epoch = self.batches_since_update = 0
            warn(f"{reason}, so the epoch starts again.")
