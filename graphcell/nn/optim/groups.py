"""Parameter groups: which Parameters an optimizer trains, and with what rate and decay."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from graphcell.ir.dtypes import float32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.learning_rate_schedule import LearningRateSchedule, ListedLR, ParameterLR
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.tensor import Tensor

_KEYS = ("params", "lr", "weight_decay", "grad_centralization")


class ParamGroup(MutableMapping[str, Any]):
    """Reads like a dict of "params" and the optimizer's settings. "lr" and "weight_decay" can be changed.

    A rate that is a number lives in a Parameter, so that changing it compiles nothing.
    """

    def __init__(
        self, owner: str, defaults: Mapping[str, Any], own: Mapping[str, Any], rate_name: str
    ) -> None:
        self._owner = owner
        self._settings = {**defaults, **own}
        self._fixed = (*self._settings, *_KEYS)
        self.rate = Parameter(Tensor(0.0, float32), name=rate_name, requires_grad=False)
        self.schedule: LearningRateSchedule | None = None
        self.update(lr=self._settings["lr"], weight_decay=self._settings["weight_decay"])
        self.has_own_rate = "lr" in own
        self.centralizes = arguments.flag(owner, "grad_centralization", own.get("grad_centralization", False))

    def rate_at(self, step: Tensor) -> Any:
        return self.rate if self.schedule is None else self.schedule(step.reshape(()))

    def __getitem__(self, key: str) -> Any:
        given = self._settings[key]
        if key == "lr" and self.schedule is None and float(self.rate) != float(np.float32(float(given))):
            return float(self.rate)  # it was assigned, or loaded from a checkpoint
        return given

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "lr":
            self.set_rate(value)
            self.has_own_rate = True
        elif key == "weight_decay":
            self.weight_decay = arguments.number(self._owner, key, value)
        elif key in self._fixed:
            raise ValueError(
                f"{self._owner}: only 'lr' and 'weight_decay' of a group can change, not {key!r}."
            )
        self._settings[key] = value  # other keys are the caller's notes, such as a scheduler's first rate

    def set_rate(self, given: Any) -> None:
        rate = given
        if isinstance(rate, Parameter) and rate.size == 1:
            rate = ParameterLR(rate)
        elif isinstance(rate, Tensor | np.ndarray):
            rate = rate.tolist()
        if isinstance(rate, LearningRateSchedule):
            self.schedule = rate
        elif isinstance(rate, Iterable) and not isinstance(rate, str):
            rates = [arguments.number(self._owner, "learning_rate", item) for item in rate]
            if not rates:
                raise ValueError(f"{self._owner}: 'learning_rate' is an empty list.")
            self.schedule = ListedLR(rates)
        else:
            self.rate.set_data(Tensor(arguments.number(self._owner, "learning_rate", rate), float32))
            self.schedule = None
        self._settings["lr"] = given

    def __delitem__(self, key: str) -> None:
        raise TypeError(f"{self._owner}: the key {key!r} of a group cannot be removed.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._settings)

    def __len__(self) -> int:
        return len(self._settings)

    def __repr__(self) -> str:
        return repr(dict(self))


def make_groups(
    owner: str, items: list[Any], defaults: Mapping[str, Any]
) -> tuple[list[ParamGroup], list[Parameter]]:
    """The groups for a list of Parameters or of dicts, and all their Parameters in the order of gradients."""
    specs = items if items and all(isinstance(item, Mapping) for item in items) else [{"params": items}]
    orders = [list(spec["order_params"]) for spec in specs if set(spec) == {"order_params"}]
    specs = [spec for spec in specs if set(spec) != {"order_params"}]
    groups = []
    for index, spec in enumerate(specs):
        if "params" not in spec or not set(spec) <= set(_KEYS):
            raise KeyError(
                f"{owner}: a group has 'params' and may have 'lr', 'weight_decay' and 'grad_centralization', "
                f"or has 'order_params' alone. Got {list(spec)}."
            )
        name = "learning_rate" if len(specs) == 1 else f"learning_rate_group_{index}"
        groups.append(ParamGroup(owner, defaults, {**spec, "params": listed(owner, spec["params"])}, name))

    parameters = [parameter for group in groups for parameter in group["params"]]
    if not parameters:
        raise ValueError(f"{owner} got no Parameters to train.")
    seen = set()
    for parameter in parameters:
        arguments.instance(owner, "params", parameter, Parameter, "Parameters, or dicts of them")
        if not parameter.dtype.is_inexact:
            raise TypeError(f"{owner} cannot train {parameter.name!r}, which holds {parameter.dtype.name}.")
        if id(parameter) in seen:
            raise ValueError(f"{owner} got the Parameter {parameter.name!r} twice.")
        seen.add(id(parameter))
    if orders and (len(orders) > 1 or sorted(map(id, orders[0])) != sorted(seen)):
        raise ValueError(f"{owner}: one 'order_params' must list each Parameter of the groups once.")
    return groups, orders[0] if orders else parameters


def listed(owner: str, params: Any) -> list[Any]:
    if isinstance(params, Tensor | Mapping | str | Cell) or not isinstance(params, Iterable):
        given = type(params).__name__
        raise TypeError(f"{owner}: 'params' must be a list, such as net.trainable_params(), not {given}.")
    return list(params)
