"""The model that a Trainer runs."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from graphcell.frontend import source
from graphcell.ir.places import CPU, Place
from graphcell.nn.cell import Cell
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.tensor import Tensor
from graphcell.train import checkpoint_file, weights
from graphcell.train.data_module import DataHooks
from graphcell.train.hooks import Hooks, declared
from graphcell.train.hyperparameters import HyperParameters, arguments_for, chosen_arguments
from graphcell.train.serialization.formats import to_path

if TYPE_CHECKING:
    from graphcell.train.trainer import Trainer

_STEPS = ("training_step", "validation_step", "test_step", "predict_step", "forward")


class TrainingCell(Cell, Hooks, DataHooks):
    """A Cell that says how it is trained, as PyTorch Lightning's `LightningModule` does.

    Define `training_step(batch, batch_idx)` and `configure_optimizers()`, and optionally `validation_step`,
    `test_step`, `predict_step`, loaders such as `train_dataloader()`, and hooks.
    """

    trainer: Trainer = None  # type: ignore[assignment]
    # If False, `training_step` takes gradients and calls the optimizers itself.
    automatic_optimization = True
    _compiles_steps = _logs_hparams = True
    _hparams_name: str | None = None  # the argument of `__init__` that held them all, if one did
    # What `log` was given, until the running Trainer takes it. Compiled code appends after its native call.
    _logged: list[tuple[Any, ...]] | None = None

    training_step = declared(
        "batch batch_idx", 'Gives the loss, a dict with "loss", or None to skip the batch.'
    )
    validation_step = test_step = declared(
        "batch batch_idx", "Logs metrics. With several loaders it also gets `dataloader_idx`."
    )
    training_step_end = validation_step_end = test_step_end = declared(
        "output", "Gives what is used in place of the step's result. It is compiled with the step."
    )
    training_epoch_end = validation_epoch_end = test_epoch_end = declared(
        "outputs", "Gets the results of this rank's steps, which are kept only if it is defined."
    )
    configure_optimizers = declared("", "Gives optimizers and schedulers, in a form of docs/trainer.md.")
    configure_callbacks = declared("", "Gives callbacks, which replace the Trainer's of the same types.")
    configure_model = declared("", "Makes any layers that are still missing. It runs after each `setup`.")
    lr_scheduler_step = declared("scheduler metric", "Steps a scheduler in place of the Trainer.")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in _STEPS:
            source.remember(vars(cls).get(name))

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        """What a call computes. Define this or `forward`."""
        return self.forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Lightning's name for `construct`. Define either."""
        if type(self).construct is TrainingCell.construct:
            raise NotImplementedError(f"{type(self).__name__} defines neither `construct` nor `forward`.")
        return self.construct(*args, **kwargs)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Any:
        """What `Trainer.predict` collects: `self(batch)` unless it is overridden."""
        return self(batch)

    def __getstate__(self) -> dict[str, Any]:
        """A copy belongs to no Trainer."""
        return {
            key: value for key, value in super().__getstate__().items() if key not in ("trainer", "_logged")
        }

    # ---------------------------------------------------------------- logging

    def log(
        self,
        name: str,
        value: Any,
        prog_bar: bool = False,
        logger: bool | None = None,
        on_step: bool | None = None,
        on_epoch: bool | None = None,
        reduce_fx: Any = "mean",
        *,
        sync_dist: bool = False,
        batch_size: int | None = None,
        add_dataloader_idx: bool = True,
        rank_zero_only: bool = False,
    ) -> None:
        """Record a number: for each step in training, and as a mean over the epoch elsewhere.

        It is reduced over the ranks that log it, whatever `sync_dist` says.
        """
        if self._logged is None or (rank_zero_only and self.global_rank != 0):
            return
        if isinstance(value, (Tensor, np.ndarray)):
            value = Tensor(value)  # it may be written to before it is read
        self._logged.append(
            (name, value, prog_bar, logger, on_step, on_epoch, reduce_fx, batch_size, add_dataloader_idx)
        )

    def log_dict(self, dictionary: Mapping[str, Any], *args: Any, **options: Any) -> None:
        """`log` for each item."""
        for name, value in dictionary.items():
            self.log(name, value, *args, **options)

    def print(self, *args: Any, **kwargs: Any) -> None:
        """Print on rank 0 only."""
        if self.global_rank == 0:
            print(*args, **kwargs)

    # ---------------------------------------------------------------- the run

    @property
    def current_epoch(self) -> int:
        """How many epochs have ended."""
        return 0 if self.trainer is None else self.trainer.current_epoch

    @property
    def global_step(self) -> int:
        """How many updates have been made."""
        return 0 if self.trainer is None else self.trainer.global_step

    @property
    def global_rank(self) -> int:
        """This process's number in the job."""
        return 0 if self.trainer is None else self.trainer.global_rank

    @property
    def local_rank(self) -> int:
        """Its number on this machine."""
        return 0 if self.trainer is None else self.trainer.local_rank

    @property
    def logger(self) -> Any:
        """The Trainer's first logger, or None."""
        return None if self.trainer is None else self.trainer.logger

    @property
    def device(self) -> Place:
        """Where the Parameters are."""
        for parameter in self.get_parameters():
            return parameter.place
        return CPU

    @property
    def on_gpu(self) -> bool:
        """Whether `device` is a GPU."""
        return self.device.kind == "gpu"

    def optimizers(self) -> Any:
        """The optimizer, or a list if there are several."""
        found = [] if self.trainer is None else self.trainer.optimizers
        return found[0] if len(found) == 1 else found

    def lr_schedulers(self) -> Any:
        """The scheduler, a list if there are several, or None."""
        schedules = [] if self.trainer is None else self.trainer.lr_scheduler_configs
        found = [schedule.scheduler for schedule in schedules]
        return found[0] if len(found) == 1 else found or None

    def all_gather(self, data: Any) -> Tensor:
        """Every rank's `data`, stacked along a new first axis. Every rank must call it."""
        own = Tensor(data).asnumpy()
        return Tensor(np.stack([own] if self.trainer is None else self.trainer._ranks.gather(own)))

    def manual_backward(self, *args: Any, **kwargs: Any) -> None:
        """Refused: Parameters have no `.grad` to fill."""
        raise NotImplementedError(
            "graphcell has no manual_backward. Either return the loss from training_step, which may take "
            "`optimizer_idx`, or call `optimizer(gradients)` with the result of graphcell.value_and_grad."
        )

    # ---------------------------------------------------------------- modes and state

    def train(self, mode: bool = True) -> Self:
        """`set_train(mode)`."""
        return self.set_train(mode)

    def eval(self) -> Self:
        """`set_train(False)`."""
        return self.set_train(False)

    def freeze(self) -> Self:
        """Stop training the Parameters, and switch to evaluation."""
        trained = self.trainable_params()
        self._frozen: list[Parameter] = [*vars(self).get("_frozen", ()), *trained]
        for parameter in trained:
            parameter.requires_grad = False
        return self.eval()

    def unfreeze(self) -> Self:
        """Undo `freeze`."""
        for parameter in vars(self).pop("_frozen", ()):
            parameter.requires_grad = True
        return self.train()

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of each Parameter, by attribute path."""
        return {name: Tensor(array) for name, array in weights.arrays_of(self).items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Set all the Parameters, or none if one does not fit. Unless `strict`, names may differ."""
        weights.load(self, state_dict, strict)

    @property
    def hparams(self) -> HyperParameters:
        """What `save_hyperparameters` kept."""
        if "_hparams" not in self.__dict__:
            self._hparams = HyperParameters()
        return self._hparams

    @hparams.setter
    def hparams(self, values: Any) -> None:
        self._hparams = HyperParameters()
        caller: Any = sys._getframe(1)
        while caller.f_code.co_name == "__setattr__":
            caller = caller.f_back
        self._keep_hparams(caller, [values], ())

    def save_hyperparameters(
        self, *names: Any, ignore: str | Sequence[str] = (), logger: bool = True
    ) -> None:
        """In `__init__`: keep its arguments, those named, or one dict, in `hparams` and in checkpoints.

        Unless `logger` is False, they also go to the loggers.
        """
        self._keep_hparams(sys._getframe(1), names, ignore)
        self._logs_hparams = logger

    def _keep_hparams(self, caller: Any, names: Sequence[Any], ignore: str | Sequence[str]) -> None:
        found, self._hparams_name = chosen_arguments(self, caller, names, ignore)
        vars(self.hparams).update(found)

    @classmethod
    def load_from_checkpoint(
        cls,
        checkpoint_path: str | os.PathLike[str],
        map_location: Any = None,
        *,
        strict: bool = True,
        **arguments: Any,
    ) -> Self:
        """Make a model from the saved hyperparameters and `arguments`, and load its weights.

        A hyperparameter that was not plain data, such as a Cell, must be among `arguments`. `map_location`
        is a device to move the model to.
        """
        checkpoint = checkpoint_file.read(to_path("load_from_checkpoint", checkpoint_path, "checkpoint_path"))
        model = cls(**arguments_for(cls, checkpoint, arguments))
        model.configure_model()
        model.on_load_checkpoint(checkpoint)
        model.load_state_dict(checkpoint["state_dict"], strict)
        return model if map_location is None else model.to(map_location)
