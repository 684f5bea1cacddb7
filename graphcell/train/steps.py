"""The compiled steps. The frontend parses all of this, so a training step is one graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphcell.ir.dtypes import accumulator
from graphcell.nn.cell import Cell
from graphcell.nn.layer.weights import parameter
from graphcell.tensor import functional
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.tensor import Tensor
from graphcell.train import amp
from graphcell.train.hooks import Listeners, accepts, overridden
from graphcell.train.ranks import Ranks
from graphcell.transforms.gradients import value_and_grad


class PlainStep(Cell):
    """Calls `model.<name>`, and `model.<name>_end` on its result."""

    _changing = (1,)

    def __init__(self, model: Cell, name: str) -> None:
        super().__init__(auto_prefix=False)
        self.model, self.name = model, name
        step = getattr(model, name)
        self.ending = overridden(model, f"{name}_end")
        self.takes_index = accepts(step, 2) or not accepts(step, 1)

    def construct(self, *args: Any) -> Any:
        output = getattr(self.model, self.name)(*(args if self.takes_index else args[:1]))
        return output if self.ending is None else self.ending(output)


class Descent:
    """One loss and the optimizers that follow its gradient: `training_step(batch, batch_idx, *extra)`."""

    def __init__(
        self, forward: PlainStep, optimizers: Sequence[Any], extra: tuple[int, ...], ranks: Ranks, scaler: Any
    ) -> None:
        self.forward, self.optimizers, self.extra, self.scaler = forward, list(optimizers), extra, scaler
        self.sum_over_ranks = ranks.sum_gradients if ranks.sums_gradients else None
        self.clip_norm: float | None = None
        self.clip_value: float | None = None
        self.accumulates = False
        # Gradients since the last update. They take no memory unless the Trainer accumulates.
        self.totals: list[Parameter] = []

    def prepare(self, listeners: Listeners) -> None:
        """Take up what has changed since the last epoch."""
        weights = self.weights()
        if [total.shape for total in self.totals] != [weight.shape for weight in weights]:
            self.totals = [
                parameter("total", 0, w.shape, accumulator(w.dtype), trained=False) for w in weights
            ]
        self.before_backward = listeners.bound("on_before_backward")
        self.after_backward = listeners.bound("on_after_backward")
        self.before_update: list[Callable[[], Any]] = []
        self.after_update: list[Callable[[], Any]] = []
        for index, optimizer in enumerate(self.optimizers, *self.extra):
            self.before_update += listeners.bound("on_before_optimizer_step", optimizer, optional=[index])
            self.after_update += listeners.bound("on_before_zero_grad", optimizer)

    def weights(self) -> list[Parameter]:
        return [weight for optimizer in self.optimizers for weight in optimizer.parameters]

    def learn(self, batch: Any, batch_idx: int, share: float | None, update: bool) -> Any:
        """`share` is this batch's part in the next update. Gives what `training_step` returned."""
        (loss, output), gradients = value_and_grad(self._loss, None, self.weights(), True)(batch, batch_idx)
        if loss is None:
            return None
        for hook in self.after_backward:
            hook()
        if share is not None:
            gradients = [gradient * share for gradient in gradients]
        if self.accumulates:
            for total, gradient in zip(self.totals, gradients):
                total.assign_value(total + gradient)
        if update:
            self._update(self._taken_totals() if self.accumulates else gradients)
        return output

    def flush(self) -> None:
        """Update without a batch: by what has been accumulated, and what the other ranks bring."""
        if self.accumulates:
            self._update(self._taken_totals())
        else:
            self._update([functional.zeros_like(weight) for weight in self.weights()])

    def _loss(self, batch: Any, batch_idx: int) -> tuple[Any, Any]:
        output = self.forward.construct(batch, batch_idx, *self.extra)
        if output is None:
            if self.sum_over_ranks is not None:
                raise RuntimeError("With several ranks, training_step cannot skip a batch by returning None.")
            return None, None
        loss = _loss_in(output)
        for hook in self.before_backward:
            hook(loss)
        return loss if self.scaler is None else self.scaler.scale(loss), output

    def _taken_totals(self) -> list[Tensor]:
        taken = [Tensor(total) for total in self.totals]
        for total in self.totals:
            total.assign_value(functional.zeros_like(total))
        return taken

    def _update(self, gradients: Sequence[Tensor]) -> None:
        if self.sum_over_ranks is not None:
            gradients = self.sum_over_ranks(gradients)
        for hook in self.before_update:
            hook()
        if self.scaler is None:
            self._apply(gradients)
        else:
            gradients = self.scaler.unscale(gradients)
            finite = amp.all_finite(gradients)
            if finite:
                self._apply(gradients)
            self.scaler.adjust(finite)
        for hook in self.after_update:
            hook()

    def _apply(self, gradients: Sequence[Tensor]) -> None:
        start = 0
        for optimizer in self.optimizers:
            weights = optimizer.parameters
            own, start = gradients[start : start + len(weights)], start + len(weights)
            own = [g if w.requires_grad else functional.zeros_like(g) for w, g in zip(weights, own)]
            if self.clip_norm is not None:
                own = list(functional.clip_by_global_norm(own, self.clip_norm))
            if self.clip_value is not None:
                own = [gradient.clip(-self.clip_value, self.clip_value) for gradient in own]
            # Momentum and decay would move a weight that a hook has frozen.
            frozen = [(weight, Tensor(weight)) for weight in weights if not weight.requires_grad]
            optimizer(tuple(own))
            for weight, value in frozen:
                weight.assign_value(value)


def _loss_in(output: Any) -> Tensor:
    if isinstance(output, dict) and "loss" not in output:
        raise KeyError(f"The dict that training_step returns needs the key 'loss'. It has {list(output)}.")
    loss = output["loss"] if isinstance(output, dict) else output
    if not isinstance(loss, Tensor):
        raise TypeError(
            f"training_step must return a Tensor, {{'loss': Tensor}} or None, not {type(loss).__name__}."
        )
    if loss.size != 1 or not loss.dtype.is_inexact:
        raise ValueError(
            f"The loss of training_step must be one float, not {loss.dtype.name} of shape {loss.shape}. "
            "Reduce it, with .mean() say."
        )
    return loss


class TrainingStep(Cell):
    """Forward pass, backward pass, all-reduce and update, for each of its descents in turn."""

    _changing = (1, 2)

    def __init__(self, model: Cell, descents: Sequence[Descent]) -> None:
        super().__init__(auto_prefix=False)
        self.model, self.descents = model, list(descents)

    def construct(self, batch: Any, batch_idx: int, share: float | None, update: bool) -> list[Any]:
        return [descent.learn(batch, batch_idx, share, update) for descent in self.descents]


class Flush(Cell):
    def __init__(self, model: Cell, descent: Descent) -> None:
        super().__init__(auto_prefix=False)
        self.model, self.descent = model, descent

    def construct(self) -> None:
        self.descent.flush()
