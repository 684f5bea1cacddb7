"""The Trainer: its settings, its four calls, and what hooks read from it."""

from __future__ import annotations

import os
from typing import Any

from graphcell.nn import arguments
from graphcell.nn.wrap.grad_reducer import DataParallel
from graphcell.tensor.errors import warn
from graphcell.train import checkpoints, options
from graphcell.train.callback.model_checkpoint import ModelCheckpoint
from graphcell.train.callback.progress_bar import ProgressBar
from graphcell.train.csv_logger import CSVLogger
from graphcell.train.fit_loop import FitLoop
from graphcell.train.hardware import hardware_from
from graphcell.train.hooks import overridden
from graphcell.train.logged import Metrics
from graphcell.train.progress import Progress
from graphcell.train.run import Request
from graphcell.train.session import carry_out
from graphcell.train.trainer_state import TrainerState
from graphcell.train.training_cell import TrainingCell
from graphcell.train.workers import carry_out_on_workers
from graphcell.transforms.compiled import hide_own_frames

_DEFAULT_EPOCHS = 1000
_LOADER_NAMES = ("train_dataloader", "val_dataloader", "test_dataloader", "predict_dataloader")


class Trainer(TrainerState):
    """Fits, validates, tests and runs a `TrainingCell`, on one process or several.

    The arguments are PyTorch Lightning's, under their names of version 1.0 and of today. See docs/trainer.md.
    """

    def __init__(
        self,
        *,
        default_root_dir: str | os.PathLike[str] | None = None,
        max_epochs: int | None = None,
        min_epochs: int | None = None,
        max_steps: int | None = -1,
        min_steps: int | None = None,
        max_time: Any = None,
        limit_train_batches: int | float | None = None,
        limit_val_batches: int | float | None = None,
        limit_test_batches: int | float | None = None,
        limit_predict_batches: int | float | None = None,
        fast_dev_run: bool | int = False,
        val_check_interval: int | float | None = None,
        check_val_every_n_epoch: int | None = 1,
        num_sanity_val_steps: int = 0,
        accumulate_grad_batches: int | dict[int, int] = 1,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
        precision: int | str = 32,
        terminate_on_nan: bool = False,
        deterministic: bool | None = None,
        accelerator: str | None = None,
        strategy: str | None = None,
        distributed_backend: str | None = None,
        num_processes: int | None = None,
        gpus: Any = None,
        devices: Any = None,
        num_nodes: int = 1,
        use_distributed_sampler: bool | None = None,
        replace_sampler_ddp: bool | None = None,
        reload_dataloaders_every_n_epochs: int | None = None,
        reload_dataloaders_every_epoch: bool | None = None,
        callbacks: Any = None,
        enable_checkpointing: bool | None = None,
        checkpoint_callback: Any = None,
        resume_from_checkpoint: str | os.PathLike[str] | None = None,
        logger: Any = True,
        log_every_n_steps: int = 50,
        enable_progress_bar: bool | None = None,
        progress_bar_refresh_rate: int | None = None,
        enable_model_summary: bool | None = None,
        weights_summary: str | None = None,
    ) -> None:
        super().__init__()
        self.default_root_dir = os.path.abspath(os.path.expanduser(os.fsdecode(default_root_dir or ".")))
        steps, self._seconds = options.bound("max_steps", max_steps), options.seconds(max_time)
        self.max_steps = -1 if steps is None else steps
        is_endless = max_epochs is None and steps is None and max_time is None
        self.min_epochs = options.bound("min_epochs", min_epochs)
        by_default = max(_DEFAULT_EPOCHS, self.min_epochs or 0)
        self.max_epochs = by_default if is_endless else options.bound("max_epochs", max_epochs)
        self.min_steps = options.bound("min_steps", min_steps)
        self.limit_train_batches = options.batches("limit_train_batches", limit_train_batches)
        self.limit_val_batches = options.batches("limit_val_batches", limit_val_batches)
        self.limit_test_batches = options.batches("limit_test_batches", limit_test_batches)
        self.limit_predict_batches = options.batches("limit_predict_batches", limit_predict_batches)
        self.val_check_interval = options.batches("val_check_interval", val_check_interval, 1)
        self.check_val_every_n_epoch = check_val_every_n_epoch
        if check_val_every_n_epoch is not None:
            options.count("check_val_every_n_epoch", check_val_every_n_epoch)
        self.num_sanity_val_steps = options.count("num_sanity_val_steps", num_sanity_val_steps, -1)

        self.accumulate_grad_batches = options.accumulation(accumulate_grad_batches)
        self.gradient_clip_val = arguments.number(self, "gradient_clip_val", gradient_clip_val or 0)
        self.gradient_clip_algorithm = arguments.choice(
            self, "gradient_clip_algorithm", gradient_clip_algorithm or "norm", ("norm", "value")
        )
        options.low_precision(precision)
        self.precision = precision
        self.terminate_on_nan = arguments.flag(self, "terminate_on_nan", terminate_on_nan)
        self.deterministic = deterministic  # runs are, whatever it says

        strategy = options.either(strategy=strategy, distributed_backend=distributed_backend)
        self._hardware = hardware_from(accelerator, strategy, num_processes, gpus, devices, num_nodes)
        deals = options.either(
            use_distributed_sampler=use_distributed_sampler, replace_sampler_ddp=replace_sampler_ddp
        )
        self.use_distributed_sampler = deals is None or arguments.flag(self, "use_distributed_sampler", deals)
        reloads = options.either(
            reload_dataloaders_every_n_epochs=reload_dataloaders_every_n_epochs,
            reload_dataloaders_every_epoch=reload_dataloaders_every_epoch,
        )
        self.reload_dataloaders_every_n_epochs = options.count_or_flag("reload_dataloaders", reloads or 0)

        self.resume_from_checkpoint = resume_from_checkpoint
        self.loggers = self._loggers_from(logger)
        self.log_every_n_steps = options.count("log_every_n_steps", log_every_n_steps)
        self._summarises = bool(enable_model_summary or weights_summary)
        self.callbacks = []
        saves = options.either(
            enable_checkpointing=enable_checkpointing, checkpoint_callback=checkpoint_callback
        )
        self._add_callbacks(callbacks, saves, enable_progress_bar, progress_bar_refresh_rate)
        self.fast_dev_run = options.count_or_flag("fast_dev_run", fast_dev_run)
        if self.fast_dev_run:
            self._shorten(self.fast_dev_run)

    def _loggers_from(self, logger: Any) -> list[Any]:
        if logger is None or isinstance(logger, bool):
            return [] if logger is False else [CSVLogger(self.default_root_dir)]
        found = list(logger) if isinstance(logger, list | tuple) else [logger]
        if not all(hasattr(each, "log_metrics") for each in found):
            raise TypeError(
                f"Trainer: a logger needs a method log_metrics(metrics, step), unlike {logger!r}."
            )
        return found

    def _add_callbacks(
        self, given: Any, saves: Any, shows_bar: bool | None, refresh_rate: int | None
    ) -> None:
        self._adopt_callbacks(given)
        if not isinstance(saves, bool | None):  # Lightning 1.0's `checkpoint_callback`
            self._adopt_callbacks(saves)
        if saves is False and self.checkpoint_callbacks:
            raise ValueError("Trainer was told not to save checkpoints, but was given a ModelCheckpoint.")
        if saves is not False and not self.checkpoint_callbacks:
            self.callbacks.append(ModelCheckpoint())
        if shows_bar is False and self._callbacks_of(ProgressBar):
            raise ValueError("Trainer was told not to show progress, but was given a ProgressBar.")
        if shows_bar is not False and refresh_rate != 0 and not self._callbacks_of(ProgressBar):
            self.callbacks.append(ProgressBar(refresh_rate or 1))
        self._adopt_callbacks(None)

    def _adopt_callbacks(self, given: Any) -> None:
        """New ones replace those of the same type. Checkpoints come last, to hold the others' state."""
        new = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
        for callback in new:
            if isinstance(callback, type) or not any(name.startswith("on_") for name in dir(callback)):
                raise TypeError(f"Trainer: a callback is an instance of train.Callback, unlike {callback!r}.")
        kept = [old for old in self.callbacks if type(old) not in map(type, new)]
        self.callbacks = sorted(kept + new, key=lambda callback: isinstance(callback, ModelCheckpoint))

    def _shorten(self, batches: int) -> None:
        self.limit_train_batches = self.limit_val_batches = batches
        self.limit_test_batches = self.limit_predict_batches = batches
        self.max_epochs, self.max_steps, self.min_epochs, self.min_steps = 1, batches, None, None
        self.val_check_interval, self.check_val_every_n_epoch, self.num_sanity_val_steps = 1.0, 1, 0
        self.loggers = []

    def __getstate__(self) -> dict[str, Any]:
        """A worker finds its own rank, and makes its own optimizers and compiled code."""
        fresh: dict[str, Any] = {
            "_steps": {},
            "_training": None,
            "optimizers": [],
            "lr_scheduler_configs": [],
        }
        self._metrics.settle()
        return {name: value for name, value in vars(self).items() if name != "_ranks"} | fresh

    # ---------------------------------------------------------------- the four calls

    def fit(
        self,
        model: TrainingCell,
        train_dataloaders: Any = None,
        val_dataloaders: Any = None,
        datamodule: Any = None,
        ckpt_path: Any = None,
        *,
        train_dataloader: Any = None,
    ) -> None:
        """Train, and validate if there is data for it. `ckpt_path` is a file to resume from, or "last"."""
        loader = options.either(train_dataloaders=train_dataloaders, train_dataloader=train_dataloader)
        loaders = {"train_dataloader": loader, "val_dataloader": val_dataloaders}
        request = self._request("fit", model, loaders, datamodule, ckpt_path or self.resume_from_checkpoint)
        if self._stage is not None:
            raise RuntimeError(f"Trainer.fit was called while this Trainer runs {self._stage}. Make another.")
        if not all(overridden(request.model, name) for name in ("training_step", "configure_optimizers")):
            name = type(request.model).__name__
            raise ValueError(f"Trainer.fit needs {name} to define training_step and configure_optimizers.")
        if request.model is not self._fitted:
            self._fitted, self._training = request.model, None
            self._progress, self._metrics = Progress(), Metrics()
        self.should_stop = self.interrupted = False
        if self._summarises and self.is_global_zero:
            count = sum(parameter.size for parameter in request.model.trainable_params())
            print(f"{request.model}\n{count:,} trainable parameters")
        self._carry_out(request)
        self.resume_from_checkpoint = None

    def validate(
        self,
        model: TrainingCell | None = None,
        dataloaders: Any = None,
        ckpt_path: Any = None,
        verbose: bool = True,
        datamodule: Any = None,
        *,
        val_dataloaders: Any = None,
    ) -> list[dict[str, float]]:
        """Run `validation_step` over the data once. Gives the metrics of each loader.

        `ckpt_path` is a file, "best" or "last". Without `model`, this takes the fitted one, and loads its
        best checkpoint if a ModelCheckpoint monitors a metric.
        """
        loaders = {"val_dataloader": options.either(dataloaders=dataloaders, val_dataloaders=val_dataloaders)}
        return self._evaluate(self._request("validate", model, loaders, datamodule, ckpt_path), verbose)

    def test(
        self,
        model: TrainingCell | None = None,
        dataloaders: Any = None,
        ckpt_path: Any = None,
        verbose: bool = True,
        datamodule: Any = None,
        *,
        test_dataloaders: Any = None,
    ) -> list[dict[str, float]]:
        """Like `validate`, with `test_step`."""
        loaders = {
            "test_dataloader": options.either(dataloaders=dataloaders, test_dataloaders=test_dataloaders)
        }
        return self._evaluate(self._request("test", model, loaders, datamodule, ckpt_path), verbose)

    def predict(
        self,
        model: TrainingCell | None = None,
        dataloaders: Any = None,
        datamodule: Any = None,
        return_predictions: bool | None = None,
        ckpt_path: Any = None,
    ) -> Any:
        """The result of `predict_step` for each batch, in order. With several loaders, a list for each."""
        request = self._request("predict", model, {"predict_dataloader": dataloaders}, datamodule, ckpt_path)
        request.keeps_predictions = return_predictions is not False
        return self._carry_out(request)

    def save_checkpoint(self, filepath: str | os.PathLike[str], weights_only: bool = False) -> None:
        """Write a checkpoint that `fit` can resume from. Every rank must call it, and rank 0 writes."""
        # A rank that has run out of batches is not in the batch hook that calls this.
        is_short = isinstance(self._training, FitLoop) and self._training.has_idle_rank
        checkpoints.save(self, filepath, weights_only, together=not is_short)

    def _save_together(self, path: str, weights_only: bool) -> None:
        checkpoints.save(self, path, weights_only, together=True)

    def _request(
        self, stage: str, model: Any, loaders: dict[str, Any], datamodule: Any, path: Any
    ) -> Request:
        if model is None and stage != "fit":
            model, saver = self.get_model(), self.checkpoint_callback
            path = path or ("best" if saver and saver.monitor and saver.best_model_path else None)
        model = model.module if isinstance(model, DataParallel) else model
        arguments.instance(f"Trainer.{stage}", "model", model, TrainingCell, "a train.TrainingCell")
        loaders = {name: loader for name, loader in loaders.items() if loader is not None}
        for name, loader in list(loaders.items()):
            if any(hasattr(loader, method) for method in _LOADER_NAMES) and datamodule is None:
                datamodule = loaders.pop(name)
        if datamodule is not None and loaders:
            raise ValueError(f"Trainer.{stage} takes loaders or a datamodule, but not both.")
        if datamodule is None and model is self._model:
            datamodule = self.datamodule
        return Request(stage, model, loaders, datamodule, path)

    def _evaluate(self, request: Request, verbose: bool) -> list[dict[str, float]]:
        results = self._carry_out(request)
        for metrics in results if verbose and self.is_global_zero else ():
            print(f"{request.stage}:", ", ".join(f"{name} = {value:.6g}" for name, value in metrics.items()))
        return results

    def _carry_out(self, request: Request) -> Any:
        try:
            return self._carry_out_somewhere(request)
        except KeyboardInterrupt:
            self.interrupted = True
            raise
        except Exception as error:
            hide_own_frames(error)
            raise

    def _carry_out_somewhere(self, request: Request) -> Any:
        processes, machines, size = self._hardware.processes, self._hardware.machines, self._ranks.size
        if size == 1 and machines > 1:
            raise RuntimeError(f"num_nodes={machines} needs a script that was started by mpiexec or srun.")
        if size == 1 and (processes or 1) > 1:
            return carry_out_on_workers(self, request, processes or 1)
        if processes is not None and processes > 1 and processes * machines != size:
            message = (
                f"The Trainer joins this job of {size} ranks, though it was set for {processes * machines}."
            )
            warn(message)
        return carry_out(self, request)

    def _attach(self, request: Request) -> None:
        if request.model is not self._model:
            self._adopt_callbacks(request.model.configure_callbacks())
        self._model, self.datamodule, request.model.trainer = request.model, request.datamodule, self
        if request.datamodule is not None:
            request.datamodule.trainer = self
