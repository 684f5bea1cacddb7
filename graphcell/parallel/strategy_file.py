"""Strategies as versioned JSON, with the layouts that they gave the Parameters."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from graphcell.atomic import replacing
from graphcell.ir.primitives.operators import Strategy
from graphcell.ir.types import Shape
from graphcell.parallel.device_matrix import mapped_layout, matrix_and_maps
from graphcell.parallel.layout import Layout

FORMAT, VERSION = "graphcell-strategies", 1
PathLike = str | os.PathLike[str]
T = TypeVar("T")

_ENTRY_KEYS = ("name", "operator", "parameters", "strategy", "out_strategy", "device_matrix", "tensor_maps")
_LAYOUT_KEYS = ("name", "shape", "device_matrix", "tensor_map")
_MOST_DEVICES = 1 << 24


class Entry(NamedTuple):
    name: str
    operator: str
    parameters: tuple[str, ...]
    strategy: Strategy
    out_strategy: Strategy | None = None
    # The layouts of the strategy's tensors, if they do not lie on the devices in the usual order.
    placement: tuple[Layout, ...] | None = None


class Contents(NamedTuple):
    devices: int
    entries: Sequence[Entry]
    layouts: Mapping[str, tuple[Shape, Layout]]  # by Parameter


def write(path: PathLike, contents: Contents) -> None:
    """One operator or Parameter on each line, so that people can edit and compare files."""
    devices = contents.devices
    entries = [_entry_fields(entry, devices) for entry in contents.entries]
    layouts = []
    for name, (shape, layout) in contents.layouts.items():
        matrix, (tensor_map,) = matrix_and_maps([layout], devices)
        layouts.append(dict(zip(_LAYOUT_KEYS, (name, shape, matrix, tensor_map))))
    text = (
        f'{{"format": "{FORMAT}", "version": {VERSION}, "devices": {devices}, '
        f'"strategies": {_lines(entries)}, "layouts": {_lines(layouts)}}}\n'
    )
    with replacing(path) as draft:  # every rank of a job writes it, and others may be reading
        draft.write_text(text, encoding="utf-8")


def _entry_fields(entry: Entry, devices: int) -> dict[str, Any]:
    *values, placement = entry
    if placement is not None:
        values += matrix_and_maps(placement, devices)  # type: ignore[arg-type]
    return {key: value for key, value in zip(_ENTRY_KEYS, values) if value is not None}


def _lines(items: Sequence[Any]) -> str:
    return "[" + ",".join(f"\n{json.dumps(item)}" for item in items) + "\n]"


def read(path: PathLike) -> Contents:
    """Raises `RuntimeError` on anything but a strategy file of a known version."""
    try:
        return _contents(json.loads(Path(path).read_bytes()))
    except (OSError, ValueError, RecursionError) as error:
        raise RuntimeError(f"Cannot load the strategy file {os.fspath(path)}: {error}.") from None


def _contents(document: Any) -> Contents:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f'it is not a JSON object with "format": "{FORMAT}"')
    version, devices = document.get("version"), document.get("devices")
    if type(version) is not int or version != VERSION:
        raise ValueError(f"it has version {version!r:.50}, and this graphcell reads version {VERSION}")
    if type(devices) is not int or not 1 <= devices <= _MOST_DEVICES:
        raise ValueError(f'"devices" must be a number of devices, got {devices!r:.50}')
    if unknown := sorted(set(document) - {"format", "version", "devices", "strategies", "layouts"}):
        raise ValueError(f"it has the unknown key {unknown[0][:50]!r}")

    def parsed(items: Any, what: str, keys: Sequence[str], parse: Callable[[Any, int], T]) -> list[T]:
        found = []
        for number, item in enumerate(items, 1):
            try:
                if isinstance(item, dict) and (unknown := sorted(set(item) - set(keys))):
                    raise ValueError(f"has the key {unknown[0][:50]!r}, and the keys are {', '.join(keys)}")
                found.append(parse(item, devices))
            except ValueError as error:
                raise ValueError(f"{what} {number} {error}") from None
        return found

    entries, layouts = document.get("strategies"), document.get("layouts", [])
    if not isinstance(entries, list) or not isinstance(layouts, list):
        raise ValueError('its "strategies" and its "layouts" must be lists')
    return Contents(
        devices,
        parsed(entries, "entry", _ENTRY_KEYS, _entry),
        dict(parsed(layouts, "layout", _LAYOUT_KEYS, _parameter_layout)),
    )


def _entry(item: Any, devices: int) -> Entry:
    match item:
        case {"name": str(name), "operator": str(operator), "parameters": parameters, "strategy": rows} if (
            _all(parameters, str) and _is_strategy(rows) and _is_strategy(item.get("out_strategy", []))
        ):
            strategy = tuple(map(tuple, rows))
            out = tuple(map(tuple, item["out_strategy"])) if "out_strategy" in item else None
            return Entry(
                name, operator, tuple(parameters), strategy, out, _placement(item, strategy, devices)
            )
    raise ValueError(
        'needs a "name", an "operator", a list of "parameters" and a "strategy" of lists of ints, '
        f"got {json.dumps(item):.200}"
    )


def _placement(item: dict[str, Any], strategy: Strategy, devices: int) -> tuple[Layout, ...] | None:
    matrix, maps = item.get("device_matrix"), item.get("tensor_maps")
    if matrix is None and maps is None:
        return None
    layouts = tuple(_layout(matrix, each, devices) for each in maps) if isinstance(maps, list) else ()
    if [layout.counts for layout in layouts] != [row for row in strategy if row]:
        raise ValueError(
            'has "tensor_maps" that do not make the slices of its "strategy". After changing a strategy, '
            'delete them and the "device_matrix"'
        )
    return layouts


def _parameter_layout(item: Any, devices: int) -> tuple[str, tuple[Shape, Layout]]:
    match item:
        case {"name": str(name), "shape": shape, "device_matrix": matrix, "tensor_map": tensor_map} if (
            _all(shape, int) and min(shape, default=0) >= 0
        ):
            layout = _layout(matrix, tensor_map, devices)
            if not layout.fits(shape):
                raise ValueError(f"cannot cut the shape {shape!r:.80} into {layout.counts!r:.80} slices")
            return name, (tuple(shape), layout)
    raise ValueError(f"needs the keys {', '.join(_LAYOUT_KEYS)}, got {json.dumps(item):.200}")


def _layout(matrix: Any, tensor_map: Any, devices: int) -> Layout:
    if not _all(matrix, int) or len(matrix) > devices.bit_length() + 8 or math.prod(matrix) != devices:
        raise ValueError(f'needs a "device_matrix" of the file\'s {devices} devices, got {matrix!r:.80}')
    try:
        return mapped_layout(matrix, tensor_map)
    except ValueError as error:
        raise ValueError(f"has no layout: {error}") from None


def _is_strategy(rows: Any) -> bool:
    return _all(rows, list) and all(_all(row, int) for row in rows)


def _all(items: Any, kind: type) -> bool:
    return isinstance(items, list) and all(type(item) is kind for item in items)
