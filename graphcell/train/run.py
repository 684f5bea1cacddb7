"""One call of `fit`, `validate`, `test` or `predict` on one rank: what its loops have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from graphcell.context import _parallel
from graphcell.nn.wrap.grad_reducer import DataParallel
from graphcell.train import random_state
from graphcell.train.batches import as_tensors
from graphcell.train.callback.run_context import RunContextAdapter, takes_run_context
from graphcell.train.feeds import Feed, loader_source
from graphcell.train.hooks import Listeners, fitted, overridden
from graphcell.train.logged import Recorder, Tallies, over_ranks
from graphcell.train.steps import PlainStep
from graphcell.train.training_cell import TrainingCell

if TYPE_CHECKING:
    from graphcell.train.trainer import Trainer


@dataclass
class Request:
    """The arguments of the call."""

    stage: str  # "fit", "validate", "test" or "predict"
    model: TrainingCell
    loaders: dict[str, Any]  # by the name of the method that each one replaces
    datamodule: Any
    ckpt_path: Any
    keeps_predictions: bool = True


class Run:
    def __init__(self, trainer: Trainer, request: Request) -> None:
        self.trainer, self.request, self.model, self.ranks = trainer, request, request.model, trainer._ranks
        self.entries: list[tuple[Any, ...]] = []  # of `model.log`
        first = trainer, self.model
        of_mindspore = [callback for callback in trainer.callbacks if takes_run_context(callback)]
        callbacks = [callback for callback in trainer.callbacks if not takes_run_context(callback)]
        early: list[tuple[Any, Any]] = []
        late: list[tuple[Any, Any]] = []
        for callback in callbacks:
            (late if getattr(callback, "_monitors", False) else early).append((callback, first))
        early.append((self.model, ()))
        if of_mindspore:
            early.append((RunContextAdapter(of_mindspore), first))
        # Those that act on metrics come last, once the others have logged.
        self.loggers_of_metrics, self.monitors = Listeners(early), Listeners(late)
        self.everyone = Listeners(early + late)

    # ---------------------------------------------------------------- the model

    @contextmanager
    def attached(self) -> Iterator[None]:
        """The model logs to this run, and leaves the averaging of gradients to it."""
        cells = [cell for _, cell in self.model.cells_and_names()]
        wrappers = [cell for cell in cells if isinstance(cell, DataParallel)]
        averaging = [cell for cell in wrappers if cell.averages and self.ranks.sums_gradients]
        logging = [(cell, cell._logged) for cell in cells if isinstance(cell, TrainingCell)]
        try:
            for cell, _ in logging:
                cell._logged, cell.trainer = self.entries, self.trainer
            for wrapper in averaging:
                wrapper.averages = False
            yield
        finally:
            for cell, outer in logging:
                cell._logged = outer
            for wrapper in averaging:
                wrapper.averages = True

    def plain_step(self, name: str) -> Callable[..., Any]:
        """The model's method, compiled. The code is kept for the Trainer's later runs."""
        if not self.model._compiles_steps:
            return getattr(self.model, name)
        step = self.trainer._steps.get(name)
        if step is None or step.model is not self.model:
            step = self.trainer._steps[name] = self.under_plan(PlainStep(self.model, name))
        return step

    def under_plan(self, step: Any) -> Any:
        return step.set_auto_parallel() if _parallel.is_automatic else step

    def share_statistics(self) -> None:
        """Ranks that see different data have different BatchNorm averages. Rank 0's are the model's."""
        if self.ranks.sums_gradients:
            self.ranks.copy_first(self.model.untrainable_params())

    def generators(self) -> random_state.Generators:
        return random_state.of_process() | random_state.of_model(self.model)

    # ---------------------------------------------------------------- data

    def source(self, name: str) -> Callable[[], Any] | None:
        return loader_source(self.request.loaders.get(name), name, self.request.datamodule, self.model)

    def feed(
        self, loader: Any, limit: int | float, keep_batches: bool = False, may_be_endless: bool = False
    ) -> Feed:
        deals = self.trainer.use_distributed_sampler and not self.ranks.read_all_data
        return Feed(loader, limit, self.ranks, deals, keep_batches, may_be_endless)

    def receiver(self, loader_index: int = 0) -> Callable[[Any], Any]:
        """What turns a loader's batch into a step's."""
        before, transfer, after = (
            overridden(self.request.datamodule, name) or overridden(self.model, name)
            for name in ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
        )

        def through(hook: Any, *args: Any) -> Any:
            return args[0] if hook is None else hook(*fitted(hook, args, [loader_index]))

        def receive(batch: Any) -> Any:
            batch = as_tensors(through(before, batch))
            return through(after, through(transfer, batch, self.model.device))

        return receive if before or transfer or after else as_tensors

    # ---------------------------------------------------------------- metrics

    def publish(self, tallies: Tallies) -> Tallies:
        """Reduce over the ranks, and show the result to callbacks."""
        self.trainer._metrics.settle()
        tallies = over_ranks(tallies, self.ranks)
        self.trainer._metrics.update(tallies, self.trainer._progress.batches_in_all)
        return tallies

    def publish_summary(self, recorder: Recorder) -> Tallies:
        return self.publish(recorder.take_summary())

    def write(self, tallies: Tallies) -> None:
        """One row for the loggers. As in Lightning, its step is the number of the last update, from 0."""
        trainer = self.trainer
        row = {name: tally.value for name, tally in tallies.items() if tally.in_log}
        if row and self.ranks.rank == 0 and not trainer.sanity_checking:
            for logger in trainer.loggers:
                logger.log_metrics({"epoch": trainer.current_epoch} | row, max(trainer.global_step - 1, 0))

    def tell_loggers(self, name: str, *args: Any) -> None:
        for logger in self.trainer.loggers if self.ranks.rank == 0 else ():
            if hasattr(logger, name):
                getattr(logger, name)(*args)
