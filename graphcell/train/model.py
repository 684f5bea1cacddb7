"""MindSpore's `Model`, on the Trainer's loop."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from graphcell.context import _parallel
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.metrics import Loss, get_metrics
from graphcell.nn.wrap.cell_wrapper import WithEvalCell, WithLossCell
from graphcell.tensor.errors import warn
from graphcell.tensor.rank_sums import broadcast_parameters
from graphcell.train import amp
from graphcell.train.batches import as_tensors
from graphcell.train.callback import Callback, ModelCheckpoint
from graphcell.train.callback.reporting import mean_loss
from graphcell.train.callback.run_context import takes_run_context
from graphcell.train.dataset_helper import DatasetHelper
from graphcell.train.trainer import Trainer
from graphcell.train.training_cell import TrainingCell

__all__ = ["Model"]

_AMP_OPTIONS = {"loss_scale_manager", "keep_batchnorm_fp32", "cast_model_type", "boost_level"}


class Model:
    """Trains, evaluates and runs `network`.

    Without `loss_fn` the network returns the loss, and without `optimizer` it also updates its own weights.
    `metrics` is a dict of Metrics or a set of names. They get all the outputs of `eval_network`, unless
    `eval_indexes` locates [loss, prediction, label] among them. `amp_level`, `loss_scale_manager` and
    `keep_batchnorm_fp32` go to `amp.build_train_network`.
    """

    def __init__(
        self,
        network: Cell,
        loss_fn: Any = None,
        optimizer: Any = None,
        metrics: Any = None,
        eval_network: Cell | None = None,
        eval_indexes: Sequence[int] | None = None,
        amp_level: str = "O0",
        **amp_options: Any,
    ) -> None:
        self._network = arguments.instance(self, "network", network, Cell, "a Cell")
        self._loss_fn, self._optimizer, self._metrics = loss_fn, optimizer, get_metrics(metrics)
        if unknown := sorted(amp_options.keys() - _AMP_OPTIONS):
            raise TypeError(f"Model got an unexpected keyword argument {unknown[0]!r}.")
        if optimizer is not None:
            self._train_network = amp.build_train_network(
                network, optimizer, loss_fn, amp_level, **amp_options
            )
        else:
            _lower_without_optimizer(network, amp_level, amp_options)
            self._train_network = network if loss_fn is None else WithLossCell(network, loss_fn)
        if eval_indexes is not None:
            _check_indexes(eval_indexes, eval_network)
        self._eval_network, self._eval_indexes = eval_network, eval_indexes
        if eval_network is None and loss_fn is not None:
            self._eval_network = WithEvalCell(network, loss_fn, add_cast_fp32=amp_level != "O0")
            self._eval_indexes = [0, 1, 2]
        if self._metrics and self._eval_network is None:
            raise ValueError("Model needs a loss_fn or an eval_network to compute metrics.")

    train_network = property(lambda self: self._train_network, doc="The Cell that makes one training step.")
    eval_network = property(lambda self: self._eval_network, doc="The Cell whose outputs the metrics get.")
    predict_network = property(lambda self: self._network, doc="The network itself.")

    def train(
        self,
        epoch: int,
        train_dataset: Any,
        callbacks: Any = None,
        dataset_sink_mode: bool = True,
        sink_size: int = -1,
        initial_epoch: int = 0,
    ) -> None:
        """Train until `epoch` passes have been made. A positive `sink_size` is the steps in each."""
        self.fit(epoch, train_dataset, None, 1, callbacks, dataset_sink_mode, False, sink_size, initial_epoch)

    def fit(
        self,
        epoch: int,
        train_dataset: Any,
        valid_dataset: Any = None,
        valid_frequency: int | Sequence[int] = 1,
        callbacks: Any = None,
        dataset_sink_mode: bool = False,
        valid_dataset_sink_mode: bool = False,
        sink_size: int = -1,
        initial_epoch: int = 0,
    ) -> None:
        """Train, and evaluate every `valid_frequency` epochs, or after each epoch that it lists."""
        epoch = arguments.integer(self, "epoch", epoch)
        if arguments.integer(self, "initial_epoch", initial_epoch, 0) >= epoch:
            raise ValueError(f"'initial_epoch' must be less than 'epoch', got {initial_epoch} and {epoch}.")
        if isinstance(valid_frequency, list | tuple):
            valid_frequency = [arguments.integer(self, "valid_frequency", each) for each in valid_frequency]
        else:
            every = arguments.integer(self, "valid_frequency", valid_frequency)
            valid_frequency = range(every, epoch + 1, every)
        if self._loss_fn is not None and self._optimizer is None and not _has_optimizer(self._network):
            warn("This Model has a loss_fn but no optimizer, so training changes no weight.")
        data = DatasetHelper(train_dataset, dataset_sink_mode, sink_size)
        validation = None
        if valid_dataset is not None:
            validation = self._validation(valid_dataset, valid_dataset_sink_mode)
        steps = _Steps(self, valid_frequency, train_dataset=train_dataset, valid_dataset=valid_dataset)
        if _parallel.parameter_broadcast and not _parallel.is_automatic:
            broadcast_parameters(list(self._network.get_parameters()))
        with ExitStack() as stack:
            stack.callback(data._release)
            trainer = _LoneTrainer(_entered(callbacks, stack), epoch)
            steps.logs_loss = any(
                each._monitors and not takes_run_context(each) for each in trainer.callbacks
            )
            trainer._fitted, trainer._progress.epoch = steps, initial_epoch
            trainer.fit(steps, data, validation)

    def eval(
        self, valid_dataset: Any, callbacks: Any = None, dataset_sink_mode: bool = True
    ) -> dict[str, Any]:
        """The value of each metric over `valid_dataset`."""
        data = self._validation(valid_dataset, dataset_sink_mode)
        steps = _Steps(self, valid_dataset=valid_dataset)
        with ExitStack() as stack:
            _LoneTrainer(_entered(callbacks, stack), 1).validate(steps, data, verbose=False)
        steps.set_train(False)
        return steps._eval_results

    def predict(self, *predict_data: Any) -> Any:
        """The network's output, in evaluation mode."""
        return _planned(self._network).set_train(False)(*as_tensors(predict_data))

    def infer_train_layout(
        self, train_dataset: Any, dataset_sink_mode: bool = True, sink_size: int = -1
    ) -> dict[str, tuple[Any, ...]]:
        """The `parameter_layout_dict` of a training step on the first batch. Nothing is trained."""
        for batch in DatasetHelper(train_dataset, dataset_sink_mode, sink_size):
            return _layouts(self._train_network.set_train(), batch)
        raise ValueError("infer_train_layout needs a batch, and the dataset has none.")

    def infer_predict_layout(self, *predict_data: Any) -> dict[str, tuple[Any, ...]]:
        """The `parameter_layout_dict` of `predict` on such data. Nothing runs."""
        return _layouts(self._network.set_train(False), as_tensors(predict_data))

    def _validation(self, dataset: Any, sink_mode: bool) -> DatasetHelper:
        if not self._metrics:
            raise ValueError(
                "This Model has nothing to evaluate. Make it with `metrics`, such as {'accuracy'}."
            )
        return DatasetHelper(dataset, sink_mode)


def _has_optimizer(network: Cell) -> bool:
    return any(hasattr(cell, "param_groups") for _, cell in network.cells_and_names())


def _lower_without_optimizer(network: Cell, level: str, options: Mapping[str, Any]) -> None:
    """Scripts that only evaluate often repeat the settings of their training."""
    arguments.choice("Model", "boost_level", options.get("boost_level", "O0"), ("O0",))
    refused = [name for name in ("loss_scale_manager", "cast_model_type") if options.get(name) is not None]
    if level != "O0" and _has_optimizer(network):
        refused.append("amp_level")
    if refused:
        raise ValueError(f"Model needs an `optimizer` of its own to train with {refused[0]!r}.")
    amp.auto_mixed_precision(network, level)


def _check_indexes(indexes: Any, eval_network: Cell | None) -> None:
    if not isinstance(indexes, list | tuple) or len(indexes) != 3:
        raise ValueError(f"'eval_indexes' must locate [loss, prediction, label], not be {indexes!r}.")
    for index in indexes:
        arguments.integer("Model", "eval_indexes", index, 0)
    if eval_network is None and list(indexes) != [0, 1, 2]:
        raise ValueError("'eval_indexes' locates the outputs of an 'eval_network', and there is none.")


def _require_pair(batch: Sequence[Any]) -> None:
    if len(batch) != 2:
        raise ValueError(
            f"With a loss_fn, Model needs batches of (data, label), and got one of {len(batch)} column(s). "
            "For two whole arrays, give dataset.NumpySlicesDataset((x, y)).batch(n). For other columns, "
            "give no loss_fn and a network that returns the loss."
        )


def _planned(network: Cell) -> Any:
    return network.set_auto_parallel() if _parallel.is_automatic and not network._auto_parallel else network


def _layouts(network: Cell, batch: Sequence[Any]) -> dict[str, tuple[Any, ...]]:
    from graphcell.transforms.executor import layouts_for_shares  # which loads the planner

    return layouts_for_shares(_planned(network), batch)


def _entered(callbacks: Any, stack: ExitStack) -> list[Any]:
    given = [] if callbacks is None else callbacks if isinstance(callbacks, list | tuple) else [callbacks]
    for callback in given:
        arguments.instance("Model", "callbacks", callback, Callback, "a Callback or a list of them")
        if isinstance(callback, ModelCheckpoint):
            callback._default_to_mindspore()
        stack.enter_context(callback)
    return list(given)


class _LoneTrainer(Trainer):
    """As in MindSpore, the user shards the data, and the context says whether a step sums its gradients."""

    _joins_jobs = False

    def __init__(self, callbacks: list[Any], epochs: int) -> None:
        saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
        super().__init__(
            max_epochs=epochs,
            callbacks=callbacks,
            enable_checkpointing=saves,
            progress_bar_refresh_rate=0,
            logger=False,
        )


class _Steps(TrainingCell):
    """A Model as a TrainingCell. Its networks compile themselves, so their code outlasts one run."""

    automatic_optimization = _compiles_steps = False
    logs_loss = False

    def __init__(self, model: Model, valid_epochs: Any = (), **datasets: Any) -> None:
        super().__init__(auto_prefix=False)
        self._model, self._valid_epochs = model, valid_epochs
        self.network, self.train_network = model._network, _planned(model._train_network)
        self.eval_network = None if model._eval_network is None else _planned(model._eval_network)
        self._eval_results: dict[str, Any] = {}
        self._run_arguments = datasets | {
            "network": self.network,
            "train_network": self.train_network,
            "eval_network": self.eval_network,
            "loss_fn": model._loss_fn,
            "optimizer": model._optimizer or getattr(self.train_network, "optimizer", None),
        }

    def configure_optimizers(self) -> Any:
        return self._model._optimizer

    def on_train_epoch_start(self) -> None:
        self.set_train()  # a callback may have evaluated
        count = self.current_epoch + 1
        self.trainer.check_val_every_n_epoch = 1 if count in self._valid_epochs else count + 1

    def training_step(self, batch: Any, batch_idx: int) -> Mapping[str, Any]:
        if not self.network.training:
            self.set_train()
        if self._model._loss_fn is not None:
            _require_pair(batch)
        outputs = self.train_network(*batch)
        if self.logs_loss:
            self.log("train_loss" if "loss" in self._model._metrics else "loss", mean_loss(outputs))
        return {"loss": outputs}

    def on_validation_epoch_start(self) -> None:
        for metric in self._model._metrics.values():
            metric.clear()

    def validation_step(self, batch: Any, batch_idx: int) -> Any:
        assert self.eval_network is not None
        if type(self.eval_network) is WithEvalCell:
            _require_pair(batch)
        outputs, indexes = self.eval_network(*batch), self._model._eval_indexes
        parts = outputs if isinstance(outputs, tuple | list) else (outputs,)
        if indexes is not None and len(parts) <= max(indexes):
            raise ValueError(f"eval_indexes is {indexes}, but the eval_network has {len(parts)} output(s).")
        for metric in self._model._metrics.values():
            chosen = indexes and (indexes[:1] if isinstance(metric, Loss) else indexes[1:])
            metric.update(*([parts[index] for index in chosen] if chosen else parts))
        if indexes is not None and self.logs_loss:
            self.log("eval_loss", mean_loss(parts[indexes[0]]))
        return outputs

    def on_validation_epoch_end(self) -> None:
        self._eval_results = {name: metric.eval() for name, metric in self._model._metrics.items()}
        for name, value in self._eval_results.items():
            if isinstance(value, numbers.Real) or getattr(value, "shape", None) == ():
                self.log(name, value)
