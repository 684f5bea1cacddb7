"""When a `fit` validates."""

from __future__ import annotations

from graphcell.tensor.errors import warn
from graphcell.train import random_state
from graphcell.train.evaluation_loop import EvaluationLoop
from graphcell.train.logged import Metrics
from graphcell.train.run import Run
from graphcell.train.training_data import TrainingData


class FitValidation(EvaluationLoop):
    def __init__(self, run: Run, data: TrainingData) -> None:
        super().__init__(run, "validation")
        self._trainer, self._progress, self._data = run.trainer, run.trainer._progress, data
        if self.loader_name in run.request.loaders and not self.has_step:
            message = "fit was given validation data, but the model has no validation_step."
            warn(message)

    def check_sanity(self, generators: random_state.Generators) -> None:
        """A few batches before the first step, which leave no trace in the metrics or the random state."""
        trainer, count = self._trainer, self._trainer.num_sanity_val_steps
        states, metrics = random_state.states(generators), trainer._metrics
        trainer.sanity_checking, trainer._metrics = True, Metrics()
        try:
            self._run.everyone.call("on_sanity_check_start")
            self.evaluate(None if count < 0 else count)
            self._run.everyone.call("on_sanity_check_end")
        finally:
            trainer.sanity_checking, trainer._metrics = False, metrics
        random_state.restore(generators, states)

    def interval(self) -> int | None:
        """In batches. None stands for the end of the epoch."""
        trainer, interval = self._trainer, self._trainer.val_check_interval
        if not trainer._validates_within_epochs:
            return None
        count = self._data.feed.count
        if isinstance(interval, float):
            if count is None:
                raise ValueError(f"val_check_interval={interval} needs a training loader that has a len().")
            return max(1, int(count * interval))
        if count and interval > count and trainer.check_val_every_n_epoch is not None:
            raise ValueError(
                f"val_check_interval={interval} is more than the {count} batches of an epoch. "
                "To count across epochs, give check_val_every_n_epoch=None."
            )
        return interval

    def run_if_due(self, at_epoch_end: bool) -> None:
        if not self._is_due(at_epoch_end):
            return
        progress, earlier = self._progress, self._progress.validated_at
        progress.validated_at = progress.batches_in_all  # already, for a checkpoint that its last hook saves
        try:
            self._run.share_statistics()
            self.evaluate()
        except BaseException:
            progress.validated_at = earlier  # and for one that `on_exception` saves
            raise

    def _is_due(self, at_epoch_end: bool) -> bool:
        progress, interval, epochs = self._progress, self.interval(), self._trainer.check_val_every_n_epoch
        if (interval is None) != at_epoch_end or progress.validated_at == progress.batches_in_all:
            return False
        batches = progress.batches_in_all if epochs is None else progress.batches_in_epoch
        return (
            (progress.epoch + 1) % (epochs or 1) == 0 and batches % (interval or 1) == 0 and bool(self.feeds)
        )
