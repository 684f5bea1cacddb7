"""The result of planning."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphcell.ir.primitives.collectives import Axes
from graphcell.ir.primitives.operators import Strategy
from graphcell.parallel import cost, page, report, saved_strategies, strategy_file, verification
from graphcell.parallel.groups import Choices, Grouping
from graphcell.parallel.layout import Layout
from graphcell.parallel.operators import Operator
from graphcell.parallel.partition import DeviceProgram, partition
from graphcell.parallel.program import Options, Program
from graphcell.parallel.redistribution import Router
from graphcell.parallel.strategies import is_usual


class Plan:
    """How one step runs on the devices, and what the cost model says of it. `plan` makes it.

    It is for so many `devices`, in a `mode`. Figures are for one device. `step_time` is in seconds, of which
    `compute_time` is arithmetic. `bytes_moved` is what a device sends in the `collectives`, and
    `peak_memory` the most that it holds at once.
    """

    def __init__(
        self,
        program: Program,
        options: Options,
        grouping: Grouping,
        operators: Sequence[Operator],
        choices: Choices,
        optimizer_choices: Choices,
        router: Router,
    ) -> None:
        self._program, self._options, self._grouping = program, options, grouping
        self._operators = [operator for operator in operators if operator.is_reported]
        self._base_choices, self._choices, self._router = choices, choices | optimizer_choices, router
        self._own = self._partition(options.rank)
        timing = cost.timing(self._own.graph, options.cluster, options.devices)
        self._memory = cost.memory_profile(self._own.graph, program.updates)
        self.devices, self.mode = options.devices, options.mode
        self.collectives = list(timing.collectives)
        self.step_time, self.compute_time = timing.seconds, timing.compute
        self.bytes_moved = round(math.fsum(collective.bytes for collective in self.collectives))
        self.peak_memory = max(self._memory)

    @functools.cached_property
    def strategies(self) -> dict[str, Strategy]:
        """Each operator's strategy, in program order, under a name like `Default/fc-Dense/MatMul-op0`."""
        return {operator.name: self._strategy(operator) for operator in self._operators}

    @functools.cached_property
    def parameter_memory(self) -> dict[str, int]:
        """The bytes that a device holds of each Parameter, the optimizer's state included."""
        held = zip(self._program.inputs, self._own.graph.inputs)
        return {input.name: var.type.nbytes for input, var in held if input.is_parameter}

    def verify(self, *inputs: Any) -> float:
        """Run every rank's program, and compare results and updates with the unpartitioned run.

        Returns the largest relative error, and raises `RuntimeError` on a mismatch. The net does not
        change. Without `inputs`, those that the plan was made for are used.
        """
        assert self._program.read is not None
        arrays = self._program.read(inputs)
        return verification.compare(self._program, self._all_ranks(), arrays)

    def save_strategies(self, path: str | os.PathLike[str]) -> None:
        """Write a strategy file, from which `plan` and `strategy_ckpt_load_file` can load them."""
        operators = [each for each in self._operators if each.in_strategy or not each.is_reshape]
        keys = saved_strategies.identify(self._program, self._grouping.network, operators)
        entries = [
            strategy_file.Entry(*key, self._strategy(each), each.out_strategy, self._placement(each))
            for each, key in keys.items()
        ]
        held = zip(self._program.inputs, self._program.graph.inputs, self._own.inputs)
        parameters = {input.name: (var.shape, layout) for input, var, layout in held if input.is_parameter}
        strategy_file.write(path, strategy_file.Contents(self.devices, entries, parameters))

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained page that draws the layouts, the collectives and memory over the step."""
        Path(path).write_text(page.render(self), encoding="utf-8", errors="backslashreplace")

    def __str__(self) -> str:
        return report.table(self)

    def __repr__(self) -> str:
        return f"<Plan: {report.headline(self)}>"

    def _partition(self, rank: int) -> DeviceProgram:
        """The graph of one rank: ordinary IR with collective nodes."""
        return partition(self._grouping, self._choices, self._router, rank, self._options.fp32_sync)

    def _all_ranks(self) -> list[DeviceProgram]:
        return [
            self._own if rank == self._options.rank else self._partition(rank) for rank in range(self.devices)
        ]

    @property
    def _peak_site(self) -> int:
        return (*self._own.sites, len(self._grouping.network.sites))[self._memory.index(self.peak_memory)]

    def _layouts(self, operator: Operator) -> list[Layout]:
        """Those of the tensors that its strategy speaks of, as it computes on them."""
        group_of = self._grouping.group_of
        group = group_of[operator.ports[operator.strategy_ports[0]]]
        axes: dict[int, Axes] = {}
        for index, site in operator.ports.items():
            if group_of.get(site) is group:
                layout = self._grouping.layout(site.outputs[0], self._choices)
                for factor, dim in zip(operator.rows[index], layout.dims):
                    axes[factor] = dim if axes.get(factor, dim) == dim else ()  # else it is gathered inside
        rows = [operator.rows[index] for index in operator.strategy_ports]
        return [Layout(tuple(axes.get(factor, ()) for factor in row)) for row in rows]

    def _placement(self, operator: Operator) -> tuple[Layout, ...] | None:
        """Its layouts, if its strategy alone would give others."""
        if operator.in_strategy is not None:
            return operator.placement
        layouts = self._layouts(operator)
        return None if is_usual(operator, layouts, self.devices) else tuple(layouts)

    def _strategy(self, operator: Operator) -> Strategy:
        given = operator.in_strategy
        return tuple(layout.counts for layout in self._layouts(operator)) if given is None else given
