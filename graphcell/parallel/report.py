"""A plan as text."""

from __future__ import annotations

import linecache
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from graphcell.ir.origin import Origin
from graphcell.parallel.cost import Collective
from graphcell.parallel.operators import Operator

if TYPE_CHECKING:
    from graphcell.parallel.plans import Plan


class Traffic(NamedTuple):
    """Collectives that differ only in their layer, taken together."""

    example: Collective
    calls: int
    bytes: float
    seconds: float


def format_bytes(count: float) -> str:
    power = next((power for power in range(4) if count < 1024 ** (power + 1)), 4)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def format_seconds(seconds: float) -> str:
    power = next((power for power in range(3) if seconds >= 1000.0**-power), 3)
    return f"{seconds * 1000**power:.4g} {('s', 'ms', 'us', 'ns')[power]}"


def format_line(origin: Origin) -> str:
    text = linecache.getline(origin.file, origin.line).strip()
    return f"{os.path.basename(origin.file)}:{origin.line}  {text}".rstrip() if origin.file else ""


def short_name(origin: Origin, name: str) -> str:
    """`name` under the innermost Cell."""
    return "/".join(filter(None, [origin.cell_path.rpartition("/")[2], name]))


def _place(origin: Origin) -> tuple[str, int, str]:
    """The same for all the layers of a list."""
    return origin.file, origin.line, short_name(origin, "").lstrip("0123456789")


def operator_rows(plan: Plan) -> list[tuple[Operator, int]]:
    """An example of each kind of operator, and how many there are. Repeated layers come together."""
    rows: dict[Any, list[Operator]] = {}
    for operator in plan._operators:
        application, strategy = operator.application, plan.strategies[operator.name]
        if strategy:
            place = _place(operator.origin)
            rows.setdefault((application.name, application.operands, strategy, place), []).append(operator)
    return [(operators[0], len(operators)) for operators in rows.values()]


def traffic_rows(plan: Plan) -> list[Traffic]:
    rows: dict[Any, list[Collective]] = {}
    for each in plan.collectives:
        place = each.file, each.line, short_name(each._origin, "")
        rows.setdefault((each.kind, each._group, each.operand, each.backward, place), []).append(each)
    return [
        Traffic(
            same[0],
            sum(each.repeats for each in same),
            sum(each.bytes for each in same),
            sum(each.seconds for each in same),
        )
        for same in rows.values()
    ]


def traffic_cells(row: Traffic) -> list[str]:
    collective = row.example
    return [
        collective.kind,
        "backward" if collective.backward else "forward",
        str(collective.operand),
        str(collective.group_size),
        str(row.calls),
        format_bytes(row.bytes),
        format_seconds(row.seconds),
        short_name(collective._origin, getattr(collective._origin.operator, "name", "")),
        format_line(collective._origin),
    ]


TRAFFIC_HEADS = ("Collective", "Pass", "Operand", "Devices", "Calls", "Sent", "Time", "Operator", "Line")


def headline(plan: Plan) -> str:
    return (
        f"{plan.mode} on {plan.devices} devices: {format_seconds(plan.step_time)} per step, "
        f"{format_bytes(plan.bytes_moved)} sent and {format_bytes(plan.peak_memory)} at peak per device"
    )


def table(plan: Plan) -> str:
    operators = [
        [
            short_name(operator.origin, operator.name.rpartition("/")[2])
            + (f" and {count - 1} more" if count > 1 else ""),
            str(plan.strategies[operator.name]),
            format_line(operator.origin),
        ]
        for operator, count in operator_rows(plan)
    ]
    traffic = [traffic_cells(row) for row in traffic_rows(plan)]
    parts = [
        headline(plan),
        _aligned([("Operator", "Strategy", "Line"), *operators]) if operators else "",
        _aligned([TRAFFIC_HEADS, *traffic]) if traffic else "No collectives.",
    ]
    return "\n\n".join(filter(None, parts))


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
