"""A plan as one HTML page, with inline SVG and no script. Everything that a user named is escaped."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

from graphcell.ir.primitives.collectives import REFERENCES
from graphcell.ir.types import TensorType
from graphcell.parallel import report
from graphcell.parallel.layout import Layout
from graphcell.parallel.report import format_bytes, format_line, format_seconds

if TYPE_CHECKING:
    from graphcell.parallel.plans import Plan

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2330; --faint: #667085; --rule: #d8dde6; --paper: #fff;
  --own: #2f6fde; --other: #d6e2f8; --traffic: #d9730d }
@media (prefers-color-scheme: dark) { :root { --ink: #e6e9ef; --faint: #98a2b3; --rule: #39414f;
  --paper: #161a21; --own: #6ea0f7; --other: #2b3a55; --traffic: #f0a04b } }
body { font: 14px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1180px; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin: 2rem 0 .2rem }
p, dt, small { color: var(--faint) } p { margin: 0 0 .7rem } small { display: block }
dl { display: flex; flex-wrap: wrap; gap: 1rem 3rem } dd { margin: 0; font-size: 1.4rem; font-weight: 600 }
.scroll { overflow-x: auto } table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: .35rem .8rem .35rem 0; border-bottom: 1px solid var(--rule) }
td { white-space: nowrap } td:last-child { white-space: normal; overflow-wrap: anywhere; min-width: 16rem }
code { display: block; font-size: 12px }
figure { display: inline-block; margin: 0 1rem 0 0; min-width: 7rem; font-size: 12px; color: var(--faint) }
figure svg { display: block } text { fill: var(--faint); font-size: 12px }
.own { fill: var(--own) } .other { fill: var(--other) } .traffic { fill: var(--traffic) }
.cut { stroke: var(--paper); fill: none } .limit { stroke: var(--faint); stroke-dasharray: 4 }
"""
_WIDTH, _HEIGHT, _LEFT = 1100, 170, 80  # of the memory chart


def render(plan: Plan) -> str:
    figures = {
        "Step time": format_seconds(plan.step_time),
        "Of which communication": format_seconds(plan.step_time - plan.compute_time),
        "Sent per device": format_bytes(plan.bytes_moved),
        "Peak memory per device": format_bytes(plan.peak_memory),
    }
    title = f"{plan.mode} plan for {plan.devices} devices"
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1>
<dl>{"".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in figures.items())}</dl>
<h2>Memory over the step</h2>
<p>Light: Parameters, state and inputs. Dark: intermediate values. Orange marks are collectives.</p>
{_memory_chart(plan)}
<h2>Collectives</h2>
<p>The strip shows all ranks, with the group of rank 0 marked. The bar is the share of the step.</p>
{_traffic_table(plan)}
<h2>Layouts</h2>
<p>Each box is an input, with its first axis downwards and the others across. Rank 0 holds the dark part.</p>
{_operator_table(plan)}
</html>
"""


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are HTML."""
    body = "\n".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) for row in rows)
    head = "".join(f"<th>{head}</th>" for head in heads)
    return f'<div class="scroll"><table><tr>{head}\n{body}</table></div>' if body else "<p>None.</p>"


def _svg(width: int, height: int, shapes: Iterable[str]) -> str:
    return f'<svg width="{width}" height="{height}" aria-hidden="true">{"".join(shapes)}</svg>'


def _box(kind: str, x: float, y: float, width: float, height: float) -> str:
    return f'<rect class="{kind}" x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"/>'


def _memory_chart(plan: Plan) -> str:
    memory, nodes, limit = plan._memory, plan._own.graph.nodes, plan._options.memory_limit
    top = max(plan.peak_memory, limit if limit and limit < 2 * plan.peak_memory else 1)
    stride = math.ceil(len(memory) / 500)
    bars = [max(memory[start : start + stride]) for start in range(0, len(memory), stride)]
    width, floor = (_WIDTH - _LEFT) / len(bars), _HEIGHT + 10

    def y(nbytes: float) -> float:
        return floor - _HEIGHT * nbytes / top

    def x(index: int) -> float:
        return _LEFT + index // stride * width

    outline = "".join(f"V{y(bar):.1f}H{_LEFT + (i + 1) * width:.1f}" for i, bar in enumerate(bars))
    resident = sum(var.type.nbytes for var in plan._own.graph.inputs)
    shapes = [
        f'<path class="own" d="M{_LEFT} {floor}{outline}V{floor}z"/>',
        _box("other", _LEFT, y(resident), _WIDTH - _LEFT, floor - y(resident)),
    ]
    for level in (0, top / 2, top):
        shapes.append(
            f'<text x="{_LEFT - 8}" y="{y(level) + 4:.0f}" text-anchor="end">{format_bytes(level)}</text>'
        )
    if top == limit:
        shapes.append(
            f'<path class="limit" d="M{_LEFT} 10H{_WIDTH}"/><text x="{_LEFT + 4}" y="24">limit</text>'
        )
    marks = {
        x(index)
        for index, node in enumerate(nodes)
        if node.primitive in REFERENCES
        or any(inner.primitive in REFERENCES for region in node.regions.values() for inner in region.walk())
    }
    shapes += [_box("traffic", mark, floor + 3, min(width, 3), 8) for mark in sorted(marks)]
    backward = [index for index, node in enumerate(nodes) if node.origin.backward]
    phases = {"forward": 0} if not backward or backward[0] > len(nodes) / 12 else {}
    if backward:
        phases["backward"] = backward[0]
        if plan._program.updates and backward[0] + len(nodes) / 12 < backward[-1] < len(nodes) * 11 / 12:
            phases["update"] = backward[-1] + 1
    shapes += [f'<text x="{x(index):.0f}" y="{floor + 26}">| {name}</text>' for name, index in phases.items()]
    label = f"Memory over the step, with a peak of {format_bytes(plan.peak_memory)}"
    return f'<svg viewBox="0 0 {_WIDTH} {floor + 32}" role="img" aria-label="{label}">{"".join(shapes)}</svg>'


def _group_strip(ranks: Sequence[int], devices: int) -> str:
    width = 96 / devices
    places = sorted({round(rank * width, 1) for rank in ranks})
    marks = [_box("own", place, 0, max(width - 1, 1), 10) for place in places]
    return _svg(96, 10, [_box("other", 0, 0, 96, 10), *marks])


def _traffic_table(plan: Plan) -> str:
    rows = []
    for row in report.traffic_rows(plan):
        cells = dict(zip(report.TRAFFIC_HEADS, map(escape, report.traffic_cells(row))))
        cells["Devices"] = f"{_group_strip(row.example.ranks, plan.devices)} {cells['Devices']}"
        share = 60 * row.seconds / plan.step_time if plan.step_time else 0
        bar = _svg(60, 10, [_box("other", 0, 0, 60, 10), _box("traffic", 0, 0, share, 10)])
        cells["Time"] = f"{bar} {cells['Time']}"
        cause = f"<small>{cells.pop('Operator')}</small><code>{cells.pop('Line')}</code>"
        rows.append([*cells.values(), cause])
    return _table([*report.TRAFFIC_HEADS[:-2], "Cause"], rows)


def _layout_figure(type: TensorType, layout: Layout, devices: int) -> str:
    down, across = layout.counts[0], math.prod(layout.counts[1:])
    width, height = (64 if type.ndim > 1 else 14), 40
    cuts = [f"M0 {height * i / min(down, 8):.1f}H{width}" for i in range(1, min(down, 8))]
    cuts += [f"M{width * i / min(across, 16):.1f} 0V{height}" for i in range(1, min(across, 16))]
    shapes = [
        _box("other", 0, 0, width, height),
        _box("own", 0, 0, width / min(across, 16), height / min(down, 8)),
        f'<path class="cut" d="{"".join(cuts)}"/>',
    ]
    copies = devices // layout.slices
    caption = f"{type}<br>{' × '.join(map(str, layout.counts))}" + (
        f", {copies} copies" if copies > 1 else ""
    )
    return f"<figure>{_svg(width, height, shapes)}<figcaption>{caption}</figcaption></figure>"


def _operator_table(plan: Plan) -> str:
    rows = []
    for operator, count in report.operator_rows(plan):
        scope, _, name = operator.name.rpartition("/")
        types = [operator.ports[index].outputs[0].type for index in operator.strategy_ports]
        figures = [
            _layout_figure(type, layout, plan.devices) for type, layout in zip(types, plan._layouts(operator))
        ]
        more = f" and {count - 1} more" if count > 1 else ""
        label = f"{escape(name)}{more}<small>{escape(scope.rpartition('/')[2])}</small>"
        rows.append([label, "".join(figures), f"<code>{escape(format_line(operator.origin))}</code>"])
    return _table(("Operator", "Inputs", "Line"), rows)
