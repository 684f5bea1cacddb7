"""The arguments that a model was made with."""

from __future__ import annotations

import argparse
import inspect
import types
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any


class HyperParameters(MutableMapping[str, Any]):
    """A dict whose items are also attributes."""

    def __getitem__(self, name: str) -> Any:
        return self.__dict__[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value

    def __delitem__(self, name: str) -> None:
        del self.__dict__[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.__dict__)

    def __len__(self) -> int:
        return len(self.__dict__)

    def __repr__(self) -> str:
        return repr(self.__dict__)


def chosen_arguments(
    owner: object, frame: types.FrameType | None, chosen: Sequence[Any], ignore: str | Sequence[str]
) -> dict[str, Any]:
    """What `save_hyperparameters(*chosen, ignore=ignore)` keeps when `frame` calls it."""
    if len(chosen) == 1 and isinstance(chosen[0], Mapping | argparse.Namespace):
        found = dict(chosen[0] if isinstance(chosen[0], Mapping) else vars(chosen[0]))
    else:
        found = _constructor_arguments(owner, frame)
        if unknown := [name for name in chosen if name not in found]:
            raise ValueError(f"{unknown[0]!r} is not one of the constructor's arguments, {list(found)}.")
        found = {name: found[name] for name in chosen or found}
    left_out = [ignore] if isinstance(ignore, str) else ignore
    return {name: value for name, value in found.items() if name not in left_out}


def _constructor_arguments(owner: object, frame: types.FrameType | None) -> dict[str, Any]:
    """Of each running `__init__` of `owner`. A subclass's win over those that it passes on."""
    found: dict[str, Any] = {}
    while frame is not None and frame.f_code.co_name == "__init__":
        names, _, keywords, values = inspect.getargvalues(frame)
        if not names or values.get(names[0]) is not owner:
            break
        found |= {name: values[name] for name in names[1:] if name in values}
        found |= values.get(keywords or "", {})
        frame = frame.f_back
    return found
