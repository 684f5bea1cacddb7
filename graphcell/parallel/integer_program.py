"""Picks one candidate for each variable, under costs on single variables and on pairs, with HiGHS.

As in Alpa, each pair of neighbours gets a variable for each combination of their candidates. The
relaxation of this form is usually integral already.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcell.ir.values import NDArray

_SCALE = 1e5  # costs are scaled to about this, well above the solver's tolerances
_MOST_EXACT = 2500  # columns; a larger program keeps a few candidates for each variable before it branches
_KEPT = 3


class Costs:
    """Row 0 of each table is time. Each other row is a use of memory, which must stay within the budget."""

    def __init__(self, candidates: Sequence[Sequence[Any]], rows: int) -> None:
        self.candidates, self.rows = candidates, rows
        self.single = [np.zeros((rows, len(options))) for options in candidates]
        self.pairs: dict[tuple[int, int], NDArray] = {}

    def add_pair(self, a: int, b: int, row: int, table: NDArray) -> None:
        if a > b:
            a, b, table = b, a, table.T
        if (table == table[:, :1]).all():
            self.single[a][row] += table[:, 0]
        elif (table == table[:1]).all():
            self.single[b][row] += table[0]
        else:
            self.pairs.setdefault((a, b), np.zeros((self.rows, *table.shape)))[row] += table

    def totals(self, picks: Sequence[int]) -> NDArray:
        parts = [table[:, pick] for table, pick in zip(self.single, picks)]
        return np.sum(parts + [table[:, picks[a], picks[b]] for (a, b), table in self.pairs.items()], axis=0)

    def typical(self) -> NDArray:
        """The totals for the first candidates, leaving out what is forbidden."""
        parts = [table[:, 0] for table in self.single] + [table[:, 0, 0] for table in self.pairs.values()]
        return np.nan_to_num(parts, posinf=0).sum(0)


@dataclass(frozen=True)
class Solution:
    picks: list[Any]
    objective: float
    memory: float


class Problem:
    """Minimises time within `budget`, or if `leanest` the largest use of memory. `bound` is a lower bound."""

    def __init__(self, costs: Costs, budget: float | None, leanest: bool) -> None:
        import highspy

        self._costs, self._leanest = costs, leanest
        self._starts = np.cumsum([0, *[table.shape[1] for table in costs.single]])
        (time, *uses), rows = self._formulate()
        count, allowed = len(time), np.isfinite(time)
        self._is_exact = count <= _MOST_EXACT
        self.gap = 1e-7 if self._is_exact and not leanest else 2e-3
        self._highs = highs = highspy.Highs()
        for option, value in {"output_flag": False, "mip_rel_gap": self.gap, "mip_max_nodes": 200}.items():
            highs.setOptionValue(option, value)
        # The last column is the peak of memory.
        highs.addVars(count + 1, np.zeros(count + 1), np.append(allowed, math.inf if leanest else _SCALE))
        self._add_rows(rows)
        seconds, *held = (float(total) / _SCALE or 1.0 for total in costs.typical())
        byte_unit = max(held) if leanest else (budget or 1) / _SCALE
        for use in uses:
            (used,) = np.nonzero(use)
            highs.addRow(
                -math.inf, 0, len(used) + 1, np.append(used, count), np.append(use[used] / byte_unit, -1)
            )
        objective = np.where(allowed, time, 0) / seconds
        if leanest:  # time only decides between equals
            objective = np.minimum(objective / _SCALE, 100) / 10
        highs.changeColsCost(count + 1, np.arange(count + 1), np.append(objective, float(leanest)))
        unit = byte_unit if leanest else seconds
        self.bound = highs.getInfo().objective_function_value * unit if self._run() else math.inf

    def solve(self) -> Solution | None:
        count, relaxed = self._starts[-1], self._highs.getSolution()
        values = np.array(relaxed.col_value[:count])
        if np.abs(values - values.round()).max() > 1e-6:
            if not self._is_exact:
                self._drop_unpromising(values, np.array(relaxed.col_dual[:count]))
            self._highs.changeColsIntegrality(count, np.arange(count), np.ones(count, np.uint8))
            if not self._run():
                return None
            values = np.array(self._highs.getSolution().col_value[:count])
        picks = [int(part.argmax()) for part in np.split(values, self._starts[1:-1])]
        time, *memory = self._costs.totals(picks)
        peak = max(memory, default=0.0)
        chosen = [options[pick] for options, pick in zip(self._costs.candidates, picks)]
        return Solution(chosen, peak if self._leanest else time, peak)

    def _drop_unpromising(self, values: NDArray, reduced_costs: NDArray) -> None:
        """Keep the candidates that the relaxation uses, and the few that it is nearest to using."""
        is_dropped = values < 1e-6
        for start, stop in itertools.pairwise(self._starts):
            is_dropped[start + np.argsort(reduced_costs[start:stop], kind="stable")[:_KEPT]] = False
        (dropped,) = np.nonzero(is_dropped)
        self._highs.changeColsBounds(len(dropped), dropped, np.zeros(len(dropped)), np.zeros(len(dropped)))

    def _run(self) -> bool:
        import highspy

        self._highs.run()
        return self._highs.getInfo().primal_solution_status == highspy.kSolutionStatusFeasible

    def _formulate(self) -> tuple[NDArray, list[tuple[NDArray, NDArray, float]]]:
        """The costs of all columns, and the rows: (columns that count +1, those that count -1, the total)."""
        starts, tables, count = self._starts, list(self._costs.single), self._starts[-1]
        rows = [(np.arange(start, stop), np.arange(0), 1.0) for start, stop in zip(starts, starts[1:])]
        for (a, b), table in self._costs.pairs.items():
            # Candidates that the neighbour cannot tell apart share their columns.
            _, first, kinds_a = np.unique(table, True, True, axis=1)
            _, second, kinds_b = np.unique(table, True, True, axis=2)
            table = table[:, first][:, :, second]
            block = count + np.arange(table[0].size).reshape(table.shape[1:])
            for variable, kinds, lines in ((a, kinds_a, block), (b, kinds_b, block.T)):
                rows += [
                    (line, starts[variable] + np.flatnonzero(kinds == k), 0.0) for k, line in enumerate(lines)
                ]
            tables.append(table.reshape(len(table), -1))
            count += block.size
        return np.concatenate(tables, axis=1), rows

    def _add_rows(self, rows: list[tuple[NDArray, NDArray, float]]) -> None:
        totals = np.array([total for *_, total in rows])
        sizes = np.array([(len(plus), len(minus)) for plus, minus, _ in rows])
        columns = np.concatenate([part for plus, minus, _ in rows for part in (plus, minus)])
        signs = np.repeat(np.tile([1.0, -1.0], len(rows)), sizes.ravel())
        starts = np.cumsum(sizes.sum(1)) - sizes.sum(1)
        self._highs.addRows(len(rows), totals, totals, len(columns), starts, columns, signs)
