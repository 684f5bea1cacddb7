"""Keeps the best and the last checkpoints of a run."""

from __future__ import annotations

import collections
import datetime
import itertools
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphcell.nn import arguments
from graphcell.train import options
from graphcell.train.callback.checkpoint_series import CheckpointConfig, CheckpointSeries
from graphcell.train.callback.monitoring import Monitor
from graphcell.train.csv_logger import CSVLogger
from graphcell.train.logged import Score

_LAST = "last.ckpt"
_NEW = ""  # in place of the path of a checkpoint that is being ranked


class ModelCheckpoint(Monitor):
    """Keeps the `save_top_k` checkpoints with the best `monitor`, or the latest ones, in `dirpath`.

    `save_top_k=-1` keeps all, and `save_last` also keeps "last.ckpt". It saves every epoch, unless
    `every_n_epochs`, `every_n_train_steps` or `train_time_interval` says otherwise. `filename` may hold
    "{epoch}", "{step}" and metrics such as "{val_loss:.2f}". A save that falls due between two values of
    `monitor` waits for the next one.

    With MindSpore's `prefix`, `directory` or `config` it writes MindSpore's "prefix-epoch_step.ckpt".
    """

    _state = ("best_k_models", "last_model_path", "_saved_step", "_last_at", "_awaits_metric")

    def __init__(
        self,
        prefix: Any = None,
        directory: Any = None,
        config: CheckpointConfig | None = None,
        *,
        dirpath: str | os.PathLike[str] | None = None,
        filename: str | None = None,
        monitor: str | None = None,
        mode: str = "auto",
        save_top_k: int = 1,
        save_last: bool | None = None,
        save_weights_only: bool = False,
        every_n_epochs: int | None = None,
        period: int | None = None,
        every_n_train_steps: int | None = None,
        train_time_interval: datetime.timedelta | None = None,
        save_on_train_epoch_end: bool | None = None,
        auto_insert_metric_name: bool = True,
        verbose: bool = False,
    ) -> None:
        super().__init__(monitor, mode, save_on_train_epoch_end)
        triggers = every_n_epochs, period, every_n_train_steps, train_time_interval
        of_lightning = dirpath, filename, monitor, save_last, save_weights_only, save_top_k != 1, *triggers
        is_folder = isinstance(prefix, os.PathLike) or os.sep in str(prefix)
        self._is_lightnings = any(of_lightning) or (is_folder and config is None)
        if self._is_lightnings and prefix is not None and dirpath is None:  # Lightning's first two arguments
            dirpath, filename, prefix, directory = prefix, filename or directory, None, None
        self._series = None
        if prefix is not None or directory is not None or config is not None:
            if self._is_lightnings:
                raise TypeError(
                    "ModelCheckpoint takes prefix, directory and config, or Lightning's arguments."
                )
            self._series = CheckpointSeries(prefix, directory, config)

        self.dirpath = None if dirpath is None else os.path.abspath(os.path.expanduser(dirpath))
        self._has_own_folder = dirpath is not None
        self.filename = arguments.instance(self, "filename", filename, str | None, "a str")
        self.auto_insert_metric_name = arguments.flag(
            self, "auto_insert_metric_name", auto_insert_metric_name
        )
        self.save_top_k = arguments.integer(self, "save_top_k", save_top_k, -1)
        self.save_last, self.save_weights_only, self.verbose = bool(save_last), save_weights_only, verbose
        epochs = options.either(every_n_epochs=every_n_epochs, period=period)
        if sum(map(bool, (epochs, every_n_train_steps, train_time_interval))) > 1:
            raise ValueError(
                "ModelCheckpoint saves by epochs, by steps or by time. For several, use several."
            )
        by_default = int(not every_n_train_steps and not train_time_interval)
        self.every_n_epochs = arguments.integer(
            self, "every_n_epochs", by_default if epochs is None else epochs, 0
        )
        self.every_n_train_steps = arguments.integer(self, "every_n_train_steps", every_n_train_steps or 0, 0)
        self._needs_to_look = bool(self.every_n_epochs)
        self._seconds = options.seconds(train_time_interval)
        self._forget()

    def _forget(self) -> None:
        super()._forget()
        self.best_k_models: dict[str, float] = {}  # without `monitor`, later ones score better
        self.last_model_path = ""
        self._saved_step = self._last_at = 0
        self._saved_time = 0.0
        self._awaits_metric = False  # a save by steps or by time is due, once these weights have a score

    @property
    def best_model_path(self) -> str:
        """Empty until something has been saved."""
        return next(iter(self._ranked()), "")

    @property
    def best_model_score(self) -> Score | None:
        """The value of `monitor` in that checkpoint."""
        if self.monitor is None or not self.best_k_models:
            return None
        return Score(self.best_k_models[self.best_model_path])

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"dirpath": self.dirpath}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        earlier = state_dict["dirpath"]
        self.dirpath = self.dirpath or earlier
        self.best_k_models = {self._moved(path, earlier): x for path, x in self.best_k_models.items()}

    def _moved(self, path: str, earlier_folder: str) -> str:
        """The folder may have been renamed, or copied from another machine."""
        here = os.path.normpath(os.path.join(str(self.dirpath), os.path.relpath(path, earlier_folder)))
        return here if not os.path.exists(path) and os.path.exists(here) else path

    # ---------------------------------------------------------------- when it saves

    def setup(self, trainer: Any, model: Any, stage: str) -> None:
        super().setup(trainer, model, stage)
        self.dirpath = self.dirpath or os.path.join(trainer.log_dir, "checkpoints")
        self._saved_time = time.monotonic()

    def on_train_batch_end(self, trainer: Any, *step: Any) -> None:
        if self.every_n_train_steps:
            is_due = trainer.global_step % self.every_n_train_steps == 0
        elif self._seconds:
            is_due = trainer._ranks.broadcast(time.monotonic() - self._saved_time >= self._seconds)
        else:
            return
        if not is_due or trainer.global_step == self._saved_step or trainer.fast_dev_run:
            return
        # A value from an earlier batch, such as the last validation's, would be the score of other weights.
        is_fresh = trainer._metrics.table("logged_at").get(self.monitor) == trainer._progress.batches_in_all
        self._awaits_metric = self.monitor is not None and not is_fresh
        self._save(trainer, self._new_value(trainer) if is_fresh else None)

    def _look(self, trainer: Any) -> None:
        if self._awaits_metric and (value := self._new_value(trainer)) is not None:
            self._awaits_metric = False
            self._save(trainer, value)
        if not self.every_n_epochs or (trainer.current_epoch + 1) % self.every_n_epochs:
            return
        now = trainer._progress.batches_in_all
        if self.monitor:
            self._save(trainer, self._new_value(trainer))
        elif now != self._looked_at:
            self._looked_at = now
            self._save(trainer, None)

    def on_train_end(self, trainer: Any, model: Any) -> None:
        if self.save_last and self._last_at != trainer._progress.batches_in_all and not trainer.fast_dev_run:
            self._write(trainer, [])

    # ---------------------------------------------------------------- what it keeps

    def _ranked(self) -> list[str]:
        """The best first. Of equal ones, the earlier."""
        badness = self._badness if self.monitor else float.__neg__
        return sorted(self.best_k_models, key=lambda path: badness(float(self.best_k_models[path])))

    def _save(self, trainer: Any, value: Any) -> None:
        before = self.state_dict()
        self._saved_step, self._saved_time = trainer.global_step, time.monotonic()
        new, dropped = self._rank(trainer, value if self.monitor else trainer._progress.batches_in_all)
        try:
            self._write(trainer, new)
        except BaseException:
            if not any(map(os.path.exists, set(new) - set(dropped))):
                self.load_state_dict(before)  # which names only files that exist
            raise
        # Only now, so that a run that is killed always leaves a checkpoint.
        for path in set(dropped) - set(new) if trainer.is_global_zero else ():
            self._delete(trainer, Path(path))

    def _rank(self, trainer: Any, score: float | None) -> tuple[list[str], list[str]]:
        """Enter `score` among the best. Gives its file, if it is good enough, and those to delete."""
        if not self.save_top_k or score is None:
            return [], []
        self.best_k_models = self.best_k_models | {_NEW: float(score)}
        dropped = self._ranked()[self.save_top_k :] if self.save_top_k > 0 else []
        new = [] if _NEW in dropped else [trainer._ranks.broadcast(self._new_path(trainer, dropped))]
        kept = {path: x for path, x in self.best_k_models.items() if path not in (_NEW, *dropped)}
        self.best_k_models = kept | dict.fromkeys(new, float(score))
        return new, [path for path in dropped if path != _NEW]

    def _delete(self, trainer: Any, path: Path) -> None:
        """The name may have come from a checkpoint, so only a file in this callback's own folder goes."""
        is_own = path.suffix == ".ckpt" and Path(os.path.abspath(path)).is_relative_to(str(self.dirpath))
        if is_own and (trainer.ckpt_path is None or path.resolve() != Path(trainer.ckpt_path).resolve()):
            path.unlink(missing_ok=True)

    def _write(self, trainer: Any, paths: list[str]) -> None:
        if self.save_last:
            self.last_model_path = os.path.join(str(self.dirpath), _LAST)
            self._last_at, paths = trainer._progress.batches_in_all, [*paths, self.last_model_path]
        for path in paths:
            trainer._save_together(path, self.save_weights_only)
            if self.verbose and trainer.is_global_zero:
                print(f"Saved {path}")

    def _name(self, trainer: Any) -> str:
        counts = {"epoch": trainer.current_epoch, "step": trainer.global_step}
        values = collections.defaultdict(int, trainer.callback_metrics | counts)

        def filled(field: re.Match[str]) -> str:
            name, _, spec = field[1].partition(":")
            return f"{name}=" * self.auto_insert_metric_name + format(values[name], spec)

        return re.sub(r"\{([^{}]+)\}", filled, self.filename or "{epoch}-{step}")

    def _new_path(self, trainer: Any, dropped: list[str]) -> str:
        """Another run's file is never overwritten: the name gets "-v1", "-v2" and so on."""
        stem = os.path.join(str(self.dirpath), self._name(trainer))
        paths = (f"{stem}-v{number}.ckpt" if number else f"{stem}.ckpt" for number in itertools.count())
        return next(path for path in paths if path in dropped or not os.path.exists(path))

    def _resumable(self, trainer: Any) -> list[Path]:
        """The files that `ckpt_path="last"` chooses from. By default, those of earlier runs too."""
        if self._series is not None:
            return []
        folders = [Path(self.dirpath or trainer.log_dir)]
        if not self._has_own_folder and isinstance(logger := trainer.logger, CSVLogger):
            folders += Path(logger.save_dir, logger.name).glob("version_*/checkpoints")
        pattern, files = "*/" * self._name(trainer).count("/") + "*.ckpt", []
        for folder in folders:
            last = folder / _LAST
            # Its name outlasts a copy of the folder, unlike the times of the files.
            is_kept = self.save_last and last.exists()
            files += [last] if is_kept else [*folder.glob(_LAST), *folder.glob(pattern)]
        return files

    # ---------------------------------------------------------------- MindSpore's form

    @property
    def _takes_run_context(self) -> bool:
        return self._series is not None

    @property
    def latest_ckpt_file_name(self) -> str:
        """The file that was written last, in MindSpore's form."""
        return self._series.paths[-1] if self._series and self._series.paths else ""

    def _default_to_mindspore(self) -> None:
        if not self._is_lightnings and self._series is None:
            self._series = CheckpointSeries(None, None, None)

    def begin(self, run_context: Any) -> None:
        if self._series is not None:
            self._series.begin(run_context.original_args())

    def step_end(self, run_context: Any) -> None:
        if self._series is not None:
            self._series.save_if_due(run_context.original_args())

    def end(self, run_context: Any) -> None:
        if self._series is not None:
            self._series.finish(run_context.original_args())
