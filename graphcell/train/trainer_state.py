"""Where a Trainer stands, as hooks and callbacks read it."""

from __future__ import annotations

import functools
import math
from typing import Any

from graphcell.tensor.errors import warn
from graphcell.train.callback.early_stopping import EarlyStopping
from graphcell.train.callback.model_checkpoint import ModelCheckpoint
from graphcell.train.fit_loop import FitLoop
from graphcell.train.hardware import Hardware
from graphcell.train.logged import Metrics, Score
from graphcell.train.progress import Progress
from graphcell.train.ranks import Ranks
from graphcell.train.schedules import Schedule
from graphcell.train.steps import PlainStep
from graphcell.train.training_cell import TrainingCell


class TrainerState:
    """A base class of `Trainer`, which sets these from its arguments."""

    default_root_dir: str
    max_epochs: int | None
    max_steps: int
    val_check_interval: int | float
    accumulate_grad_batches: int | dict[int, int]
    loggers: list[Any]
    callbacks: list[Any]
    _hardware: Hardware
    _joins_jobs = True

    def __init__(self) -> None:
        self.should_stop = self.interrupted = self.sanity_checking = False
        self.optimizers: list[Any] = []
        self.lr_scheduler_configs: list[Schedule] = []
        self.datamodule: Any = None
        self.ckpt_path: str | None = None  # what the last run loaded
        self._model: TrainingCell | None = None
        self._fitted: TrainingCell | None = None  # the model that the progress is of
        self._progress, self._metrics = Progress(), Metrics()
        self._is_fitting = False  # also while a hook's call of `validate` runs
        self._stage: str | None = None  # the call that is running
        self._phase: str | None = None  # the kind of loop that is running
        self._batch_counts: dict[str, list[int | None]] = {}
        self._steps: dict[str, PlainStep] = {}
        self._training: FitLoop | dict[str, Any] | None = None  # the last fit, or its workers' final state

    def get_model(self) -> TrainingCell:
        """The user's own model, on every rank."""
        if self._model is None:
            raise RuntimeError("This Trainer has no model yet. Pass one to fit, validate, test or predict.")
        return self._model

    model = lightning_module = property(lambda self: self._model, doc="`get_model()`, or None before a run.")
    current_epoch = property(lambda self: self._progress.epoch, doc="How many epochs have ended.")
    global_step = property(lambda self: self._progress.updates, doc="How many updates have been made.")
    global_rank = property(lambda self: self._ranks.rank, doc="This process's number in the job.")
    local_rank = property(lambda self: self._ranks.local_rank, doc="Its number on this machine.")
    is_global_zero = property(lambda self: self._ranks.rank == 0, doc="Whether this rank writes the files.")
    training = property(lambda self: self._phase == "train", doc="Whether the training loop is running.")
    validating = property(
        lambda self: self._phase == "validation" and not self.sanity_checking, doc="The same for validation."
    )
    testing = property(lambda self: self._phase == "test", doc="The same for `test`.")
    predicting = property(lambda self: self._phase == "predict", doc="The same for `predict`.")
    callback_metrics = property(
        lambda self: self._metrics.table("callbacks"), doc="The latest value of each metric."
    )
    logged_metrics = property(
        lambda self: self._metrics.table("loggers"), doc="Those that go to the loggers."
    )
    progress_bar_metrics = property(
        lambda self: self._metrics.table("bar"), doc="Those logged with `prog_bar`."
    )
    lr_schedulers = property(lambda self: self.lr_scheduler_configs, doc="The older name of the configs.")

    @functools.cached_property
    def _ranks(self) -> Ranks:
        return Ranks(alone=not self._joins_jobs)

    @property
    def world_size(self) -> int:
        """How many ranks a run has."""
        if self._ranks.size > 1:
            return self._ranks.size
        return (self._hardware.processes or 1) * self._hardware.machines

    @property
    def logger(self) -> Any:
        """The first of `loggers`, or None."""
        return self.loggers[0] if self.loggers else None

    @property
    def log_dir(self) -> str:
        """The folder of the metrics file and, by default, of "checkpoints"."""
        return getattr(self.logger, "log_dir", None) or self.default_root_dir

    @property
    def checkpoint_callbacks(self) -> list[ModelCheckpoint]:
        """Every ModelCheckpoint."""
        return self._callbacks_of(ModelCheckpoint)

    @property
    def checkpoint_callback(self) -> ModelCheckpoint | None:
        """The first ModelCheckpoint."""
        return next(iter(self.checkpoint_callbacks), None)

    @property
    def early_stopping_callback(self) -> EarlyStopping | None:
        """The first EarlyStopping."""
        return next(iter(self._callbacks_of(EarlyStopping)), None)

    @property
    def num_training_batches(self) -> int | float:
        """Of one rank in one epoch. It is infinite if the loader has no len()."""
        if isinstance(self._training, FitLoop) and self._is_fitting:
            count = self._training.data.feed.count
        else:
            (count,) = self._batch_counts.get("train", [None])
        return math.inf if count is None else count

    @property
    def num_val_batches(self) -> list[int | float]:
        """The same for each validation loader."""
        return [math.inf if count is None else count for count in self._batch_counts.get("validation", ())]

    @property
    def estimated_stepping_batches(self) -> int | float:
        """How many updates the fit will make. `configure_optimizers` may read it."""
        window, batches = self.accumulate_grad_batches, self.num_training_batches
        if isinstance(window, dict):
            raise ValueError("estimated_stepping_batches needs accumulate_grad_batches to be one number.")
        is_bounded = self.max_epochs is not None and batches != math.inf
        updates = math.ceil(batches / window) * (self.max_epochs or 0) if is_bounded else math.inf
        return updates if self.max_steps < 0 else min(updates, self.max_steps)

    @property
    def _validates_within_epochs(self) -> bool:
        return isinstance(self.val_check_interval, int) or self.val_check_interval < 1

    def _callbacks_of(self, kind: type) -> list[Any]:
        return [callback for callback in self.callbacks if isinstance(callback, kind)]

    def _monitored(self, name: str, user: str, strict: bool = True) -> Score | None:
        """The metric's latest value. None if it may yet be logged, by a validation that has not run."""
        if name in self.callback_metrics:
            return self.callback_metrics[name]
        training = self._training
        if isinstance(training, FitLoop) and self._progress.validated_at < 0 and training.validation.feeds:
            return None
        if self._progress.epoch_is_over or self._progress.validated_at >= 0:
            message = f"{user} monitors {name!r}, but the metrics logged are {sorted(self.callback_metrics)}."
            if strict:
                raise RuntimeError(message)
            warn(message)
        return None
