"""Carries out a request in this process: the hooks around the loops, in Lightning's order."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from graphcell.ir.dtypes import DType
from graphcell.nn.cell import Cell
from graphcell.train import amp, checkpoints, options
from graphcell.train.csv_logger import CSVLogger
from graphcell.train.evaluation_loop import EvaluationLoop
from graphcell.train.fit_loop import FitLoop
from graphcell.train.hooks import fitted, overridden
from graphcell.train.run import Request, Run

if TYPE_CHECKING:
    from graphcell.train.trainer import Trainer

_KINDS = {"validate": "validation", "test": "test", "predict": "predict"}


def carry_out(trainer: Trainer, request: Request) -> Any:
    model = request.model
    trainer._attach(request)
    _open_logs(trainer)
    run = Run(trainer, request)
    outer = trainer._stage, trainer._phase  # a hook may call `validate` during `fit`
    trainer._stage, trainer._phase = request.stage, "train" if request.stage == "fit" else None
    try:
        with trainer._hardware.in_use(model, run.ranks.local_rank), run.attached():
            _set_up(run)
            with _in_precision(model, options.low_precision(trainer.precision)):
                result = (_fit if request.stage == "fit" else _evaluate)(run)
            _call_with_stage(run, "teardown")
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            trainer.interrupted = True
            run.everyone.call("on_keyboard_interrupt")
        run.everyone.call("on_exception", error)
        run.tell_loggers("finalize", "failed")
        raise
    finally:
        trainer._stage, trainer._phase = outer
    run.tell_loggers("finalize", "success")
    run.ranks.barrier()  # so that every rank finds the files complete
    return result


def _open_logs(trainer: Trainer) -> None:
    """Rank 0 chooses each folder, and takes it before another run can."""
    for logger in trainer.loggers:
        if isinstance(logger, CSVLogger):
            logger._version, logger._writes = trainer._ranks.broadcast(logger.version), trainer.is_global_zero
            if trainer.is_global_zero:
                os.makedirs(logger.log_dir, exist_ok=True)


def _set_up(run: Run) -> None:
    for owner in run.request.datamodule, run.model:
        if (prepare := overridden(owner, "prepare_data")) and run.ranks.local_rank == 0:
            prepare()
    run.ranks.barrier()
    _call_with_stage(run, "setup")
    if run.model.hparams:
        run.tell_loggers("log_hyperparams", run.model.hparams)


@contextmanager
def _in_precision(model: Cell, dtype: DType | None) -> Iterator[None]:
    """Mixed precision is a matter of attributes, which are put back afterwards."""
    if dtype is None:
        yield
        return
    cells = [(vars(cell), dict(vars(cell))) for _, cell in model.cells_and_names()]
    amp.auto_mixed_precision(model, "O1", dtype)
    changed = [(now, old, name) for now, old in cells for name in now if now[name] is not old.get(name, now)]
    try:
        yield
    finally:
        for now, old, name in changed:
            del now[name]
            if name in old:
                now[name] = old[name]


def _call_with_stage(run: Run, name: str) -> None:
    stage = run.request.stage
    if hook := overridden(run.request.datamodule, name):
        hook(*fitted(hook, (), [stage]))
    run.everyone.call(name, optional=[stage])


def _fit(run: Run) -> None:
    run.trainer._training = loop = FitLoop(run)
    run.model.set_train()
    loop.configure()
    checkpoints.load(run, loop)
    run.everyone.call("on_fit_start")
    loop.train()
    run.everyone.call("on_fit_end")


def _evaluate(run: Run) -> Any:
    stage, name = run.request.stage, type(run.model).__name__
    loop = EvaluationLoop(run, _KINDS[stage])
    if not loop.has_step:
        raise ValueError(f"Trainer.{stage} needs {name} to define {_KINDS[stage]}_step.")
    if loop.source is None:
        raise ValueError(f"There is no data. Pass a loader to {stage}, or define {name}.{loop.loader_name}.")
    checkpoints.load(run, None)
    if run.ranks.sums_gradients:
        run.ranks.copy_first(list(run.model.get_parameters()))
    if not loop.feeds:
        return []
    return loop.predict() if stage == "predict" else loop.evaluate()
