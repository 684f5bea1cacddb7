"""What all optimizers share: groups, rates, weight decay and the count of steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from graphcell.context import ParallelMode, get_auto_parallel_context
from graphcell.ir.dtypes import accumulator, float32, int32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.layer.weights import parameter
from graphcell.nn.optim.groups import listed, make_groups
from graphcell.nn.reporting import first_of, warn
from graphcell.tensor import operators as P
from graphcell.tensor.parameter import Parameter, ParameterTuple
from graphcell.tensor.tensor import Tensor
from graphcell.transforms.composite import HyperMap, Map
from graphcell.transforms.rollback import all_or_nothing

__all__ = ["Optimizer"]


class Optimizer(Cell):
    """Calling one with gradients, in the order of its `parameters`, updates those in place.

    `parameters` is a list of Parameters, or of groups: dicts of "params" and optionally "lr",
    "weight_decay" and "grad_centralization". `learning_rate` is a number, one number per step, or a
    `LearningRateSchedule`. Without groups, weight decay skips Parameters with 'beta' or 'gamma' in their
    names. `settings` are further entries of `defaults` and of each group.

    A subclass writes `construct(gradients)` with `scale_grad`, `decay_weight` and `get_lr`.
    """

    _needs_float32 = True
    _decays_norms: ClassVar[bool] = False
    parameters: ParameterTuple  # type: ignore[assignment]  # MindSpore's attribute hides Cell's method

    def __init__(
        self,
        learning_rate: Any,
        parameters: Any,
        weight_decay: float = 0.0,
        loss_scale: float = 1.0,
        **settings: Any,
    ) -> None:
        super().__init__(auto_prefix=False)
        owner = type(self).__name__
        mode = get_auto_parallel_context("parallel_mode")
        has_replicas = mode not in (ParallelMode.STAND_ALONE, ParallelMode.HYBRID_PARALLEL)
        if get_auto_parallel_context("enable_parallel_optimizer") and not has_replicas:
            raise RuntimeError(
                f"{owner}: enable_parallel_optimizer does not work in parallel_mode={mode!r}. "
                "Use 'data_parallel', 'semi_auto_parallel' or 'auto_parallel'."
            )
        self.loss_scale = arguments.positive(self, "loss_scale", loss_scale)
        self.defaults = {"lr": learning_rate, "weight_decay": weight_decay, **settings}
        items = listed(owner, parameters)
        self.param_groups, ordered = make_groups(owner, items, self.defaults)
        self.is_group = not isinstance(items[0], Parameter)
        self.parameters = ParameterTuple(ordered)
        _warn_of_statistics(owner, ordered)
        self.global_step = parameter("global_step", 0, (1,), int32, trained=False)
        self._stored_rates = ParameterTuple(group.rate for group in self.param_groups)

        group_of = {id(p): index for index, group in enumerate(self.param_groups) for p in group["params"]}
        self._group_indices = tuple(group_of[id(p)] for p in ordered)
        decays_all = self.is_group or self._decays_norms
        self.decay_flags = tuple(decays_all or not ("beta" in p.name or "gamma" in p.name) for p in ordered)
        self.assign = P.Assign()
        self.hyper_map, self.map_ = HyperMap(), Map()  # for subclasses

    def _invoke(self, /, *args: Any, **kwargs: Any) -> Any:
        invoke = super()._invoke
        return all_or_nothing(lambda: invoke(*args, **kwargs), self.get_parameters)

    def _borrowed(self) -> Sequence[Parameter]:
        return self.parameters

    @property
    def learning_rate(self) -> Any:
        """The Parameter that holds the rate, or the schedule. With several groups, a tuple of those."""
        rates = [group.rate if group.schedule is None else group.schedule for group in self.param_groups]
        return rates[0] if len(rates) == 1 else tuple(rates)

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        for group in self.param_groups:
            group.set_rate(rate)

    @property
    def weight_decay(self) -> Any:
        """One factor, or with groups one for each Parameter. Setting it sets that of every group."""
        decays = [group["weight_decay"] for group in self.param_groups]
        return self._per_parameter(decays) if self.is_group else decays[0]

    @weight_decay.setter
    def weight_decay(self, decay: Any) -> None:
        for group in self.param_groups:
            group["weight_decay"] = decay

    @property
    def dynamic_lr(self) -> bool:
        """Whether a rate follows a schedule."""
        return any([group.schedule is not None for group in self.param_groups])

    @property
    def is_group_lr(self) -> bool:
        """Whether a group has a rate of its own."""
        return self.is_group and any([group.has_own_rate for group in self.param_groups])

    def scale_grad(self, gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The gradients divided by `loss_scale`."""
        return tuple([g if self.loss_scale == 1 else g / self.loss_scale for g in gradients])

    def decay_weight(self, gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The gradients plus weight decay. As in MindSpore, this comes before `scale_grad`."""
        terms = zip(gradients, self.parameters, self._decays())
        return tuple([g + decay * self.loss_scale * w if decay else g for g, w, decay in terms])

    def gradients_centralization(self, gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """In groups with "grad_centralization", the gradients less their mean over all axes but the first."""
        asked = self._per_parameter([group.centralizes for group in self.param_groups])
        return tuple([_centred(g) if flag and g.ndim > 1 else g for g, flag in zip(gradients, asked)])

    def get_weight_decay(self) -> Any:
        """The same as `weight_decay`."""
        return self.weight_decay

    def get_lr(self) -> Any:
        """This step's rate, or one for each Parameter if groups have their own. Counts the step."""
        rates = self._current_lr()
        self.assign(self.global_step, self.global_step + 1)
        return rates

    def _current_lr(self) -> Any:
        rates = self._rates()
        return rates if self.is_group_lr else rates[0]

    def _rates(self) -> tuple[Any, ...]:
        rates = [group.rate_at(self.global_step) for group in self.param_groups]
        return self._per_parameter(rates)

    def _decays(self) -> list[float]:
        decays = [group.weight_decay for group in self.param_groups]
        if not any(decays):
            return [0.0] * len(self.parameters)
        return [decay if flag else 0.0 for decay, flag in zip(self._per_parameter(decays), self.decay_flags)]

    def _per_parameter(self, per_group: list[Any]) -> tuple[Any, ...]:
        if len(per_group) == 1:  # then the indices are not read, and need no guards
            return tuple(per_group * len(self.parameters))
        return tuple([per_group[index] for index in self._group_indices])


class RuleOptimizer(Optimizer):
    """An optimizer given by one rule for each Parameter, `_change`, in at least float32."""

    def construct(self, gradients: Sequence[Tensor]) -> bool:
        self._step(self._prepared(gradients), self._decays())
        return True

    def _prepared(self, gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The gradients checked, widened, unscaled and centralised."""
        weights = self.parameters
        if not isinstance(gradients, (tuple, list)):
            raise TypeError(f"{type(self).__name__} needs a tuple of gradients, one for each Parameter.")
        if len(gradients) == 2 and isinstance(gradients[1], tuple):
            raise TypeError(
                f"{type(self).__name__} needs the gradients of its Parameters alone, and got a pair. `grad` "
                "gives those with grad_position=None, and `value_and_grad` as its second result."
            )
        if len(gradients) != len(weights):
            raise ValueError(f"{type(self).__name__} needs {len(weights)} gradients, got {len(gradients)}.")
        for weight, gradient in zip(weights, gradients):
            if not hasattr(gradient, "shape"):
                raise TypeError(
                    f"{type(self).__name__} needs a Tensor as the gradient of {weight.name!r}, "
                    f"not {type(gradient).__name__}."
                )
            if gradient.shape != weight.shape:
                raise ValueError(
                    f"{type(self).__name__} needs a gradient of shape {weight.shape} for "
                    f"{weight.name!r}, got {gradient.shape}. They go in the order of `optimizer.parameters`."
                )
        wide = [Tensor(g, accumulator(w.dtype)) for g, w in zip(gradients, weights)]
        return self.gradients_centralization(self.scale_grad(wide))

    def _step(self, gradients: Sequence[Tensor], decays: Sequence[float]) -> None:
        rates = self._rates()
        self._begin_step()
        for index, (weight, gradient) in enumerate(zip(self.parameters, gradients)):
            if weight.requires_grad:
                value = weight.astype(gradient.dtype)
                change = self._change(index, value, gradient, rates[index], decays[index])
                self.assign(weight, (value - change).astype(weight.dtype))
        self.assign(self.global_step, self.global_step + 1)

    def get_lr(self) -> Any:
        """The next step's rate, or one for each Parameter if groups have their own."""
        return self._current_lr()

    def _begin_step(self) -> None:
        """Update the state that all Parameters share."""

    def _change(self, index: int, weight: Tensor, gradient: Tensor, rate: Any, decay: float) -> Tensor:
        """Update the state of `parameters[index]`, and return what to subtract from it."""
        raise NotImplementedError

    def _state(self, prefix: str, value: float = 0.0) -> ParameterTuple:
        """A tensor like each Parameter. It is made when first used, so state that is not needed is free."""
        return ParameterTuple(
            parameter(f"{prefix}.{p.name}", value, p.shape, accumulator(p.dtype), trained=False)
            for p in self.parameters
        )

    def _scalar(self, name: str, value: float, shape: tuple[int, ...] = ()) -> Parameter:
        return parameter(name, value, shape, float32, trained=False)

    def _store(self, state: Parameter, value: Tensor) -> Tensor:
        self.assign(state, value)
        return value

    def _average(self, state: Parameter, value: Tensor, keep: float) -> Tensor:
        """Move the average `state` toward `value`."""
        return self._store(state, keep * state + (1 - keep) * value)


def _warn_of_statistics(owner: str, parameters: Sequence[Parameter]) -> None:
    """Unfreezing all of `get_parameters()` takes in BatchNorm's averages, which weight decay then shrinks."""
    found = [p for p in parameters if p.requires_grad and p.name.endswith(("moving_mean", "moving_variance"))]
    if found:
        warn(f"{owner} would train {first_of(found)}. Leave requires_grad False for BatchNorm's averages.")


def _centred(gradient: Tensor) -> Tensor:
    return gradient - gradient.mean(tuple(range(1, gradient.ndim)), True)


def with_decay(gradient: Tensor, weight: Tensor, decay: float) -> Tensor:
    return gradient + decay * weight if decay else gradient
