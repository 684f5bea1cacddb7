"""Strategies as versioned JSON.

An operator that reads Parameters is known by its class and their names, so that a file saved from a
training step serves the bare network too. Any other operator is known by its full name.
"""

from __future__ import annotations

import json
import os
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from graphcell.ir.primitives.operators import Strategy
from graphcell.parallel.operators import Operator
from graphcell.parallel.program import Program
from graphcell.parallel.sites import Network, Site

FORMAT, VERSION = "graphcell-strategies", 1
PathLike = str | os.PathLike[str]
Strategies = tuple[Strategy, Strategy | None]  # in and out


class Key(NamedTuple):
    name: str
    operator: str
    parameters: tuple[str, ...]


_KEYS = (*Key._fields, "strategy", "out_strategy")


def identify(program: Program, network: Network, operators: Sequence[Operator]) -> dict[Operator, Key]:
    """The operators that a file speaks of. The others take their neighbours' layouts anyway."""
    names = {site: input.name for site, input in zip(network.inputs, program.inputs) if input.is_parameter}

    def parameter(site: Site) -> str | None:
        while site not in names and len(site.inputs) == 1 and site.inputs[0].batch is None:
            site = site.inputs[0].site  # through casts and views
        return names.get(site)

    return {
        operator: Key(
            operator.name,
            operator.application.name,
            tuple(filter(None, [parameter(operator.ports[index]) for index in operator.operand_ports])),
        )
        for operator in operators
        if operator.application.in_strategy is not None or (operator.reads_batch and not operator.is_reshape)
    }


def save(path: PathLike, devices: int, strategies: Mapping[Key, Strategies]) -> None:
    """One operator on each line, so that people can edit and compare files."""
    entries = [
        json.dumps(key._asdict() | {"strategy": strategy} | ({} if out is None else {"out_strategy": out}))
        for key, (strategy, out) in strategies.items()
    ]
    head = f'{{"format": "{FORMAT}", "version": {VERSION}, "devices": {devices}, "strategies": [\n'
    Path(path).write_text(head + ",\n".join(entries) + "\n]}\n", encoding="utf-8")


def read(path: PathLike) -> list[tuple[Key, Strategies]]:
    """Raises `RuntimeError` on anything but a strategy file of a known version."""

    def invalid(problem: object) -> RuntimeError:
        return RuntimeError(f"Cannot load the strategy file {os.fspath(path)}: {problem}.")

    try:
        document = json.loads(Path(path).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise invalid(error) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise invalid(f'it is not a JSON object with "format": "{FORMAT}"')
    if document.get("version") != VERSION:
        raise invalid(
            f"it has version {document.get('version')!r}, and this graphcell reads version {VERSION}"
        )
    if not isinstance(document.get("strategies"), list):
        raise invalid('it has no list of "strategies"')
    found = []
    for number, entry in enumerate(document["strategies"], 1):
        if unknown := sorted(set(entry) - set(_KEYS)) if isinstance(entry, dict) else None:
            raise invalid(
                f"entry {number} has the key {unknown[0][:50]!r}, and the keys are {', '.join(_KEYS)}"
            )
        match entry:
            case {
                "name": str(name),
                "operator": str(operator),
                "parameters": [*parameters],
                "strategy": rows,
            } if _all(parameters, str) and _is_strategy(rows) and _is_strategy(entry.get("out_strategy", [])):
                out = tuple(map(tuple, entry["out_strategy"])) if "out_strategy" in entry else None
                found.append((Key(name, operator, tuple(parameters)), (tuple(map(tuple, rows)), out)))
            case _:
                raise invalid(
                    f'entry {number} needs a "name", an "operator", a list of "parameters" and a "strategy" '
                    f"of lists of ints, got {json.dumps(entry)[:200]}"
                )
    return found


def load(path: PathLike, keys: Mapping[Operator, Key]) -> dict[Operator, Strategies]:
    """The file's strategies for those of these operators that it knows."""
    entries = read(path)
    saved = dict(zip(_identities([key for key, _ in entries]), [strategy for _, strategy in entries]))
    wanted = dict(zip(_identities(list(keys.values())), keys))
    found = {operator: saved[identity] for identity, operator in wanted.items() if identity in saved}
    if entries and not found:
        raise RuntimeError(
            f"The strategy file {os.fspath(path)} is for another net: this one has none of its operators, "
            f"such as {entries[0][0].name}."
        )
    unused = [key for (key, _), identity in zip(entries, saved) if key.parameters and identity not in wanted]
    if unused:
        warnings.warn(
            f"The strategy file {os.fspath(path)} has {len(unused)} strategies for Parameters that this net "
            f"does not use so, such as the {unused[0].operator!r} of {', '.join(unused[0].parameters)}.",
            stacklevel=2,
        )
    return found


def _identities(keys: Sequence[Key]) -> list[Any]:
    seen: Counter[Any] = Counter()
    found = []
    for key in keys:
        identity = (key.operator, key.parameters) if key.parameters else key.name
        seen[identity] += 1
        found.append((identity, seen[identity]))
    return found


def _is_strategy(rows: Any) -> bool:
    return _all(rows, list) and all(_all(row, int) for row in rows)


def _all(items: Any, kind: type) -> bool:
    return isinstance(items, list) and all(type(item) is kind for item in items)
