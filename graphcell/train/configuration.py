"""The forms that `configure_optimizers` may return."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.train.schedules import Schedule, schedule_from

_KEYS = ("optimizer", "lr_scheduler", "monitor", "frequency")


@dataclass
class Configuration:
    optimizers: list[Any] = field(default_factory=list)
    schedules: list[Schedule] = field(default_factory=list)
    frequencies: list[int] = field(default_factory=list)  # batches in a row for each optimizer, or empty


def configuration_from(given: Any) -> Configuration:
    found = Configuration()
    if _is_two_lists(given):
        optimizers, schedulers = map(_listed, given)
        for item in optimizers:
            _add(found, item)
        owners = found.optimizers
        if len(owners) != len(schedulers):
            owners = [owners[0] if len(owners) == 1 else None] * len(schedulers)
        found.schedules += [schedule_from(each, owner, None) for each, owner in zip(schedulers, owners)]
    else:
        for item in _listed(given):
            _add(found, item)
    if found.frequencies and len(found.frequencies) != len(found.optimizers):
        raise ValueError("configure_optimizers must give a 'frequency' for every optimizer, or for none.")
    return found


def _is_optimizer(value: Any) -> bool:
    return isinstance(value, Cell) and isinstance(value.parameters, tuple | list)


def _is_two_lists(given: Any) -> bool:
    if not isinstance(given, tuple | list) or len(given) != 2:
        return False
    second = given[1]
    is_scheduler = hasattr(second, "step") or isinstance(second, Cell) or isinstance(second, Mapping)
    is_entry = _is_optimizer(second) or (isinstance(second, Mapping) and "optimizer" in second)
    return (
        isinstance(given[0], tuple | list)
        or isinstance(second, tuple | list)
        or (is_scheduler and not is_entry)
    )


def _listed(given: Any) -> list[Any]:
    if isinstance(given, Mapping) and given and all(map(_is_optimizer, given.values())):
        return list(given.values())  # as `build_optimizers` gives them
    return [] if given is None else list(given) if isinstance(given, tuple | list) else [given]


def _add(found: Configuration, item: Any) -> None:
    entry = item if isinstance(item, Mapping) else {"optimizer": item}
    if "optimizer" not in entry or not entry.keys() <= set(_KEYS):
        raise KeyError(
            f"A dict from configure_optimizers has 'optimizer' and may have {_KEYS[1:]}. Got {list(entry)}."
        )
    optimizer = entry["optimizer"]
    if not _is_optimizer(optimizer):
        kind = f"{type(optimizer).__module__}.{type(optimizer).__name__}"
        raise TypeError(
            f"configure_optimizers gave a {kind} for an optimizer. It may return one of graphcell.nn's, "
            "a list or dict of them, {'optimizer': ..., 'lr_scheduler': ...} or ([optimizers], [schedulers])."
        )
    found.optimizers.append(optimizer)
    if entry.get("lr_scheduler") is not None:
        found.schedules.append(schedule_from(entry["lr_scheduler"], optimizer, entry.get("monitor")))
    if "frequency" in entry:
        found.frequencies.append(arguments.integer("configure_optimizers", "frequency", entry["frequency"]))
