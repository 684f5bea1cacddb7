"""`profile`: where the time of a call goes."""

from __future__ import annotations

import json
import linecache
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from graphcell.backend.cpu.timing import now
from graphcell.backend.measuring import StepTime, measuring
from graphcell.backend.placement import is_on_gpu
from graphcell.frontend.dispatch import Recording, setting
from graphcell.ir.origin import Origin
from graphcell.transforms.explain import compiled_call

__all__ = ["KernelProfile", "Profile", "profile"]


@dataclass(frozen=True)
class KernelProfile:
    """One kernel's part in one call. A kernel in a loop counts all of its runs."""

    name: str  # its kind, extents and operations
    file: str
    line: int
    source: str  # the text of that line
    cell: str  # the attributes that lead to the Cell it came from
    backward: bool  # it computes the gradient of that line
    runs: float
    seconds: float
    flops: float
    bytes: float  # read and written, if each element moves once
    parallel: bool  # threads share it

    @property
    def gflops(self) -> float:
        """GFLOP/s."""
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0

    @property
    def gbps(self) -> float:
        """GB/s."""
        return self.bytes / self.seconds / 1e9 if self.seconds else 0.0

    @property
    def where(self) -> str:
        """The line, as the table shows it."""
        place = f"{os.path.basename(self.file)}:{self.line}  {self.source}" if self.file else ""
        return place + f"  [{self.cell}]" * bool(self.cell) + "  (backward)" * self.backward


class Profile:
    """What `profile` measured. It prints as a table of the slowest kernels."""

    def __init__(self, result: Any, calls: Sequence[tuple[int, int]], steps: Sequence[StepTime]) -> None:
        self.result = result  # of the last call
        self.seconds = sum(end - start for start, end in calls) / len(calls) / 1e9  # of a call, on average
        self.kernels = [_kernel_profile(step, len(calls)) for step in steps]  # in the order that they ran
        self._calls, self._steps = calls, steps

    def by_line(self) -> dict[tuple[str, int], float]:
        """Seconds for each (file, line), the slowest first."""
        totals: dict[tuple[str, int], float] = defaultdict(float)
        for kernel in self.kernels:
            totals[kernel.file, kernel.line] += kernel.seconds
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def table(self, limit: int | None = 30, *, in_order: bool = False) -> str:
        """The slowest kernels, with equal ones from one line added up; or each kernel `in_order`."""
        rows = self.kernels if in_order else sorted(_merged(self.kernels), key=lambda row: -row.seconds)
        inside = sum(kernel.seconds for kernel in self.kernels)
        shown, rest = rows[:limit], rows[len(rows[:limit]) :]
        width = min(max((len(row.name) for row in shown), default=0), 64)
        lines = [
            f"{self.seconds * 1e3:.3f} ms a call: {inside * 1e3:.3f} ms in {len(self.kernels)} kernel(s), "
            f"{(self.seconds - inside) * 1e3:.3f} ms outside them. * marks those that threads share.",
            f"{'ms':>9} {'share':>6} {'runs':>5} {'GFLOP/s':>8} {'GB/s':>6}   {'kernel':<{width}}  source",
        ]
        for row in shown:
            name = row.name if len(row.name) <= width else row.name[: width - 3] + "..."
            lines.append(
                f"{row.seconds * 1e3:9.3f} {row.seconds / self.seconds:6.1%} {row.runs:5.4g} "
                f"{row.gflops:8.1f} {row.gbps:6.1f} {'*' if row.parallel else ' '} "
                f"{name:<{width}}  {row.where}".rstrip()
            )
        if rest:
            seconds = sum(row.seconds for row in rest)
            lines.append(f"{seconds * 1e3:9.3f} {seconds / self.seconds:6.1%} in {len(rest)} more")
        return "\n".join(lines)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a trace in Chrome's format, which Perfetto and chrome://tracing open."""

        def event(name: str, category: str, span: tuple[int, int], **details: Any) -> dict[str, Any]:
            times = {"ts": (span[0] - self._calls[0][0]) / 1e3, "dur": (span[1] - span[0]) / 1e3}
            return {"name": name, "cat": category, "ph": "X", **times, "pid": 0, "tid": 0, "args": details}

        events = [event("call", "call", span) for span in self._calls]
        for step, kernel in zip(self._steps, self.kernels):
            details = {"source": kernel.where, "GFLOP/s": kernel.gflops, "GB/s": kernel.gbps}
            events += [event(kernel.name, "kernel", span, **details) for span in step.spans]
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": sorted(events, key=lambda event: event["ts"])}, file)

    def __repr__(self) -> str:
        return self.table()


def _kernel_profile(step: StepTime, calls: int) -> KernelProfile:
    kernel, origin, runs = step.kernel, step.kernel.origin, step.runs / calls
    return KernelProfile(
        name=kernel.summary,
        file=origin.file,
        line=origin.line,
        source=linecache.getline(origin.file, origin.line).strip(),
        cell=_attributes(origin),
        backward=origin.backward,
        runs=runs,
        seconds=step.nanoseconds / calls / 1e9,
        flops=kernel.operations * runs,
        bytes=kernel.bytes * runs,
        parallel=step.is_shared,
    )


def _attributes(origin: Origin) -> str:
    return ".".join(part.rpartition("-")[0] for part in origin.cell_path.split("/")).strip(".")


def _merged(kernels: Sequence[KernelProfile]) -> list[KernelProfile]:
    groups = defaultdict(list)
    for kernel in kernels:
        groups[kernel.name, kernel.file, kernel.line, kernel.backward].append(kernel)

    def total(group: list[KernelProfile]) -> KernelProfile:
        sums: dict[str, Any] = {
            name: sum(getattr(k, name) for k in group) for name in ("runs", "seconds", "flops", "bytes")
        }
        return replace(group[0], cell=group[0].cell if len(group) == 1 else "", **sums)

    return [total(group) for group in groups.values()]


def profile(
    fn_or_cell: Callable[..., Any],
    /,
    *args: Any,
    repeat: int = 5,
    trace: str | os.PathLike[str] | None = None,
    **kwargs: Any,
) -> Profile:
    """Time each kernel of a compiled call on the CPU, and say which source line it came from.

    The call is made once to compile it, and then `repeat` times under the clock; its side effects happen each
    time. `trace` names a file for a Chrome trace.
    """
    if not isinstance(repeat, int) or isinstance(repeat, bool) or repeat < 1:
        raise ValueError(f"repeat must be a whole number, at least 1, got {repeat!r}.")
    call, calls = compiled_call(fn_or_cell), []
    recording = Recording()
    with setting(recording=recording):
        result = call(args, kwargs)
    if any(segment.graph and is_on_gpu(segment.graph) for segment in recording.segments):
        raise NotImplementedError("profile times kernels on the CPU, and this call ran on a GPU.")
    with measuring() as steps:
        for _ in range(repeat):
            del result  # as a caller who drops it would, so that its memory is reused
            start = now()
            result = call(args, kwargs)
            calls.append((start, now()))
    report = Profile(result, calls, steps)
    if trace is not None:
        report.save(trace)
    return report
