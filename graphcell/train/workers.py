"""Carries out a request in new processes, and brings the caller's Trainer and model up to date."""

from __future__ import annotations

import types
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from graphcell.ir.values import NDArray
from graphcell.nn.cell import Cell
from graphcell.tensor.parameter import Parameter, ParameterTuple
from graphcell.train import checkpoints, random_state, weights
from graphcell.train.csv_logger import CSVLogger
from graphcell.train.fit_loop import FitLoop
from graphcell.train.run import Request
from graphcell.train.session import carry_out
from graphcell.transforms.launching import launch

if TYPE_CHECKING:
    from graphcell.train.trainer import Trainer


@dataclass
class _Outcome:
    """From rank 0."""

    result: Any
    new_members: dict[str, Any]  # layers that a hook such as `setup` made
    weights: dict[str, NDArray]
    modes: dict[str, bool]
    state: dict[str, Any]
    training: dict[str, Any] | None
    attributes: dict[str, Any]
    random: dict[str, Any]


def carry_out_on_workers(trainer: Trainer, request: Request, count: int) -> Any:
    model = request.model
    for name, loader in request.loaders.items():
        if isinstance(loader, types.GeneratorType):
            raise TypeError(
                f"A generator cannot be sent to worker processes. Return it from {type(model).__name__}."
                f"{name}, or pass an object that has __iter__."
            )
    trainer._attach(request)
    for logger in trainer.loggers:
        if isinstance(logger, CSVLogger):
            logger._take_folder()  # for later runs too
            logger.save()  # or the workers' copies would write the waiting rows as well
    outcome = launch(_work, count, (trainer, request, random_state.states(random_state.of_libraries())))[0]
    assert outcome is not None
    for name, member in outcome.new_members.items():
        setattr(model, name, member)
    weights.load(model, outcome.weights, strict=False)
    for path, cell in model.cells_and_names():
        cell.training = outcome.modes.get(path, cell.training)
    checkpoints.load_trainer_state(trainer, outcome.state)
    vars(trainer).update(outcome.attributes)
    trainer._training = outcome.training or trainer._training
    random_state.restore(random_state.of_process() | random_state.of_model(model), outcome.random)
    return outcome.result


def _work(trainer: Trainer, request: Request, states: dict[str, Any]) -> _Outcome | None:
    model = request.model
    random_state.restore(random_state.of_libraries(), states)
    before = _layouts(model)
    result = carry_out(trainer, request)
    # Every rank takes part in these two, which gather.
    arrays = weights.arrays_of(model)
    training = trainer._training.state_dict() if isinstance(trainer._training, FitLoop) else None
    if not trainer.is_global_zero:
        return None
    return _Outcome(
        result,
        {name: vars(model)[name] for name, layout in _layouts(model).items() if layout != before.get(name)},
        arrays,
        {path: cell.training for path, cell in model.cells_and_names()},
        checkpoints.trainer_state(trainer),
        training,
        {name: getattr(trainer, name) for name in ("should_stop", "ckpt_path", "_batch_counts")},
        random_state.states(random_state.of_process() | random_state.of_model(model)),
    )


def _layouts(model: Cell) -> dict[str, Any]:
    """The shapes of the Parameters under each attribute that has any."""
    found: dict[str, Any] = {}
    for name, member in vars(model).items():
        if isinstance(member, Cell):
            found[name] = [(path, parameter.shape) for path, parameter in member.parameters_and_names()]
        elif isinstance(member, Parameter | ParameterTuple):
            found[name] = member.shape if isinstance(member, Parameter) else [each.shape for each in member]
    return found
