"""Matches a net's operators with the entries of a strategy file.

An operator that reads Parameters is known by its class and their names, so that a file saved from a
training step serves the bare network too. Any other operator is known by its full name.
"""

from __future__ import annotations

import os
import warnings
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from graphcell.ir.origin import calling_line
from graphcell.parallel import strategy_file
from graphcell.parallel.operators import Operator
from graphcell.parallel.program import Program
from graphcell.parallel.sites import Network, Site
from graphcell.parallel.strategy_file import Entry, PathLike

Key = tuple[str, str, tuple[str, ...]]  # the first three fields of an `Entry`


def identify(program: Program, network: Network, operators: Sequence[Operator]) -> dict[Operator, Key]:
    names = {site: input.name for site, input in zip(network.inputs, program.inputs) if input.is_parameter}

    def parameter(site: Site) -> str | None:
        while site not in names and len(site.inputs) == 1 and site.inputs[0].batch is None:
            site = site.inputs[0].site  # through casts and views
        return names.get(site)

    def parameters(operator: Operator) -> tuple[str, ...]:
        return tuple(filter(None, [parameter(operator.ports[index]) for index in operator.operand_ports]))

    return {each: (each.name, each.application.name, parameters(each)) for each in operators}


def load(
    path: PathLike, program: Program, network: Network, operators: Sequence[Operator], devices: int
) -> dict[Operator, Entry]:
    """The file's entries for those of these operators that it knows."""
    contents = strategy_file.read(path)
    entries = [
        each if contents.devices == devices else each._replace(placement=None) for each in contents.entries
    ]
    keys = identify(program, network, sorted(operators, key=lambda operator: not operator.is_reported))
    found, left = _matched(entries, keys)
    if entries and not found:
        raise RuntimeError(
            f"The strategy file {os.fspath(path)} is for another net: this one has none of its operators, "
            f"such as {entries[0].name:.200}."
        )
    if unused := [entry for entry in left if entry.parameters]:
        line = calling_line()
        message = (
            f"The strategy file {os.fspath(path)} has {len(unused)} strategies for Parameters that this net "
            f"does not use so, such as the {unused[0].operator!r} of {', '.join(unused[0].parameters)}."
        )
        warnings.warn_explicit(message, UserWarning, line.file, line.line)
    return found


def _matched(
    entries: Sequence[Entry], keys: dict[Operator, Key]
) -> tuple[dict[Operator, Entry], list[Entry]]:
    """Equal keys are paired first, and then in order those that agree enough. Also gives the entries left."""

    def outline(key: Key) -> Any:
        name, operator, parameters = key
        return (operator, parameters) if parameters else name

    found: dict[Operator, Entry] = {}
    left = list(entries)
    for identity in (tuple, outline):
        free: dict[Any, deque[Operator]] = defaultdict(deque)
        for operator, key in keys.items():
            if operator not in found:
                free[identity(key)].append(operator)
        pending, left = left, []
        for entry in pending:
            if candidates := free.get(identity(entry[:3])):
                found[candidates.popleft()] = entry
            else:
                left.append(entry)
    return found, left
