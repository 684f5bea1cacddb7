"""The loop form of attention."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from graphcell.backend.loops.expressions import Apply, Buffer, Expr, Guard, Load, cost, indices_of
from graphcell.backend.loops.indices import Axis, Lookup
from graphcell.backend.loops.kernels import Kernel, Stage, Store
from graphcell.ir.primitives.elementwise import add, mul


@dataclass(frozen=True)
class Rows:
    """An operand: for each batch, a row of features for each query or for each key."""

    element: Expr
    along: Axis
    feature: Axis


@dataclass(frozen=True, eq=False)
class Scores:
    """For each query and key, the dot product of their rows. `result` is how expressions refer to it."""

    queries: Rows
    keys: Rows
    result: Load


@dataclass(frozen=True, eq=False)
class Mixture:
    """Sums of `rows` times `weights`: of the keys' rows for each query, or of the queries' for each key."""

    weights: Expr
    rows: Rows
    result: Load


@dataclass(frozen=True, eq=False)
class Attention(Kernel):
    """For each batch: the `scores`, the `passes` that reduce each query's along the keys, and `mixtures`.

    Only the mixtures leave the kernel, so it needs the scores of a few queries at a time.
    """

    batch: Axis
    query: Axis
    key: Axis
    scores: tuple[Scores, ...]
    passes: tuple[Stage, ...]
    mixtures: tuple[Mixture, ...]

    @cached_property
    def operands(self) -> list[Rows]:
        scored = [rows for scores in self.scores for rows in (scores.queries, scores.keys)]
        return list(dict.fromkeys([*scored, *[mixture.rows for mixture in self.mixtures]]))

    @cached_property
    def reductions(self) -> list[Store]:
        return [store for stage in self.passes for store in stage.stores]

    @cached_property
    def stores(self) -> tuple[Store, ...]:  # type: ignore[override]
        return (
            *[_sum_of_products(s.result, s.queries.element, s.keys.element) for s in self.scores],
            *self.reductions,
            *[_sum_of_products(m.result, m.weights, m.rows.element) for m in self.mixtures],
        )

    @cached_property
    def private(self) -> frozenset[Buffer]:  # type: ignore[override]
        return frozenset(store.buffer for store in self.stores[: -len(self.mixtures)])

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.batch, self.query, self.key, *dict.fromkeys(rows.feature for rows in self.operands)

    @property
    def flops(self) -> int:
        factors = [*[scores.keys for scores in self.scores], *[mixture.rows for mixture in self.mixtures]]
        return 2 * self.scores[0].result.buffer.size * sum(rows.feature.extent for rows in factors)

    @property
    def work(self) -> int:
        return self.flops // 2 + self.scores[0].result.buffer.size * cost(self.expressions)

    @cached_property
    def varying(self) -> set[Expr]:
        """The expressions that may differ from key to key."""
        found: set[Expr] = set()
        for expr in self.expressions:
            atoms = [atom for index in indices_of(expr) for atom in index.atoms()]
            is_opaque = isinstance(expr, Guard) or any(isinstance(atom, Lookup) for atom in atoms)
            if is_opaque or self.key in atoms or (isinstance(expr, Apply) and found & set(expr.operands)):
                found.add(expr)
        return found


def _sum_of_products(result: Load, a: Expr, b: Expr) -> Store:
    return Store(result.buffer, result.index, Apply(result.dtype, mul, (a, b)), add)
