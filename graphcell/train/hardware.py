"""Lightning's ways to name processes and GPUs, brought to one form."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from graphcell.context import get_context, set_context
from graphcell.ir.places import CPU
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.tensor.devices import CUDAPlace, why_unusable

_STRATEGIES = ("auto", "ddp", "ddp_spawn", "ddp_cpu")
_ACCELERATORS = ("cpu", "gpu", "cuda", *_STRATEGIES)


@dataclass(frozen=True)
class Hardware:
    processes: int | None  # on each machine, if the user has said
    gpus: tuple[int, ...]
    machines: int

    @contextmanager
    def in_use(self, model: Cell, local_rank: int) -> Iterator[None]:
        """Make this rank's GPU the default device, which tensors that have no place of their own follow."""
        if not self.gpus:
            yield
            return
        index = self.gpus[local_rank % len(self.gpus)]
        before = {key: get_context(key) for key in ("device_target", "device_id")}
        set_context(device_target="GPU", device_id=index)
        try:
            if any(parameter._value.type.place != CPU for parameter in model.get_parameters()):
                model.to(CUDAPlace(index))
            yield
        finally:
            set_context(**before)


def hardware_from(
    accelerator: str | None,
    strategy: str | None,
    num_processes: int | None,
    gpus: Any,
    devices: Any,
    nodes: int,
) -> Hardware:
    accelerator = arguments.choice("Trainer", "accelerator", accelerator or "auto", _ACCELERATORS)
    strategy = arguments.choice("Trainer", "strategy", strategy or "auto", _STRATEGIES)
    wants_gpu, wants_cpu = accelerator in ("gpu", "cuda"), "cpu" in accelerator or "cpu" in strategy
    if devices not in (None, "auto"):
        if gpus is not None or num_processes is not None:
            raise ValueError("Trainer takes `devices`, or else `gpus` or `num_processes`, but not both.")
        gpus, num_processes = (devices, None) if wants_gpu else (None, devices)
    chosen = _gpu_indices(-1 if wants_gpu and gpus is None else gpus)
    if chosen and wants_cpu:
        raise ValueError(f"Trainer was asked to run on the CPU, and also for gpus={gpus!r}.")
    if num_processes is not None:
        num_processes = arguments.integer("Trainer", "num_processes", num_processes)
        if chosen and num_processes not in (1, len(chosen)):
            raise ValueError(
                f"Each GPU has one process, but gpus={gpus!r} and num_processes={num_processes}."
            )
    return Hardware(len(chosen) or num_processes, chosen, arguments.integer("Trainer", "num_nodes", nodes))


def _gpu_indices(gpus: Any) -> tuple[int, ...]:
    if isinstance(gpus, str):
        if not re.fullmatch(r"\s*-1\s*|[0-9, ]*", gpus):
            raise ValueError(f"Trainer: 'gpus' must be a count or a list of indices, not {gpus!r}.")
        numbers = [int(part) for part in gpus.replace(",", " ").split()]
        gpus = numbers if "," in gpus or len(numbers) != 1 else numbers[0]
    if gpus is None:
        return ()
    if isinstance(gpus, list | tuple):
        indices = tuple(arguments.integer("Trainer", "gpus", index, 0) for index in gpus)
    elif (count := arguments.integer("Trainer", "gpus", gpus, -1)) >= 0:
        indices = tuple(range(count))
    else:
        indices = (0, *itertools.takewhile(lambda i: not why_unusable(CUDAPlace(i)), itertools.count(1)))
    if len(set(indices)) < len(indices):
        raise ValueError(f"Trainer: 'gpus' names a GPU twice: {gpus!r}.")
    for index in indices:
        if reason := why_unusable(CUDAPlace(index)):
            raise RuntimeError(f"Trainer cannot use GPU {index}: {reason}.")
    return indices
