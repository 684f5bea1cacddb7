"""MindSpore's numbered checkpoints."""

from __future__ import annotations

import glob
import itertools
import os
import time
from pathlib import Path
from typing import Any

from graphcell.context import _parallel
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.tensor.errors import warn
from graphcell.train.serialization import save_checkpoint


class CheckpointConfig:
    """How often `ModelCheckpoint` saves, by steps or else by seconds, and how many files it keeps.

    `saved_network` is saved in place of the training network. `append_info` may list "epoch_num", "step_num"
    and a dict of further values. Tensors are always whole, and a save always ends before training goes on.
    """

    def __init__(
        self,
        save_checkpoint_steps: int | None = 1,
        save_checkpoint_seconds: int | None = 0,
        keep_checkpoint_max: int | None = 5,
        keep_checkpoint_per_n_minutes: int | None = 0,
        integrated_save: bool = True,
        async_save: bool = False,
        saved_network: Cell | None = None,
        append_info: list[Any] | None = None,
    ) -> None:
        self.save_checkpoint_steps = self._count("save_checkpoint_steps", save_checkpoint_steps)
        self.save_checkpoint_seconds = self._count("save_checkpoint_seconds", save_checkpoint_seconds)
        self.keep_checkpoint_max = self._count("keep_checkpoint_max", keep_checkpoint_max)
        minutes = self._count("keep_checkpoint_per_n_minutes", keep_checkpoint_per_n_minutes)
        self.keep_checkpoint_per_n_minutes = minutes
        if not self.save_checkpoint_steps and not self.save_checkpoint_seconds:
            raise ValueError(
                "CheckpointConfig needs save_checkpoint_steps or save_checkpoint_seconds above 0."
            )
        self._warn_of_rival("save_checkpoint_seconds", "save_checkpoint_steps")
        self._warn_of_rival("keep_checkpoint_per_n_minutes", "keep_checkpoint_max")
        self.integrated_save = arguments.flag(self, "integrated_save", integrated_save)
        self.async_save = arguments.flag(self, "async_save", async_save)
        self.saved_network = arguments.instance(self, "saved_network", saved_network, Cell | None, "a Cell")
        self.append_info = list(append_info or ())
        for item in self.append_info:
            if not isinstance(item, dict):
                arguments.choice(self, "append_info", item, ("epoch_num", "step_num"))

    def _count(self, name: str, value: int | None) -> int:
        return arguments.integer(self, name, value or 0, 0)

    def _warn_of_rival(self, name: str, rival: str) -> None:
        if getattr(self, name) and getattr(self, rival):
            message = f"CheckpointConfig: as in MindSpore, {name} has no effect unless {rival} is 0."
            warn(message)


class CheckpointSeries:
    def __init__(self, prefix: str | None, directory: Any, config: CheckpointConfig | None) -> None:
        owner = "ModelCheckpoint"
        self._prefix = arguments.instance(owner, "prefix", "CKP" if prefix is None else prefix, str, "a str")
        if os.sep in self._prefix:
            raise ValueError(f"{owner}: 'prefix' is part of a file's name, so it cannot be {prefix!r}.")
        self._folder = Path(directory or ".").expanduser().absolute()
        config = CheckpointConfig() if config is None else config
        self._config = arguments.instance(owner, "config", config, CheckpointConfig, "a CheckpointConfig")
        self.paths: list[str] = []
        self._stem = ""  # of the present run
        self._step = 0  # of the last save
        self._saved_time = self._kept_time = time.monotonic()

    def begin(self, run: Any) -> None:
        if run.mode == "train":
            self._stem, self._step, self._saved_time = self._unused_stem(), run.cur_step_num, time.monotonic()

    def save_if_due(self, run: Any) -> None:
        if run.mode != "train":
            return
        if self._config.save_checkpoint_steps:
            is_due = run.cur_step_num - self._step >= self._config.save_checkpoint_steps
        else:
            is_due = time.monotonic() - self._saved_time >= self._config.save_checkpoint_seconds
        if is_due:
            self._save(run)

    def finish(self, run: Any) -> None:
        if run.mode != "train":
            return
        if run.cur_step_num != self._step:
            self._save(run)
        self._stem, self._step = "", 0

    def _unused_stem(self) -> str:
        """An earlier run's files stay: this one's get "prefix_1", then "prefix_2"."""
        stems = (f"{self._prefix}_{n}" if n else self._prefix for n in itertools.count())
        return next(stem for stem in stems if not any(self._folder.glob(f"{glob.escape(stem)}-*.ckpt")))

    def _save(self, run: Any) -> None:
        config, self._step, self._saved_time = self._config, run.cur_step_num, time.monotonic()
        if not run.is_global_zero and not _parallel.is_automatic:  # where every rank has a slice to give
            return
        counts, extra = {"epoch_num": run.cur_epoch_num, "step_num": run.cur_step_num}, {}
        for item in config.append_info:
            extra.update(item if isinstance(item, dict) else {item: counts[item]})
        self._stem = self._stem or self._unused_stem()  # a subclass may have overridden `begin`
        path = str(self._folder / f"{self._stem}-{run.cur_epoch_num}_{run.cur_step_in_epoch}.ckpt")
        network = run.train_network if config.saved_network is None else config.saved_network
        save_checkpoint(network, path, append_dict=extra)
        self.paths.append(path)
        run.latest_ckpt_file = path
        self._drop_old()

    def _drop_old(self) -> None:
        most, minutes = self._config.keep_checkpoint_max, self._config.keep_checkpoint_per_n_minutes
        if most or not minutes:
            if len(self.paths) > (most or 1):
                Path(self.paths.pop(0)).unlink(missing_ok=True)
        elif len(self.paths) > 1:
            previous = self.paths.pop(0)
            if self._saved_time - self._kept_time >= 60 * minutes:
                self._kept_time = self._saved_time
            else:
                Path(previous).unlink(missing_ok=True)
