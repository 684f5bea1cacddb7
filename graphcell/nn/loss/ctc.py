"""Connectionist temporal classification."""

from __future__ import annotations

import math
from typing import Any

from graphcell.ir.dtypes import accumulator, int64
from graphcell.nn import arguments
from graphcell.nn.loss.loss import LossBase
from graphcell.tensor import functional as F
from graphcell.tensor.tensor import Tensor

__all__ = ["CTCLoss"]

_NEVER = -1e30  # the logarithm of no chance. With -inf, gradients would be NaN.


class CTCLoss(LossBase):
    """−log of the chance of all alignments of each target, as in PyTorch.

    It takes log-probabilities (steps, batch, classes), padded targets (batch, longest) and the two lengths of
    each sample. "mean" first divides by the targets' lengths. A target that does not fit in its input costs
    infinity, or with `zero_infinity` nothing. It gets no gradient either way.
    """

    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        super().__init__(reduction)
        self.blank = arguments.integer(self, "blank", blank, least=0)
        self.zero_infinity = arguments.flag(self, "zero_infinity", zero_infinity)

    def construct(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any
    ) -> Tensor:
        scores, targets = arguments.as_tensor(log_probs), arguments.as_tensor(targets)
        if scores.ndim != 3 or targets.ndim != 2 or len(targets) != scores.shape[1]:
            raise ValueError(
                "CTCLoss needs log_probs (steps, batch, classes) and targets (batch, longest), "
                f"got {scores.shape} and {targets.shape}."
            )
        steps = arguments.lengths(self, "input_lengths", input_lengths, len(targets), len(scores))
        counts = arguments.lengths(self, "target_lengths", target_lengths, *targets.shape)
        states = self._states(targets, counts, scores.shape[2])

        reached = _log_chances(scores.astype(accumulator(scores.dtype), copy=False), states, steps)
        past_end = F.arange(states.shape[1]) - 2 * counts[:, None]  # a path ends on the last label or blank
        losses = -F.logsumexp(reached.masked_fill((past_end > 0) | (past_end < -1), _NEVER), 1)
        losses = losses.masked_fill(losses > -_NEVER / 2, 0 if self.zero_infinity else math.inf)
        if self.reduction == "mean":
            losses = losses / F.maximum(counts, 1)
        return self.get_loss(losses).astype(scores.dtype, copy=False)

    def _states(self, targets: Tensor, counts: Tensor, classes: int) -> Tensor:
        """Each target's labels, with a blank before, between and after them."""
        if not targets.dtype.is_integer:
            raise TypeError(f"CTCLoss needs class ids as targets, not {targets.dtype.name}.")
        labels, is_used = targets.astype(int64), F.arange(targets.shape[1]) < counts[:, None]
        if (is_used & ((labels < 0) | (labels >= classes) | (labels == self.blank))).any():
            raise IndexError(f"CTCLoss needs labels below {classes} that are not the blank, {self.blank}.")
        pairs = F.stack([F.full_like(labels, self.blank), F.where(is_used, labels, self.blank)], 2)
        return F.pad(pairs.flatten(start_dim=1), (0, 1), value=self.blank)


def _log_chances(scores: Tensor, states: Tensor, steps: Tensor) -> Tensor:
    """Of being in each state after each sample's last step."""
    emitted = F.gather_elements(scores, 2, states.broadcast_to((len(scores), *states.shape)))
    emitted = F.maximum(emitted, _NEVER)
    may_skip = states != _shifted(states, 2, -1)  # a blank, between two labels that differ
    reached = F.zeros(states.shape, scores.dtype).masked_fill(F.arange(states.shape[1]) > 0, _NEVER)
    for t in range(Tensor(len(scores))):  # a tensor, so that a short loop is not unrolled either
        ways = [
            reached,
            _shifted(reached, 1, _NEVER),
            F.where(may_skip, _shifted(reached, 2, _NEVER), _NEVER),
        ]
        reached = F.where(steps[:, None] > t, F.logsumexp(F.stack(ways), 0) + emitted[t], reached)
    return reached


def _shifted(x: Tensor, by: int, fill: float) -> Tensor:
    return F.pad(x, (by, 0), value=fill)[:, :-by]
