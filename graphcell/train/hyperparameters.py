"""The arguments that a model was made with."""

from __future__ import annotations

import argparse
import inspect
import types
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from graphcell.train.checkpoint_file import is_storable


class HyperParameters(MutableMapping[str, Any]):
    """A dict whose items are also attributes. One may hide a method, such as `items`, so read `vars`."""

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
) -> tuple[dict[str, Any], str | None]:
    """What `save_hyperparameters(*chosen, ignore=ignore)` keeps when `frame` calls it.

    If that is one dict or Namespace, also the name of the constructor's argument that it came in as.
    """
    arguments, holder = _constructor_arguments(owner, frame), None
    if len(chosen) == 1 and isinstance(chosen[0], Mapping | argparse.Namespace):
        found = dict(chosen[0] if isinstance(chosen[0], Mapping) else vars(chosen[0]))
        holder = next((name for name, value in arguments.items() if value is chosen[0]), None)
    else:
        if unknown := [name for name in chosen if not isinstance(name, str) or name not in arguments]:
            raise ValueError(f"{unknown[0]!r} is not one of the constructor's arguments, {list(arguments)}.")
        found = {name: arguments[name] for name in chosen or arguments}
    left_out = [ignore] if isinstance(ignore, str) else ignore
    return {name: value for name, value in found.items() if name not in left_out}, holder


def to_checkpoint(hparams: HyperParameters, holder: str | None) -> dict[str, Any]:
    stored = {name: value for name, value in vars(hparams).items() if is_storable(value)}
    left_out = [name for name in vars(hparams) if name not in stored]
    return {"hyper_parameters": stored, "hparams_left_out": left_out, "hparams_name": holder}


def arguments_for(cls: Any, checkpoint: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The constructor's arguments: those that were saved, and over them those that are `given`."""
    parameters = inspect.signature(cls.__init__).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    saved, holder = checkpoint.get("hyper_parameters", {}), checkpoint.get("hparams_name")
    if holder in given:
        return dict(given)
    is_held = holder in parameters
    for name in checkpoint.get("hparams_left_out", ()):
        if name not in given and (is_held or takes_any or name in parameters):
            raise TypeError(
                f"{cls.__name__} was made with a value of {name!r} that a checkpoint cannot hold. "
                f"Give it again: load_from_checkpoint(path, {name}=...)."
            )
    if not is_held:
        return {name: value for name, value in saved.items() if takes_any or name in parameters} | dict(given)
    own = {name: value for name, value in given.items() if name in parameters}
    held = HyperParameters()
    vars(held).update(saved | {name: value for name, value in given.items() if name not in own})
    return own | {str(holder): held}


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
