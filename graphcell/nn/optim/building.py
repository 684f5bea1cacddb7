"""Optimizers from configuration: plain dicts in, optimizers over a model's own Parameters out."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from graphcell.nn import arguments, optim
from graphcell.nn.cell import Cell
from graphcell.nn.optim.optimizer import Optimizer
from graphcell.nn.wrap.grad_reducer import DataParallel

__all__ = ["build_optimizers", "register_optimizer"]

_OWNER = "build_optimizers"
_TYPES: dict[str, type[Optimizer]] = {
    name: getattr(optim, name) for name in optim.__all__ if name not in ("LARS", "Optimizer")
}
# Configurations are often written for PyTorch: its key, and the arguments that the key stands for.
_ALIASES = {"lr": ("learning_rate",), "betas": ("beta1", "beta2")}


class ConfigError(KeyError, ValueError, TypeError):
    """A name in a configuration is unknown, missing or doubled. Libraries differ on which type that is."""

    __str__ = ValueError.__str__  # KeyError's would quote the message


def register_optimizer(cls: Any = None, name: str | None = None, force: bool = False) -> Any:
    """Let `build_optimizers` make a subclass of `nn.Optimizer`, whose first argument is the Parameters.

    Call it with the class, or decorate the class with `@register_optimizer` or `@register_optimizer(name)`.
    Only `force` lets it take a name from another class.
    """
    if cls is None or isinstance(cls, str):
        return lambda decorated: register_optimizer(decorated, cls or name, force)
    if not (isinstance(cls, type) and issubclass(cls, Optimizer)):
        raise TypeError(f"register_optimizer needs a subclass of nn.Optimizer, got {cls!r}.")
    name = arguments.instance("register_optimizer", "name", name or cls.__name__, str, "a str")
    holder = _TYPES.get(name, cls)
    # A notebook's cell that is run again makes a new class of the same name.
    if not force and (holder.__module__, holder.__qualname__) != (cls.__module__, cls.__qualname__):
        raise ConfigError(
            f"The optimizer type {name!r} is taken by {holder!r}. Pass force=True to replace it."
        )
    _TYPES[name] = cls
    return cls


def build_optimizers(model: Cell, cfg: Mapping[str, Any]) -> Any:
    """An optimizer for `dict(type="SGD", lr=0.1, ...)`, or a dict of them for such dicts by sub-Cell name.

    Each trains its Cell's trainable Parameters. The keys beside "type" are the optimizer's arguments.
    """
    arguments.instance(_OWNER, "model", model, Cell, "a Cell")
    arguments.instance(_OWNER, "cfg", cfg, Mapping, "a dict")
    while isinstance(model, DataParallel):
        model = model.module
    nested = [isinstance(value, Mapping) for value in cfg.values()]
    if not any(nested) or ("type" in cfg and not all(nested)):
        return _build(model, cfg, "cfg")
    if not all(nested):
        raise ConfigError(
            f"{_OWNER}: cfg needs a 'type', or else a dict for each sub-Cell, "
            f"and {list(cfg)[nested.index(False)]!r} is not a dict."
        )
    return {name: _build(_sub_cell(model, name), own, f"cfg[{name!r}]") for name, own in cfg.items()}


def _sub_cell(model: Cell, path: Any) -> Cell:
    cell = model
    for name in str(path).split("."):
        children = cell.name_cells()
        if name not in children:
            raise ConfigError(
                f"{_OWNER}: {type(cell).__name__} has no sub-Cell {name!r}. It has {list(children)}."
            )
        cell = children[name]
    return cell


def _build(cell: Cell, cfg: Mapping[str, Any], where: str) -> Optimizer:
    settings = dict(cfg)
    kind = settings.pop("type", None)
    kind = _TYPES.get(kind, kind) if isinstance(kind, str) else kind
    if not (isinstance(kind, type) and issubclass(kind, Optimizer)):
        problem = f"has the unknown type {kind!r}" if "type" in cfg else "has no 'type'"
        raise ConfigError(f"{_OWNER}: {where} {problem}. The types are {sorted(_TYPES)}.")
    keywords = _keywords(kind, settings, f"{_OWNER}: {where}")
    if not cell.trainable_params():
        raise ValueError(f"{_OWNER}: {where} is for a {type(cell).__name__} with no Parameters to train.")
    optimizer = kind(cell.trainable_params(), **keywords)
    optimizer.defaults.update(settings)
    return optimizer


def _keywords(kind: type[Optimizer], settings: Mapping[str, Any], where: str) -> dict[str, Any]:
    accepted = _arguments_of(kind)
    aliases = {key: names for key, names in _ALIASES.items() if accepted.keys() >= set(names)}
    meanings = aliases | {name: (name,) for name in accepted}
    keywords: dict[str, Any] = {}
    for key, value in settings.items():
        if key not in meanings:
            raise ConfigError(f"{where} has the unknown key {key!r}. {kind.__name__} takes {list(meanings)}.")
        names = meanings[key]
        values = value if len(names) > 1 else [value]
        if not isinstance(values, list | tuple) or len(values) != len(names):
            raise ValueError(f"{where}: {key!r} must be ({', '.join(names)}), got {value!r}.")
        if twice := keywords.keys() & names:
            raise ConfigError(f"{where} sets {min(twice)!r} twice, the second time as {key!r}.")
        keywords.update(zip(names, values))
    if missing := [name for name, required in accepted.items() if required and name not in keywords]:
        raise ConfigError(f"{where} lacks {missing}, which {kind.__name__} needs.")
    return keywords


def _arguments_of(kind: type[Optimizer]) -> dict[str, bool]:
    """Those after the Parameters, and whether each is required. `**kwargs` brings in the base class's."""
    found: dict[str, bool] = {}
    for depth, cls in enumerate(cls for cls in kind.__mro__ if "__init__" in vars(cls)):
        declared = inspect.signature(vars(cls)["__init__"]).parameters.values()
        named = [a for a in declared if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY)]
        for argument in named[2:]:  # after `self` and the Parameters
            found.setdefault(argument.name, not depth and argument.default is argument.empty)
        if cls is Optimizer or all(argument.kind is not argument.VAR_KEYWORD for argument in declared):
            break
    return found
