"""Runs the compiled training steps and the schedulers of one `fit`, and keeps their state."""

from __future__ import annotations

import collections
import inspect
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.values import LazyArray, NDArray
from graphcell.tensor.errors import warn
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.tensor import Tensor
from graphcell.train import amp, options
from graphcell.train.configuration import configuration_from
from graphcell.train.hooks import parameter_names
from graphcell.train.run import Run
from graphcell.train.serialization import CheckpointError
from graphcell.train.serialization.matching import assign, whole_array
from graphcell.train.steps import Descent, Flush, TrainingStep

# Lightning's hooks that work on `.grad` or closures, neither of which exists here.
_REFUSED = ("backward", "optimizer_step", "optimizer_zero_grad", "configure_gradient_clipping")
_LOSS_SCALE = 2**16, 2, 2000  # the first scale, its factor, and the clean steps before it grows


class Optimization:
    skipped_every_batch: bool | None = None  # None before the first

    def __init__(self, run: Run) -> None:
        self._run, model = run, run.model
        found = configuration_from(model.configure_optimizers())
        self.optimizers, self.schedules = found.optimizers, found.schedules
        self._ends_of_turns = list(itertools.accumulate(found.frequencies))
        self._forward: Any = run.plain_step("training_step")
        self._descents = self._make_descents() if model.automatic_optimization else self._refuse_for_manual()
        turns = [[descent] for descent in self._descents] if found.frequencies else [self._descents]
        self._steps = [run.under_plan(TrainingStep(model, turn)) for turn in turns if turn]
        self._flushes = {descent: run.under_plan(Flush(model, descent)) for descent in self._descents}
        self._waiting: list[Descent] = []  # those that have accumulated gradients, on any rank
        self._sums = run.ranks.sums_gradients
        self.window = 1  # batches for each update

    def _make_descents(self) -> list[Descent]:
        model, optimizers = self._run.model, self.optimizers
        if refused := [name for name in _REFUSED if inspect.isroutine(getattr(model, name, None))]:
            raise NotImplementedError(
                f"The Trainer compiles the whole step, so it would never call {type(model).__name__}."
                f"{refused[0]}. Subclass the optimizer, or set automatic_optimization = False."
            )
        if not optimizers:
            warn("configure_optimizers gave no optimizer, so nothing is trained.")
            return []
        takes_index = len(parameter_names(model.training_step)) > 2
        groups = [[each] for each in optimizers] if takes_index or self._ends_of_turns else [optimizers]
        scales = options.low_precision(self._run.trainer.precision) is dtypes.float16
        return [
            Descent(
                self._forward,
                group,
                (index,) if takes_index else (),
                self._run.ranks,
                amp.DynamicLossScaler(*_LOSS_SCALE) if scales else None,
            )
            for index, group in enumerate(groups)
        ]

    def _refuse_for_manual(self) -> list[Descent]:
        trainer = self._run.trainer
        if (
            trainer.gradient_clip_val
            or trainer.accumulate_grad_batches != 1
            or self._run.ranks.sums_gradients
        ):
            raise ValueError(
                "With automatic_optimization = False the Trainer never sees the gradients, so it cannot clip "
                "them, accumulate them or average them over ranks. Have training_step return the loss."
            )
        return []

    def trained_parameters(self) -> list[Parameter]:
        return [weight for optimizer in self.optimizers for weight in optimizer.parameters]

    # ---------------------------------------------------------------- steps

    def prepare(self) -> None:
        """Before each epoch, since hooks may change the Trainer's settings."""
        trainer, window = self._run.trainer, self._run.trainer.accumulate_grad_batches
        if isinstance(window, Mapping):
            window = window[max(epoch for epoch in window if epoch <= trainer.current_epoch)]
        self.window, clip = window, trainer.gradient_clip_val or None
        for descent in self._descents:
            descent.prepare(self._run.everyone)
            descent.accumulates = window > 1
            by_norm = trainer.gradient_clip_algorithm == "norm"
            descent.clip_norm, descent.clip_value = (clip, None) if by_norm else (None, clip)

    def learn(self, batch: Any, batch_idx: int, part: float, update: bool) -> Any:
        """`part` is this rank's fraction of the step's samples. Gives what `training_step` returned."""
        if not self._steps:
            output = self._forward(batch, batch_idx)
            if self._run.trainer.terminate_on_nan:
                _require_finite([output])
            return output
        step = self._step_in_turn() if self._ends_of_turns else self._steps[0]
        share = part / self.window if self._sums or self.window > 1 else None
        outputs = step(batch, batch_idx, share, update)
        if self.skipped_every_batch is not False:
            self.skipped_every_batch = all(output is None for output in outputs)
        if self.window > 1:
            learned = [descent for descent, output in zip(step.descents, outputs) if output is not None]
            self._waiting = [descent for descent in self._waiting if descent not in learned]
            if update:
                self.flush()
            else:
                self._waiting += learned
        if self._run.trainer.terminate_on_nan:
            _require_finite(outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def keep_up(self, update: bool) -> None:
        """In place of `learn` on a rank that has no batch: it makes the same collectives and updates."""
        descents = self._step_in_turn().descents if self._steps else []
        others = [descent for descent in self._waiting if descent not in descents]
        self._waiting = [*descents, *others] if update else [*others, *descents]
        if update:
            self.flush()

    def flush(self) -> None:
        for descent in self._waiting:
            self._flushes[descent]()
        self._waiting = []

    def count_update(self, on_plateau: bool | None = None) -> None:
        progress = self._run.trainer._progress
        progress.updates += 1
        progress.batches_since_update = 0
        if self.schedules:
            self.step_schedulers("step", progress.updates, on_plateau)

    def _step_in_turn(self) -> TrainingStep:
        if not self._ends_of_turns:
            return self._steps[0]
        position = self._run.trainer._progress.batches_in_all % self._ends_of_turns[-1]
        return next(step for step, end in zip(self._steps, self._ends_of_turns) if position < end)

    def step_schedulers(self, interval: str, count: int, on_plateau: bool | None = None) -> None:
        """`count` such intervals have passed. `on_plateau` picks those that read a metric, or the others.

        With manual optimization the model steps its schedulers.
        """
        trainer = self._run.trainer
        for schedule in self.schedules if self._descents else ():
            if schedule.interval != interval or count % schedule.frequency:
                continue
            if on_plateau not in (None, schedule.reduce_on_plateau):
                continue
            metric = None
            if schedule.reduce_on_plateau:
                metric = trainer._monitored(str(schedule.monitor), "A scheduler", schedule.strict)
                if metric is None:
                    continue
            owner = getattr(schedule.scheduler, "optimizer", None)
            index = self.optimizers.index(owner) if owner in self.optimizers else 0
            schedule.step(self._run.model, index, metric)

    # ---------------------------------------------------------------- state

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizer_states": [
                {
                    "type": type(optimizer).__name__,
                    "state": _arrays(self._state_of(optimizer)),
                    "param_groups": list(map(_numbers_of, getattr(optimizer, "param_groups", ()))),
                }
                for optimizer in self.optimizers
            ],
            "lr_schedulers": [{"type": each.kind, "state": each.state_dict()} for each in self.schedules],
            "loss_scalers": _arrays(self._scaler_state()),
        }

    def matched(self, state: Mapping[str, Any]) -> list[tuple[Parameter, NDArray]]:
        """Each Parameter of the optimizers with its saved value. This changes nothing."""
        ours = [type(each).__name__ for each in self.optimizers] + [each.kind for each in self.schedules]
        theirs = [each["type"] for each in (*state["optimizer_states"], *state["lr_schedulers"])]
        if ours != theirs:
            raise CheckpointError(
                f"The checkpoint has the optimizers and schedulers {theirs}, "
                f"but configure_optimizers gave {ours}."
            )
        pairs = _paired(self._scaler_state(), state["loss_scalers"])
        for optimizer, own in zip(self.optimizers, state["optimizer_states"]):
            present = self._state_of(optimizer)
            if differing := sorted(present.keys() ^ own["state"].keys()):
                side = "lacks" if differing[0] in present else "has"
                raise CheckpointError(
                    f"The checkpoint's {own['type']} trained other Parameters or groups than this one: "
                    f"it {side} {differing[0]!r}."
                )
            pairs += _paired(present, own["state"])
        return pairs

    def load_settings(self, state: Mapping[str, Any]) -> None:
        """The part of the state that is not Parameters."""
        for optimizer, own in zip(self.optimizers, state["optimizer_states"]):
            for group, numbers in zip(getattr(optimizer, "param_groups", ()), own["param_groups"]):
                present = _numbers_of(group)
                changed = {key: value for key, value in numbers.items() if present.get(key, value) != value}
                group.update({key: changed[key] for key in changed.keys() & {"lr", "weight_decay"}})
                group.update({key: value for key, value in numbers.items() if key not in group})
        for schedule, own in zip(self.schedules, state["lr_schedulers"]):
            schedule.load_state_dict(own["state"])

    def accumulated(self) -> dict[int, Any]:
        """This rank's gradients since the last update."""
        return {self._descents.index(descent): _arrays(_totals_of(descent)) for descent in self._waiting}

    def load_accumulated(self, saved: Mapping[int, Any]) -> None:
        if saved and (self.window == 1 or max(saved) >= len(self._descents)):
            message = "The checkpoint's accumulated gradients are dropped, as this run has no use for them."
            warn(message)
            return
        self._waiting = [self._descents[index] for index in saved]
        for descent, arrays in zip(self._waiting, saved.values()):
            assign(_paired(_totals_of(descent), arrays))

    def _state_of(self, optimizer: Any) -> dict[str, Parameter]:
        in_model = set(self._run.model.get_parameters())
        return _by_name((each.name, each) for each in optimizer.get_parameters() if each not in in_model)

    def _scaler_state(self) -> dict[str, Parameter]:
        scalers = [descent.scaler for descent in self._descents if descent.scaler is not None]
        return _by_name(pair for scaler in scalers for pair in scaler.parameters_and_names())


def _by_name(named: Iterable[tuple[str, Parameter]]) -> dict[str, Parameter]:
    """Positions would not do: changed code may define the same layers in another order."""
    found, seen = {}, collections.Counter[str]()
    for name, parameter in named:
        seen[name] += 1
        found[name if seen[name] == 1 else f"{name}#{seen[name]}"] = parameter
    return found


def _totals_of(descent: Descent) -> dict[str, Parameter]:
    return _by_name(zip((weight.name for weight in descent.weights()), descent.totals))


def _arrays(parameters: Mapping[str, Parameter]) -> dict[str, NDArray | None]:
    """None for state that has never been used, and so still takes no memory."""
    return {name: None if _is_unused(p) else np.array(whole_array(p)) for name, p in parameters.items()}


def _is_unused(parameter: Parameter) -> bool:
    return isinstance(parameter._value, LazyArray) and parameter._value.make is not None


def _paired(parameters: Mapping[str, Parameter], saved: Mapping[str, Any]) -> list[tuple[Parameter, NDArray]]:
    return [(parameter, saved[name]) for name, parameter in parameters.items() if saved.get(name) is not None]


def _numbers_of(group: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in group.items() if isinstance(value, int | float)}


def _require_finite(outputs: list[Any]) -> None:
    for output in outputs:
        loss = output.get("loss") if isinstance(output, dict) else output
        if isinstance(loss, Tensor | float) and not np.isfinite(np.asarray(loss)).all():
            raise ValueError(f"The loss that training_step returned is {np.asarray(loss)}.")
