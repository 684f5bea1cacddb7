"""Saved rows as Markdown tables and a plot, and their place in the documentation."""

import pathlib
import re
import statistics
from collections.abc import Callable
from typing import Any

from benchmarks.contenders import CONTENDERS, OURS
from benchmarks.processes import ROOT
from benchmarks.sections import Row
from benchmarks.workloads import WORKLOADS

Cells = dict[str, str]  # by heading
_PEERS = [name for name in CONTENDERS if name != OURS]


def _time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def _mebibytes(size: float) -> str:
    return f"{size:.0f} MiB"


def _figure(row: Row, column: str, key: str) -> float | None:
    return row[column][key] if isinstance(row.get(column), dict) else None


def _shown(row: Row, column: str, key: str = "best", form: Callable[[float], str] = _time) -> str:
    figure = _figure(row, column, key)
    if figure is not None:
        return form(figure)
    problem = row.get(column, "–")
    return (
        problem.removeprefix("failed: ") if problem.startswith("failed: over") else problem.partition(":")[0]
    )


def _quotient(row: Row, above: str, below: str, key: str = "best", form: str = "{:.2f}") -> str:
    figures = _figure(row, above, key), _figure(row, below, key)
    return form.format(figures[0] / figures[1]) if all(figures) else "–"


def ratios(row: Row) -> dict[str, float]:
    """Each peer's time divided by ours."""
    ours, theirs = _figure(row, OURS, "best"), {peer: _figure(row, peer, "best") for peer in _PEERS}
    return {peer: seconds / ours for peer, seconds in theirs.items() if seconds and ours}


def _speed(name: str, row: Row) -> Cells:
    workload, ratio = WORKLOADS[name], min(ratios(row).values(), default=None)
    cells = {"Workload": workload.title} | {column: _shown(row, column) for column in CONTENDERS}
    if workload.flops and (seconds := _figure(row, OURS, "best")):
        cells[OURS] += f", {workload.flops / seconds / 1e9:.0f} GFLOP/s"
    is_missed = ratio and workload.target and ratio < workload.target
    target = f"{workload.target or '–'}{', missed' if is_missed else ''}"
    return cells | {"Ratio": f"**{ratio:.2f}**" if ratio else "–", "Target": target}


def _first_call(name: str, row: Row) -> Cells:
    columns = [OURS, f"{OURS}, warm", *[peer for peer in _PEERS if peer in row]]
    return {"Workload": f"`{name}`"} | {column: _shown(row, column, "first_call") for column in columns}


def _memory(name: str, row: Row) -> Cells:
    cells = {"Workload": f"`{name}`"}
    for key in ("peak", "growth"):
        cells |= {f"{key.title()}: {column}": _shown(row, column, key, _mebibytes) for column in row}
        cells[f"{key.title()}, of PyTorch's"] = _quotient(row, OURS, "PyTorch", key, "{:.0%}")
    return cells


def _threads(name: str, row: Row) -> Cells:
    times = {"One thread": _shown(row, "one"), "All threads": _shown(row, "all")}
    return {"Workload": f"`{name}`", **times, "Speed-up": _quotient(row, "one", "all")}


def _batch(name: str, row: Row) -> Cells:
    factors = {"Time": "best", "Memory growth": "growth"}
    return {"Workload": f"`{name}`"} | {
        f"{title} at ten times the batch": _quotient(row, "tenfold", "usual", key, "{:.1f}×")
        for title, key in factors.items()
    }


def _attention(length: str, row: Row) -> Cells:
    return {"Length": length} | {column: _shown(row, column, "growth", _mebibytes) for column in row}


def _imports(_: str, row: Row) -> Cells:
    return {f"`import {package}`": _shown(row, package) for package in row}


_CELLS = {
    "speed": _speed,
    "first_call": _first_call,
    "memory": _memory,
    "threads": _threads,
    "crowded": _threads,
    "batch": _batch,
    "attention": _attention,
    "imports": _imports,
}


def line(section: str, name: str, row: Row) -> str:
    cells = _CELLS[section](name, row).items()
    return f"{name}: " + "; ".join(
        f"{key} {text}" for key, text in cells if key != "Workload" and text != "–"
    )


def table(section: str, rows: dict[str, Row], results: dict[str, Any]) -> str:
    rows = {name: rows[name] for name in (*WORKLOADS, *rows) if name in rows}
    cells = [_CELLS[section](name, row) for name, row in rows.items()]
    headings = list(dict.fromkeys(heading for row in cells for heading in row))
    lines = [headings, ["---"] * len(headings), *[[row.get(key, "–") for key in headings] for row in cells]]
    text = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"{text}\n\n{_summary(rows, results)}" if section == "speed" else text


def _summary(rows: dict[str, Row], results: dict[str, Any]) -> str:
    machine, sentences = results["machine"], []
    if lowest := [min(found.values()) for found in map(ratios, rows.values()) if found]:
        mean = statistics.geometric_mean(lowest)
        sentences.append(f"The geometric mean of the {len(lowest)} ratios is **{mean:.2f}**.")
    versions = ", ".join(f"{name} {text}" for name, text in results["versions"].items() if "." not in name)
    sentences.append(f"Measured on {machine['threads']} core(s) of {machine['processor']}, with {versions}.")
    sentences.append(f"The measured FMA peak is {machine['peak']:.0f} GFLOP/s.")
    if seconds := _figure(rows.get("gemm", {}), OURS, "best"):
        share = WORKLOADS["gemm"].flops / seconds / 1e9 / machine["peak"]
        sentences.append(f"graphcell's large GEMM reaches {share:.0%} of it.")
    timed = [found for row in rows.values() for found in row.values() if isinstance(found, dict)]
    if spreads := [found["worst"] / found["best"] - 1 for found in timed]:
        sentences.append(
            f"A contender's worst turn was typically {statistics.median(spreads):.0%} slower than its best, "
            f"and at most {max(spreads):.0%}."
        )
    return "\n".join(sentences)


def plot(rows: dict[str, Row], path: pathlib.Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    names = [name for name in WORKLOADS if name in rows]
    figure = Figure(figsize=(8, 1.2 + 0.3 * len(names)), layout="constrained")
    axes = figure.subplots()
    for peer, marker in zip(_PEERS, "os^Dv"):
        found = {k: ratio for k, name in enumerate(names) if (ratio := ratios(rows[name]).get(peer))}
        axes.scatter(list(found.values()), list(found), marker=marker, label=peer, alpha=0.85, zorder=2)
    axes.set_yticks(range(len(names)), names)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:,g}×")
    axes.set_xlabel("The peer's time ÷ graphcell's: to the right of the line, graphcell is faster")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(_PEERS), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "graphcell"}):
        figure.savefig(path, metadata={"Date": None})


def publish(results: dict[str, Any], page: pathlib.Path = ROOT / "docs" / "performance.md") -> None:
    """Replace what the page has between `<!-- SECTION -->` and `<!-- end -->`, and the plot beside it."""
    text = page.read_text(encoding="utf-8")
    for section, rows in results["sections"].items():
        place = re.search(rf"<!-- {section} -->\n(.*?)<!-- end -->", text, re.DOTALL)
        if place is None:
            raise ValueError(f"{page} has no place for the section {section!r}.")
        text = f"{text[: place.start(1)]}\n{table(section, rows, results)}\n\n{text[place.end(1) :]}"
    page.write_text(text, encoding="utf-8")
    if "speed" in results["sections"]:
        plot(results["sections"]["speed"], page.with_suffix(".svg"))
